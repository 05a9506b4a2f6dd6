"""Mail and webhooks, against real servers."""

import re
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from app.notifications import deliveries, health, sending, task, transport
from tests.notifications.receivers import PASSWORD, MailServer, WebServer
from tests.support.programs import need
from tests.support.waiting import until

DOCS = Path(__file__).parents[2] / "docs" / "notifications.md"

on_one_database = pytest.mark.parametrize("backend", ["sqlite"])


def tried(post, user, **asked):
    """What became of a test."""
    made = user.post("/notifications/test", **asked)
    post.run()
    return user.get(f"/notifications/deliveries/{made['id']}")


def job_ends(post, user, **fields):
    user.submit(time_limit_s=1, **fields)
    post.advance(2)


def latest(user):
    return user.items("/notifications/deliveries")[0]


def standing(cluster):
    with cluster.database.read() as tx:
        return {each.name: each.ok for each in health.report(tx)}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server's context, and the file that trusts it."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run([need("openssl"), *request.split()], cwd=folder, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context, str(folder / "ca.pem")


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("security", ["starttls", "tls"])
@on_one_database
def test_the_password_goes_only_to_a_server_whose_certificate_is_trusted(
    post, admin, stack, tls, security, monkeypatch
):
    options = {"tls_context": tls[0]} if security == "starttls" else {"ssl_context": tls[0]}
    server = stack(MailServer(**options, auth_require_tls=security == "starttls"))
    admin.patch("/users/admin", email="admin@example.org")
    login = {"smtp_security": security, "smtp_user": "hpc", "smtp_secret": "SMTP"}
    post.configure(**server.settings | login)
    assert "Set FAIRGATE_SECRET_SMTP" in tried(post, admin)["error"]
    monkeypatch.setenv("FAIRGATE_SECRET_SMTP", "a wrong one")
    assert "is not trusted" in tried(post, admin)["error"]
    assert server.logins == []
    post.configure(ca_file=tls[1])
    assert "answered 535" in tried(post, admin)["error"]
    monkeypatch.setenv("FAIRGATE_SECRET_SMTP", PASSWORD)
    assert tried(post, admin)["state"] == "sent"
    assert server.take() == [("admin@example.org", "A test from Test site")]


@on_one_database
def test_starttls_never_falls_back_to_the_clear(post, mail, owner):
    post.configure(smtp_security="starttls")
    assert "STARTTLS extension not supported" in tried(post, owner)["error"]
    assert mail.take() == []


@on_one_database
def test_a_jobs_name_stays_text_in_its_mail(post, mail, owner):
    name = "=?utf-8?q?x=0D=0ABcc:_other@example.org?= <b>größe</b> " + "long " * 20
    job_ends(post, owner, name=name.strip(), mail_type="END")
    (message,) = mail.messages
    assert (message.recipients, message["Bcc"]) == (["owner@example.org"], None)
    assert "q?x=0D=0ABcc:_other@example.org?= <b>größe</b> long" in message["Subject"]
    assert message["From"] == "Test site <hpc@example.org>"
    assert message.get_content_type() == "text/plain"
    assert f"Job 1 ({name.strip()}) completed" in message.get_content()


def test_mail_is_tried_again_unless_its_refusal_is_final(cluster, post, mail, owner):
    mail.refusal = "451 Busy"
    job_ends(post, owner, mail_type="END")
    post.run(29)
    assert (latest(owner)["state"], latest(owner)["tries"]) == ("waiting", 1)
    assert latest(owner)["error"] == "The mail server answered 451 Busy"
    assert standing(cluster) == {"E-mail": False}
    mail.refusal = "550 No such user"
    post.run(1)
    assert (latest(owner)["state"], latest(owner)["tries"]) == ("failed", 2)
    mail.refusal = None
    owner.post("/notifications/deliveries/1/retry")
    post.run()
    assert (latest(owner)["state"], len(mail.take())) == ("sent", 1)
    assert standing(cluster) == {"E-mail": True}
    owner.refused(409, "POST", "/notifications/deliveries/1/retry")


