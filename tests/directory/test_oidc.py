"""Against a real Glewlwyd and, for answers that no sound provider gives, a stand-in."""

import time
from contextlib import closing
from datetime import timedelta
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from app.directory import health, oidc, task
from tests.directory.providers import CLIENT_SECRET, Glewlwyd
from tests.pages.visitors import words

CALLBACK = "http://testserver/sign-in/oidc/callback"
ISSUER = "https://id.invalid"


@pytest.fixture
def backend():
    return "sqlite"  # test_mapping.py covers what is stored, on both databases


def start(browser, **query):
    response = browser.get("/sign-in/oidc/start", params=query)
    assert response.status_code == 303, words(response)
    return response.headers["location"]


def trouble(cluster):
    with cluster.database.read() as tx:
        return health.report(tx)[0].message


@pytest.mark.long
def test_signing_in_through_a_real_provider(cluster, admin, monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRGATE_SECRET_OIDC", CLIENT_SECRET)
    with closing(Glewlwyd(tmp_path, CALLBACK)) as provider:
        rules = [{"group": "imaging", "account": "lab"}, {"group": "hpc", "role": "admin"}]
        spec = {"oidc": provider.settings() | {"scopes": "openid"}, "groups": rules}
        admin.call("PUT", "/settings/sign-in", json=spec)
        assert admin.post("/settings/sign-in/test")["items"][0]["ok"]

        provider.put_person("ada", ["imaging", "hpc"])
        browser, other = cluster.browser(), cluster.browser()
        back = provider.authorise("ada", start(browser, next="/jobs?state=held"))
        start(other)
        assert other.get(back).status_code == 401
        flow = browser.cookies["fairgate_oidc"]
        assert browser.get(back).headers["location"] == "/jobs?state=held"
        assert "signed in as ada" in words(browser.get("/profile"))
        again = cluster.browser().get(back, headers={"Cookie": f"fairgate_oidc={flow}"})
        assert "fairgate_session" not in again.cookies
        ada = admin.get("/users/ada")
        assert (ada["role"], ada["accounts"], ada["email"]) == ("admin", ["lab"], "ada@example.edu")

        provider.put_person("ada", ["imaging"])
        other.get(provider.authorise("ada", start(other)))
        assert browser.get("/people").status_code == 403

        provider.put_person("owner", ["hpc"])
        refused = other.get(provider.authorise("owner", start(other)))
        assert "already a user owner" in words(refused)
        assert admin.get("/users/owner")["role"] == "researcher"

        monkeypatch.setenv("FAIRGATE_SECRET_OIDC", "wrong")
        assert other.get(provider.authorise("ada", start(other))).status_code == 503
        assert "client's id, secret" in trouble(cluster)


class StandIn:
    def __init__(self):
        self.key = ECKey.generate_key("P-256")
        self.documents = {
            "/.well-known/openid-configuration": {"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys"}
            | {f"{n}_endpoint": f"{ISSUER}/{n}" for n in ("authorization", "token", "userinfo")},
            "/keys": {"keys": [self.key.as_dict(private=False)]},
            "/userinfo": {"sub": "1", "preferred_username": "ada", "realm": {"roles": ["imaging"]}},
        }

    def __call__(self, request):
        return httpx.Response(200, json=self.documents[request.url.path])

    def sign_in(self, browser, key=None, algorithm="ES256", next="", **changes):
        asked = dict(parse_qsl(urlsplit(start(browser, next=next)).query))
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": "fairgate", "sub": "1", "iat": now, "exp": now + 60}
        claims = {k: v for k, v in (claims | {"nonce": asked["nonce"]} | changes).items() if v}
        token = jwt.encode({"alg": algorithm}, claims, key or self.key)
        self.documents["/token"] = {"id_token": token, "access_token": "access"}
        return browser.get(CALLBACK, params={"state": asked["state"], "code": "code"})


@pytest.fixture
def provider(admin, monkeypatch):
    stand_in = StandIn()
    client = partial(httpx.Client, transport=httpx.MockTransport(stand_in))
    monkeypatch.setattr(oidc, "_client", lambda _: client())
    spec = {"issuer": ISSUER, "client_id": "fairgate", "groups_claim": "realm.roles"}
    rules = [{"group": "imaging", "account": "lab"}]
    admin.call("PUT", "/settings/sign-in", json={"oidc": spec, "groups": rules})
    return stand_in


def test_an_id_token_that_fails_any_check_signs_nobody_in(cluster, admin, provider):
    browser = cluster.browser()
    for changes, cause in (
        ({"iss": "https://other.invalid"}, "iss"),
        ({"aud": "another-client"}, "aud"),
        ({"aud": ["fairgate", "another-client"]}, "azp"),
        ({"exp": int(time.time()) - 600}, "expired"),
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"sub": "2"}, "someone else"),
        ({"key": ECKey.generate_key("P-256")}, "signature"),
        ({"key": OctKey.generate_key(256), "algorithm": "HS256"}, "HS256"),
    ):
        assert provider.sign_in(browser, **changes).status_code == 503, changes
        assert cause in trouble(cluster)
    admin.refused(404, "GET", "/users/ada")

    mail = {"email": "ada@example.edu", "email_verified": "false"}
    assert provider.sign_in(browser, next="//elsewhere.invalid", **mail).headers["location"] == "/"
    ada = admin.get("/users/ada")
    assert (ada["accounts"], ada["email"], trouble(cluster)) == (["lab"], None, "It answers.")


