"""Passwords, sign-in links and API tokens."""

from datetime import timedelta

import pytest

from app.identity import passwords, tokens
from app.platform.errors import Throttled, Unauthenticated
from tests.services.tables import contents
from tests.support.rest import Rest

PASSWORD = "correct horse"


def sign_in(cluster, name="owner", password=PASSWORD):
    return cluster.http.post("/api/v1/sign-in", json={"name": name, "password": password})


def set_password(user, password=PASSWORD, **more):
    return user.send("PUT", "/users/owner/password", json={"password": password, **more})


def link_for(admin, name):
    return admin.post(f"/users/{name}/sign-in-link")["url"].rpartition("/sign-in/")[2]


def spend(cluster, secret):
    with cluster.database.write() as tx:
        return tokens.spend_link(tx, secret)


def test_a_password_is_traded_for_a_token_and_a_wrong_one_tells_nothing(cluster, owner):
    refusals = [sign_in(cluster, password="")]
    assert set_password(owner, "short").json()["field"] == "password"
    assert set_password(owner).status_code == 204
    refusals += [sign_in(cluster, password="wrong"), sign_in(cluster, "nobody")]
    assert {(each.status_code, each.json()["detail"]) for each in refusals} == {
        (401, "That name and password do not match.")
    }
    assert Rest(cluster.http, sign_in(cluster).json()["token"]).get("/me")["name"] == "owner"


def test_changing_a_password_needs_the_old_one_and_ends_browser_sessions(cluster, owner, admin):
    set_password(admin)
    caller = spend(cluster, link_for(admin, "owner"))
    with cluster.database.write() as tx:
        session = tokens.start_session(tx, caller)
    assert set_password(owner, "another one").json()["field"] == "current_password"
    assert set_password(owner, "another one", current_password=PASSWORD).status_code == 204
    with cluster.database.read() as tx:
        assert tokens.holder(tx, session, "session") is None
    assert sign_in(cluster, password="another one").status_code == 201


def test_guessing_is_throttled_by_name_for_a_while(cluster, owner):
    set_password(owner)
    for _ in range(passwords.TRIES_PER_NAME):
        assert sign_in(cluster, password="wrong").status_code == 401
    cluster.clock.now += timedelta(seconds=100)
    refused = sign_in(cluster)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "200")
    assert sign_in(cluster, "teammate").status_code == 401
    cluster.clock.now += timedelta(seconds=200)
    assert sign_in(cluster).status_code == 201


def test_guessing_is_throttled_by_address(cluster, monkeypatch):
    monkeypatch.setattr(passwords, "TRIES_PER_ADDRESS", 1)
    for name, address, refusal in (
        ("a", "near", Unauthenticated),
        ("b", "near", Throttled),
        ("b", "far", Unauthenticated),
    ):
        with pytest.raises(refusal):
            passwords.check_password(cluster.database, name, "wrong", address)


def test_a_link_is_good_once_for_a_day_and_is_no_api_token(cluster, admin):
    used, old = link_for(admin, "owner"), link_for(admin, "owner")
    Rest(cluster.http, used).refused(401, "GET", "/me")
    assert spend(cluster, used).name == "owner"
    for secret in (used, admin.token):
        with pytest.raises(Unauthenticated):
            spend(cluster, secret)
    cluster.clock.now += timedelta(days=1)
    with pytest.raises(Unauthenticated):
        spend(cluster, old)


def test_a_token_expires_or_is_revoked_by_its_owner(cluster, owner, admin):
    brief, lasting = owner.post("/tokens", expires_in_s=60), owner.post("/tokens", name="laptop")
    assert [each.get("token") for each in owner.items("/tokens")] == [None] * 3
    cluster.clock.now += timedelta(seconds=59)
    Rest(cluster.http, brief["token"]).get("/me")
    cluster.clock.now += timedelta(seconds=1)
    Rest(cluster.http, brief["token"]).refused(401, "GET", "/me")

    admin.refused(404, "DELETE", f"/tokens/{lasting['id']}")
    Rest(cluster.http, lasting["token"]).call("DELETE", f"/tokens/{lasting['id']}")
    Rest(cluster.http, lasting["token"]).refused(401, "GET", "/me")


def test_expired_tokens_do_not_count_towards_the_limit(cluster, owner, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_API_TOKENS", 2)
    owner.post("/tokens", expires_in_s=60)
    owner.refused(409, "POST", "/tokens")
    cluster.clock.now += timedelta(seconds=60)
    assert len(owner.items("/tokens")) == 1
    owner.post("/tokens")


def test_no_secret_is_stored(cluster, owner, admin):
    set_password(owner)
    secrets = [PASSWORD, owner.token, link_for(admin, "owner"), *cluster.mock.headers.values()]
    stored = str(contents(cluster))
    assert [secret for secret in secrets if secret[-13:] in stored] == []


def test_a_disabled_user_has_no_way_in(cluster, owner, admin):
    set_password(owner)
    link = link_for(admin, "owner")
    admin.patch("/users/owner", disabled=True)
    owner.refused(401, "GET", "/me")
    assert sign_in(cluster).status_code == 401
    admin.refused(409, "POST", "/users/owner/sign-in-link")
    with pytest.raises(Unauthenticated):
        spend(cluster, link)
    admin.patch("/users/owner", disabled=False)
    assert sign_in(cluster).status_code == 201


def test_enabling_a_user_again_does_not_revive_their_token_or_link(cluster, admin, owner):
    link = admin.post("/users/owner/sign-in-link")["url"]
    admin.patch("/users/owner", disabled=True)
    admin.patch("/users/owner", disabled=False)
    owner.refused(401, "GET", "/me")
    assert cluster.browser().post(link).status_code == 401