@on_one_database
def test_a_server_that_is_down_is_named(post, mail, owner):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        post.configure(smtp_port=(port := deaf.getsockname()[1]))
        assert tried(post, owner)["error"] == f"Cannot use 127.0.0.1:{port}: Connection refused."


def test_a_disabled_user_gets_nothing_not_even_what_was_on_its_way(post, mail, web, owner, admin):
    owner.post("/webhooks", url=web.origin)
    mail.refusal, web.status = "451 Busy", 503
    owner.submit(time_limit_s=100, mail_type="END")
    job_ends(post, owner, mail_type="END")
    mail.refusal, web.calls = None, []
    admin.patch("/users/owner", disabled=True)
    post.advance(100)
    assert mail.take() == web.calls == []
    fates = admin.items("/notifications/deliveries", everyone=True)
    assert [each["error"] for each in fates] == ["owner has been disabled."] * 2


@pytest.mark.parametrize("fall", [{"disabled": True}, {"role": "committee"}])
def test_a_site_wide_webhook_stops_when_its_maker_is_no_admin(
    cluster, post, web, owner, admin, fall
):
    admin.patch("/users/outsider", role="admin")
    cluster.as_user("outsider").post("/webhooks", url=f"{web.origin}/theirs", site_wide=True)
    admin.post("/webhooks", url=f"{web.origin}/ours", site_wide=True)
    web.status = 503
    job_ends(post, owner)
    admin.patch("/users/outsider", **fall)
    web.status, web.calls = 200, []
    job_ends(post, owner)
    post.run(30)
    assert {call.path for call in web.calls} == {"/ours"}
    failed = admin.items("/notifications/deliveries", everyone=True, state="failed")
    assert failed
    assert all("outsider, who added" in each["error"] for each in failed)
    assert not any("Job 2" in each["title"] for each in failed)
    assert [each["stopped"] for each in admin.items("/webhooks")] == [True, False]


