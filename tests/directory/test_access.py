"""How far a credential reaches, and how it ends."""

import asyncio
from datetime import timedelta

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import StreamingResponse

from app.directory import ldap
from app.identity import users
from app.identity.caller import OPERATOR
from app.identity.schemas import UserChange
from app.jobs import output
from app.server import served
from app.web import revocation
from tests.pages.visitors import Visitor, error_at, words
from tests.support.real_nodes import RealNodes
from tests.support.rest import Rest


def token_of(user, **asked):
    return Rest(user.http, user.post("/tokens", **asked)["token"])


def test_a_scope_holds_on_both_paths_to_a_submission(owner):
    reader, runner = (token_of(owner, scope=scope) for scope in ("read", "jobs"))
    script = {"script": "true"}
    for kind in ("application/json", "application/json; charset=utf-8"):  # express, and not
        refused = reader.refused(403, "POST", "/jobs", json=script, headers={"Content-Type": kind})
        assert "needs jobs" in refused["detail"]
    job = runner.submit(hold=True)
    assert [each["id"] for each in reader.items("/jobs")] == [job["id"]]
    assert runner.post(f"/jobs/{job['id']}/cancel")["state"] == "cancelled"

    ids = {each["scope"]: each["id"] for each in owner.items("/tokens")}
    reader.refused(403, "DELETE", f"/tokens/{ids['jobs']}")
    reader.call("DELETE", f"/tokens/{ids['read']}")
    reader.refused(401, "GET", "/me")


def test_a_token_cannot_make_a_way_in_that_outlives_it(cluster, admin):
    brief = token_of(admin, expires_in_s=600)
    child = token_of(brief)
    password = {"password": "a long password"}
    admin.patch("/users/student", disabled=True)
    for method, path, body in (
        ("POST", "/tokens", {"expires_in_s": 601}),
        ("POST", "/users/admin/sign-in-link", None),
        ("PUT", "/users/admin/password", password),
        ("POST", "/users", {"name": "second", "role": "admin"} | password),
        ("PUT", "/settings/sign-in", {}),
        ("PUT", "/users/admin/identities/oidc", {"subject": "1"}),
        ("PATCH", "/users/owner", {"role": "committee"}),
        ("PATCH", "/users/student", {"disabled": False}),
        ("POST", "/site/apply", {"file": '[[users]]\nname = "owner"\nrole = "admin"'}),
        ("POST", "/agents", {"name": "login"}),
        ("POST", "/webhooks", {"url": "https://hooks.invalid", "site_wide": True}),
    ):
        brief.refused(403, method, path, json=body)
    roster = brief.call("POST", "/roster", content="user,role\nowner,admin\n")
    assert "expires" in roster["rejected"][0]["cause"]
    assert brief.patch("/users/committee", role="researcher", disabled=True)["disabled"]
    assert child.get("/me")["name"] == "admin"
    cluster.clock.now += timedelta(seconds=600)
    child.refused(401, "GET", "/me")


def test_a_local_users_password_never_goes_to_the_directory(cluster, admin, monkeypatch):
    def status(name, password):
        typed = {"name": name, "password": password}
        return cluster.http.post("/api/v1/sign-in", json=typed).status_code

    asked = []
    monkeypatch.setattr(ldap, "authenticate", lambda _, name, __: asked.append(name))
    providers = {
        "oidc": {"issuer": "https://id.invalid", "client_id": "fairgate"},
        "ldap": {"url": "ldaps://ldap.invalid", "base_dn": "o=x"},
    }
    admin.call("PUT", "/settings/sign-in", json=providers)
    for name in ("owner", "teammate", "pi"):
        admin.call("PUT", f"/users/{name}/password", json={"password": "a local one"})
    admin.call("PUT", "/users/teammate/identities/oidc", json={"subject": "1"})
    admin.call("PUT", "/users/pi/identities/ldap", json={"subject": "2"})
    for name in ("Owner", "owner ", "teammate"):
        assert (status(name, "a locla one"), status(name, "a local one")) == (401, 201)
    assert (status(" PI", "a local one"), asked) == (201, [])
    assert (status("pi", "their LDAP one"), asked) == (401, ["pi"])


