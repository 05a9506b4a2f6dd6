from contextlib import closing

import pytest

from tests.notifications.receivers import WebServer
from tests.support.waiting import until

pytestmark = pytest.mark.long


def test_a_jobs_end_reaches_a_webhook_through_the_real_workers(shell, site):
    with closing(WebServer()) as web:
        assert "An admin can allow that host" in shell.fails("webhook", "add", web.origin)
        site.admin.call("PUT", "/settings/notifications", json={"webhook_hosts": [web.origin]})
        hook = shell.json("webhook", "add", web.origin, "--kind", "job_ended")["id"]
        assert "job_ended" in shell.out("webhook", "list")
        assert shell.json("notifications", "choose", "quota", "none")["ways"]["quota"] == []
        site.admin.submit(name="told", time_limit_s=1)
        until(lambda: any(call.json["data"]["name"] == "told" for call in web.calls), "its call")
        assert "(told) completed" in shell.out("notifications", "list", "--unread")
        assert "left unread" in shell.out("notifications", "read")
        assert "on its way" in shell.out("notifications", "test", "--webhook", hook)
        until(lambda: any(call.json["type"] == "test" for call in web.calls), "the test")
        assert "A test from" in shell.out("notifications", "deliveries")
        shell.out("webhook", "remove", hook)
        assert site.admin.items("/webhooks") == []