def test_the_documented_check_accepts_a_call_and_no_altered_one(
    cluster, post, web, owner, admin, monkeypatch
):
    receiver = {}
    exec(re.search("```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1], receiver)
    secret = owner.post("/webhooks", url=f"{web.origin}/in?token=private")["secret"]
    job_ends(post, owner, name="größe")
    (call,) = web.calls
    assert (call.path, call.json["type"]) == ("/in?token=private", "job_ended")
    job = {"job_id": 1, "label": "1", "name": "größe", "user": "owner", "account": "lab"}
    assert call.json["data"] == job | {"state": "completed", "exit_code": 0}
    genuine = receiver["is_genuine"]
    assert not genuine(secret, call.headers, call.body)  # by the real clock it is long past
    monkeypatch.setattr(time, "time", cluster.clock.now.timestamp)
    assert genuine(secret, call.headers, call.body)
    assert not genuine(secret, call.headers, call.body + b" ")
    assert not genuine(secret, call.headers | {"webhook-id": "msg_other"}, call.body)
    shown = [owner.items("/webhooks"), admin.items("/audit"), admin.get("/site/export")]
    assert secret not in str(shown)
    assert "private" not in str([*shown[1:], admin.items("/notifications/deliveries", everyone=1)])


@on_one_database
def test_a_webhook_backs_off_under_one_id_and_then_fails(post, web, owner):
    owner.post("/webhooks", url=web.origin)
    web.status = 500
    job_ends(post, owner)
    for tries, pause_s in enumerate(sending.PAUSES_S, 1):
        post.run(pause_s - 1)
        assert len(web.calls) == tries
        post.run(1)
    assert (latest(owner)["state"], latest(owner)["error"]) == ("failed", "It answered 500.")
    assert len({call.headers["webhook-id"] for call in web.calls}) == 1
    assert len({call.headers["webhook-timestamp"] for call in web.calls}) == 7


@on_one_database
def test_a_webhook_reaches_only_what_an_admin_allows(post, owner, stack, monkeypatch):
    allowed, other = stack(WebServer()), stack(WebServer())
    owner.refused(422, "POST", "/webhooks", json={"url": allowed.origin})
    post.configure(webhook_hosts=[allowed.origin])
    elsewhere = other.origin.removeprefix("http://")
    for url in (
        other.origin,
        f"{allowed.origin}@{elsewhere}",
        f"{allowed.origin}/a b",
        "",
        "ftp://a",
    ):
        assert owner.refused(422, "POST", "/webhooks", json={"url": url})["detail"]
    hook = owner.post("/webhooks", url=allowed.origin)["id"]
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, other.origin)
    monkeypatch.setenv("no_proxy", "")
    allowed.status, allowed.location = 307, other.origin
    assert "Redirects are not followed" in tried(post, owner, webhook=hook)["error"]
    job_ends(post, owner)
    post.configure(webhook_hosts=[])
    post.run(30)
    assert (latest(owner)["state"], len(allowed.calls), other.calls) == ("failed", 2, [])
    assert "An admin can allow that host" in latest(owner)["error"]


@on_one_database
def test_a_webhooks_certificate_is_checked(post, owner, stack, tls):
    server = stack(WebServer(tls[0]))
    post.configure(webhook_hosts=[server.origin.removeprefix("https://")])
    hook = owner.post("/webhooks", url=server.origin)["id"]
    assert "is not trusted" in tried(post, owner, webhook=hook)["error"]
    post.configure(ca_file=f"{tls[1]}.missing")
    assert "Cannot read certificates" in tried(post, owner, webhook=hook)["error"]
    post.configure(ca_file=tls[1])
    assert (tried(post, owner, webhook=hook)["state"], len(server.calls)) == ("sent", 1)


def test_a_slow_host_holds_up_nothing_else(cluster, post, owner, stack):
    slow, quick = stack(WebServer()), stack(WebServer())
    slow.is_slow = True
    post.configure(webhook_hosts=[slow.origin, quick.origin])
    for server in (slow, quick):
        owner.post("/webhooks", url=server.origin)
    threads = set()

    def calls_to_the_quick_one():
        threads.update(task.run(cluster.runtime))
        return len(quick.calls)

    for count in (1, 2):
        owner.submit(time_limit_s=1)
        cluster.advance(2)
        until(lambda count=count: calls_to_the_quick_one() == count and slow.calls)
    assert len(slow.calls) == 1
    slow.closing.set()
    until(lambda: not any(thread.is_alive() for thread in threads))


@on_one_database
def test_a_trickle_is_cut_off(post, web, owner, monkeypatch):
    monkeypatch.setattr(transport, "TIME_LIMIT_S", 0.3)
    web.is_slow = True
    hook = owner.post("/webhooks", url=web.origin)["id"]
    assert "did not answer within 0.3 s" in tried(post, owner, webhook=hook)["error"]


def test_a_site_wide_webhook_hears_of_everyone_and_a_users_of_what_they_chose(
    cluster, post, web, owner, admin
):
    admin.post("/webhooks", url=f"{web.origin}/site", site_wide=True, kinds=["job_ended"])
    owner.post("/webhooks", url=f"{web.origin}/own")
    owner.patch("/notifications/choices", ways={"job_began": ["webhook"], "job_ended": ["page"]})
    job_ends(post, owner)
    job_ends(post, cluster.as_user("outsider"))
    assert [(call.path, call.json["type"], call.json["data"]["user"]) for call in web.calls] == [
        ("/own", "job_began", "owner"),
        ("/site", "job_ended", "owner"),
        ("/site", "job_ended", "outsider"),
    ]
    assert [each["site_wide"] for each in owner.items("/webhooks")] == [False]


def test_tests_are_rationed(mail, owner):
    for _ in range(deliveries.MAX_TESTS):
        owner.post("/notifications/test")
    owner.refused(429, "POST", "/notifications/test")