def test_an_admin_edits_and_disables_a_user_on_their_page(cluster, admin, owner):
    page, theirs = Visitor(cluster, "admin"), Visitor(cluster, "owner")
    link = admin.post("/users/owner/sign-in-link")["url"]
    assert "login name" in error_at(page.post("/people/users/owner", unix_name="a b"), "unix_name")
    typed = {"role": "committee", "unix_name": "u1", "default_account": "other", "email": "o@x.edu"}
    page.post("/people/users/owner", **typed)
    assert typed.items() <= admin.get("/users/owner").items()
    found = page.read("/people", search="O@X").partition("Accounts")[0]
    assert ("owner" in found, "teammate" in found) == (True, False)

    assert "only admin" in words(page.post("/people/users/admin/disable"))
    for step in ("disable", "enable"):
        page.post(f"/people/users/owner/{step}")
        owner.refused(401, "GET", "/me")
        assert theirs.http.get("/").status_code == 303
        assert cluster.browser().post(link).status_code == 401


@pytest.mark.parametrize("door", ["/api/v1/jobs/1/output", "/jobs/1/tail"])
def test_an_answer_is_withheld_from_one_disabled_while_they_waited(
    cluster, owner, monkeypatch, door
):
    owner.submit()
    browser = Visitor(cluster, "owner").http
    bearer = {"Authorization": f"Bearer {owner.token}"}
    assert browser.get(door, headers=bearer).status_code == 200
    open_output = output.open_output

    def open_slowly(*arguments):
        with cluster.database.write() as tx:
            users.change_user(tx, OPERATOR, "owner", UserChange(disabled=True))
        return open_output(*arguments)

    monkeypatch.setattr(revocation, "TRUSTED_FOR_S", 0)
    monkeypatch.setattr(output, "open_output", open_slowly)
    refused = browser.get(door, headers=bearer)
    assert (refused.status_code, "access ended" in refused.text) == (401, True)


def test_a_running_jobs_token_ends_with_its_owners_access(cluster, admin):
    running = RealNodes(cluster).start(nodes=2)
    assert running.start_step().status_code == 204
    admin.patch("/users/owner", disabled=True)
    assert running.start_step("b2").status_code == 401
    assert running.step("POST", "/read", offsets={"r2": 0}).status_code == 401


def test_a_download_stops_unfinished_when_its_credential_ends(monkeypatch):
    monkeypatch.setattr(revocation, "TRUSTED_FOR_S", 0)
    sent = []

    async def still_allowed():
        return len(sent) < 3

    async def app(scope, receive, send):
        revocation.recheck_with(Request(scope), still_allowed)
        await StreamingResponse(b"piece" for _ in range(100))(scope, receive, send)

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET"}
    asyncio.run(revocation.serve(app, scope, lambda: asyncio.Event().wait(), send))
    assert [each.get("more_body") for each in sent] == [None, True, True]


def test_an_upload_is_not_acted_on_if_its_sender_is_disabled_as_it_arrives(
    cluster, admin, monkeypatch
):
    monkeypatch.setattr(revocation, "TRUSTED_FOR_S", 0)
    admin.post("/users", name="second", role="admin")

    headers = {"Authorization": f"Bearer {cluster.as_user('second').token}"}

    async def roster():
        yield b"user\n"
        with cluster.database.write() as tx:
            users.change_user(tx, OPERATOR, "second", UserChange(disabled=True))
        yield b"ada\n"

    async def upload():
        transport = httpx.ASGITransport(served(cluster.app))  # which sends a body piece by piece
        async with httpx.AsyncClient(transport=transport, base_url="http://testserver") as http:
            return await http.post("/api/v1/roster", content=roster(), headers=headers)

    refused = asyncio.run(upload())
    assert (refused.status_code, "access ended" in refused.text) == (401, True)
    admin.refused(404, "GET", "/users/ada")
