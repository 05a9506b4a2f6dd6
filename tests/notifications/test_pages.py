"""The pages, the settings and their place in the site file."""

import re
import tomllib

import pytest

from tests.pages.visitors import Visitor, error_at, value_of, words
from tests.support.cluster import SITE

SETTINGS = "/settings/notifications"


def test_the_bell_counts_until_each_is_opened_or_marked(cluster, post, owner):
    browser = Visitor(cluster, "owner")
    assert "Nothing yet" in (empty := browser.read("/notifications"))
    assert "This site has no mail server" in empty
    for name in ("<i>first</i>", "second", "third", "fourth"):
        owner.submit(name=name, time_limit_s=1)
    post.advance(2)
    assert 'aria-label="Notifications, 4 unread"' in browser.get("/jobs").text
    assert "Job 1 (&lt;i&gt;first&lt;/i&gt;) completed" in browser.get("/notifications").text
    assert browser.post("/notifications/1/open").headers["location"] == "/jobs/1"
    assert browser.post("/notifications/read", id="x").status_code == 422
    Visitor(cluster, "admin").post("/notifications/read", id=3)
    browser.post("/notifications/read", id=2)
    assert "2 unread notifications" in (unread := browser.read("/notifications", unread=1))
    assert ("second" in unread, "third" in unread) == (False, True)
    browser.post("/notifications/read", up_to=3)
    assert post.take("owner") == ["Job 4 (fourth) completed"]
    assert 'aria-label="Notifications"' in browser.get("/jobs").text


def test_a_user_chooses_ways_and_adds_tests_and_removes_a_webhook(cluster, post, web, owner):
    browser = Visitor(cluster, "owner")
    browser.post("/notifications/choices", **{"job_failed.email": "on"})
    ways = owner.get("/notifications/choices")["ways"]
    assert {kind: its for kind, its in ways.items() if its} == {"job_failed": ["email"]}
    assert "one @" in error_at(browser.post("/notifications/address", email="nobody"), "email")
    browser.post("/notifications/address", email="me@example.org")
    assert value_of(browser.get("/notifications/choices"), "email") == "me@example.org"

    refused = browser.post("/notifications/webhooks", url="https://hooks.invalid/x")
    assert "may not go to https://hooks.invalid" in error_at(refused, "url")
    assert value_of(refused, "url") == "https://hooks.invalid/x"
    made = browser.post("/notifications/webhooks", url=web.origin, **{"only.quota": "on"})
    secret = re.search(r"whsec_\S+", words(made))[0]
    assert secret not in browser.read("/notifications/choices")
    assert owner.items("/webhooks")[0]["kinds"] == ["quota"]
    web.status = 404
    browser.post("/notifications/test", webhook=1)
    assert "is on its way" in browser.read("/notifications/deliveries")
    post.run()
    assert "Failed It answered 404. Tried once." in browser.read("/notifications/deliveries")
    web.status = 200
    browser.post("/notifications/deliveries/1/retry")
    post.run()
    assert "was delivered" in browser.read("/notifications/deliveries", state="sent")
    browser.post("/notifications/webhooks/1/remove")
    assert owner.items("/webhooks") == owner.items("/notifications/deliveries") == []


def test_an_admin_saves_the_settings_and_sends_a_test(cluster, post, mail, admin):
    browser = Visitor(cluster, "admin")
    given = mail.settings | {"webhook_hosts": "A.example.org, http://b.invalid:80"}
    wrong = [
        ("smtp_host", "smtp://mail.invalid:25", "a host alone"),
        ("smtp_port", "0", "greater than"),
        ("smtp_user", "hpc", "never sent in the clear"),
        ("smtp_secret", "hunter2!", "not its value"),
        ("smtp_secret", "SMTP", "both a user and"),
        ("sender", "", "is required"),
        ("webhook_hosts", "*.example.org", "no path or wildcard"),
        ("mail_domains", "@example.org", "give a domain"),
    ]
    for field, typed, said in wrong:
        refused = browser.post(SETTINGS, **given | {field: typed})
        assert (said in error_at(refused, field), value_of(refused, field)) == (True, typed)
    assert "not given an e-mail address" in words(browser.post(SETTINGS, **given, test=1))
    admin.patch("/users/admin", email="admin@example.org")
    assert browser.post(SETTINGS, **given, test=1).status_code == 303
    post.run()
    assert mail.take() == [("admin@example.org", "A test from Test site")]
    hosts = value_of(browser.get(SETTINGS), "webhook_hosts")
    assert hosts == "https://a.example.org http://b.invalid"
    assert "notifications.change" in [each["action"] for each in admin.items("/audit")]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_settings_come_from_a_site_file_and_go_back_to_one(make_cluster):
    table = '[notifications]\nsmtp_host = "smtp.invalid"\nsender = "hpc@example.org"\n'
    table += 'webhook_hosts = ["https://hooks.invalid"]\n'
    admin = make_cluster(f"{SITE}\n{table}").as_user("admin")
    assert admin.get(SETTINGS)["smtp_host"] == "smtp.invalid"
    exported = tomllib.loads(admin.get("/site/export"))
    assert exported["notifications"] == tomllib.loads(table)["notifications"]