def test_groups_that_the_provider_holds_back_are_not_taken_for_none(cluster, admin, provider):
    provider.sign_in(cluster.browser())
    del provider.documents["/userinfo"]["realm"]
    overage = provider.sign_in(cluster.browser(), _claim_names={"realm.roles": "src1"})
    assert (overage.status_code, admin.get("/users/ada")["accounts"]) == (503, ["lab"])
    assert "left realm.roles out" in trouble(cluster)


def test_someone_who_stops_signing_in_loses_their_session_and_later_their_tokens(
    cluster, admin, provider, monkeypatch
):
    def is_disabled_after(days):
        cluster.clock.now += timedelta(days=days)
        task.run(cluster.runtime)
        return admin.get("/users/ada")["disabled"]

    monkeypatch.setattr(task, "_follow_ldap", lambda _: None)
    spec = admin.get("/settings/sign-in")
    spec["oidc"]["absent_days"] = 30
    spec["ldap"] = {"url": "ldaps://ldap.invalid", "base_dn": "dc=edu"}
    admin.call("PUT", "/settings/sign-in", json=spec)
    provider.sign_in(browser := cluster.browser())
    ada = cluster.as_user("ada")
    for hours, status in ((11, 200), (1, 303)):
        cluster.clock.now += timedelta(hours=hours)
        assert browser.get("/profile").status_code == status
    assert (is_disabled_after(29), is_disabled_after(1)) == (False, True)
    ada.refused(401, "GET", "/me")

    provider.sign_in(browser)
    assert (is_disabled_after(1), admin.get("/users/ada")["accounts"]) == (False, ["lab"])
    assert is_disabled_after(30)
    admin.patch("/users/ada", disabled=False)
    assert not is_disabled_after(1)
    provider.sign_in(browser)
    admin.call("PUT", "/users/ada/identities/ldap", json={"subject": "hers"})
    assert not is_disabled_after(31)


def test_a_callback_needs_the_state_of_this_browsers_own_start(cluster, provider):
    browser = cluster.browser()
    assert "/sign-in/oidc/start" in browser.get("/sign-in").text
    unstarted = browser.get(CALLBACK, params={"state": oidc.derived("", "state"), "code": "code"})
    assert "began elsewhere" in words(unstarted)
    state = dict(parse_qsl(urlsplit(start(browser)).query))["state"]
    assert "began elsewhere" in words(browser.get(CALLBACK, params={"state": "é", "code": "code"}))
    declined = browser.get(CALLBACK, params={"state": state, "error": "access_denied"})
    assert "did not sign you in (access_denied)" in words(declined)


def test_discovery_must_name_the_issuer_and_only_safe_addresses(admin, provider):
    path = "/.well-known/openid-configuration"
    sound = provider.documents[path]
    for document, cause in (
        (sound | {"issuer": f"{ISSUER}/"}, "must be exactly that"),
        (sound | {"token_endpoint": "http://id.invalid/token"}, "token_endpoint must be an https"),
        ([], "not with the JSON"),
    ):
        provider.documents[path] = document
        assert cause in admin.post("/settings/sign-in/test")["items"][0]["message"]
