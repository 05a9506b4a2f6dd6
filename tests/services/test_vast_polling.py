"""The storage task, against a stand-in for VAST's API on loopback."""

import json
import ssl
import subprocess
import threading
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from app.storage import task, vast_api
from tests.cli.stand_in import stand_in
from tests.support.programs import need

TOKEN = "a-made-up-token"
QUOTAS = [{"path": f"/v/{n}", "used_effective_capacity": n} for n in range(1, 6)]


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setenv("FAIRGATE_SECRET_VAST", TOKEN)
    monkeypatch.setattr(vast_api, "PAGE_SIZE", 2)
    monkeypatch.setattr(vast_api, "PAUSES_S", (0, 0))


def page_of(request, following="more"):
    query = parse_qs(urlsplit(request.path).query)
    end = int(query["page"][0]) * (size := int(query["page_size"][0]))
    body = {"results": QUOTAS[end - size : end], "next": following if end < len(QUOTAS) else None}
    return 200, {}, json.dumps(body).encode()


def poll(cluster, admin, **settings):
    """The tier afterwards."""
    if not admin.items("/storage/tiers"):
        admin.post("/storage/tiers", name="vast")
    admin.patch("/storage/tiers/vast", vast_secret="VAST", **settings)
    admin.post("/storage/tiers/vast/poll")
    task.run(cluster.database)
    return admin.items("/storage/tiers")[0]


def test_every_page_is_read_once_an_hour_through_passing_faults(cluster, admin):
    faults = [None, (503, {}, b"")]

    def answer(request):
        if len(asked) == 1:
            task.run(cluster.database)  # a second worker, while the first waits
        if "page=2" in request.path and faults:
            return faults.pop()
        return page_of(request, f"{elsewhere}/api/quotas/")

    with stand_in(page_of) as (elsewhere, strayed), stand_in(answer) as (url, asked):
        tier = poll(cluster, admin, vast_url=url)
        assert (tier["used_bytes"], tier["poll_error"], len(asked)) == (15, None, 5)
        assert {each.headers["Authorization"] for each in asked} == {f"Api-Token {TOKEN}"}
        for minutes, total in ((59, 5), (1, 8)):
            cluster.clock.now += timedelta(minutes=minutes)
            task.run(cluster.database)
            assert len(asked) == total
    assert strayed == []
    assert TOKEN not in admin.get("/site/export") + str(admin.items("/audit"))
    assert cluster.as_user("pi").items("/storage/tiers")[0]["vast_url"] is None


def test_a_release_without_tokens_takes_a_user_and_password(cluster, admin, monkeypatch):
    monkeypatch.setenv("FAIRGATE_SECRET_VAST", "reader:a b:c")
    with stand_in(page_of) as (url, asked):
        assert poll(cluster, admin, vast_url=url)["used_bytes"] == 15
    assert {each.headers["Authorization"] for each in asked} == {"Basic cmVhZGVyOmEgYjpj"}


@pytest.mark.parametrize("end", ["empty", "missing", "unpaged"])
def test_a_bare_list_is_read_whole_although_its_pages_are_capped(cluster, admin, end):
    def answer(request):
        page = int(parse_qs(urlsplit(request.path).query)["page"][0])
        quotas = QUOTAS if end == "unpaged" else QUOTAS[page - 1 : page]
        body = json.dumps([quota | {"used_inodes": page} for quota in quotas]).encode()
        return (404 if end == "missing" and not quotas else 200), {}, body

    with stand_in(answer) as (url, asked):
        tier = poll(cluster, admin, vast_url=url)
    assert (tier["used_bytes"], tier["poll_error"]) == (15, None)
    assert len(asked) == (2 if end == "unpaged" else 6)


def test_a_failure_is_shown_and_stores_nothing(cluster, admin, monkeypatch):
    with stand_in(page_of) as (elsewhere, strayed):
        for answer, cause, tries in (
            (lambda _: (403, {}, TOKEN.encode()), "refused the token", 1),
            (lambda _: (302, {"Location": elsewhere}, b""), "not followed", 1),
            (lambda r: page_of(r) if "page=1" in r.path else (404, {}, b""), "answered 404", 2),
            (lambda _: (200, {}, b"<html>"), "not JSON", 1),
            (lambda _: (200, {}, b'{"results": [{}], "next": "more"}'), "the page before", 2),
            (lambda r: page_of(r) if "page=1" in r.path else (500, {}, b""), "answered 500", 4),
        ):
            with stand_in(answer) as (url, asked):
                tier = poll(cluster, admin, vast_url=url)
            assert cause in tier["poll_error"]
            assert TOKEN not in tier["poll_error"]
            assert (len(asked), tier["used_bytes"], tier["polled_at"]) == (tries, 0, None)
    assert strayed == []

    released = threading.Event()
    with stand_in(lambda _: released.wait() and None) as (url, _), monkeypatch.context() as patch:
        patch.setattr(vast_api, "TIMEOUT_S", 0.05)
        tier = poll(cluster, admin, vast_url=url)
        released.set()
    assert "no answer within" in tier["poll_error"]

    with stand_in(lambda _: (200, {}, json.dumps([QUOTAS[2], {}]).encode())) as (url, _):
        tier = poll(cluster, admin, vast_url=url)
        assert (tier["used_bytes"], tier["poll_error"][:26]) == (3, "1 quota left out. Number 2")
        monkeypatch.delenv("FAIRGATE_SECRET_VAST")
        assert "FAIRGATE_SECRET_VAST" in poll(cluster, admin)["poll_error"]


def test_the_certificate_is_verified(cluster, admin, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run([need("openssl"), *request.split()], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")

    with stand_in(page_of, tls) as (url, asked):
        assert "not trusted" in poll(cluster, admin, vast_url=url)["poll_error"]
        assert "Cannot read" in poll(cluster, admin, vast_ca_file=f"{tmp_path}/no")["poll_error"]
        assert asked == []
        tier = poll(cluster, admin, vast_ca_file=f"{tmp_path}/ca.pem")
    assert (tier["used_bytes"], tier["poll_error"]) == (15, None)
