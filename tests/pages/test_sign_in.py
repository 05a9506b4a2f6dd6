from urllib.parse import urlsplit

import pytest

from tests.pages.visitors import error_at, value_of, words

PASSWORD = "a long enough password"


@pytest.fixture
def browser(cluster):
    return cluster.browser()


@pytest.fixture
def has_password(admin):
    admin.call("PUT", "/users/owner/password", json={"password": PASSWORD})


@pytest.fixture
def link(admin):
    return urlsplit(admin.post("/users/owner/sign-in-link")["url"]).path


def sign_in(browser, password=PASSWORD, **fields):
    token = value_of(browser.get("/sign-in"), "csrf_token")
    fields = {"csrf_token": token, "name": "owner", "password": password} | fields
    return browser.post("/sign-in", data=fields)


def is_signed_in(browser):
    return browser.get("/").status_code == 200


@pytest.mark.usefixtures("has_password")
def test_a_password_leads_back_to_the_page_that_was_wanted(browser):
    form = browser.get("/jobs?state=pending&mine=1", follow_redirects=True)
    response = sign_in(browser, next=value_of(form, "next"))
    assert response.headers["location"] == "/jobs?state=pending&mine=1"
    assert is_signed_in(browser)


@pytest.mark.usefixtures("has_password")
def test_a_wrong_password_keeps_the_name_and_is_not_sent_back(browser):
    response = sign_in(browser, "not the password")
    assert response.status_code == 401
    assert "do not match" in error_at(response, "password")
    assert value_of(response, "name") == "owner"
    assert "not the password" not in response.text
    assert not is_signed_in(browser)


@pytest.mark.usefixtures("has_password")
def test_guessing_is_throttled_until_time_has_passed(cluster, browser):
    for _ in range(5):
        sign_in(browser, "a wrong guess")
    response = sign_in(browser)
    assert (response.status_code, response.headers["retry-after"]) == (429, "300")
    assert "Try again in 5 min" in words(response)
    cluster.advance(301)
    assert sign_in(browser).status_code == 303


def test_next_never_leaves_the_site(visitor):
    for away in ("//a.example", "https://a.example", "/\\a.example", "/\t/a.example", "jobs", ""):
        response = visitor("owner").http.get("/sign-in", params={"next": away})
        assert response.headers["location"] == "/"


@pytest.mark.usefixtures("has_password")
def test_the_password_form_must_repeat_its_cookie(cluster, browser):
    assert sign_in(browser, csrf_token="another").status_code == 403
    bare = cluster.browser().post("/sign-in", data={"name": "owner", "password": PASSWORD})
    assert bare.status_code == 403
    assert not is_signed_in(browser)


def test_a_link_is_spent_by_its_button_and_not_by_opening_it(cluster, browser, link):
    for _ in range(2):
        assert "Sign in as owner" in words(browser.get(link))
    assert not is_signed_in(browser)
    assert browser.post(link).headers["location"] == "/"
    assert is_signed_in(browser)

    second = cluster.browser()
    assert "no longer works" in words(second.get(link))
    assert second.post(link).status_code == 401
    assert not is_signed_in(second)


def test_a_link_expires(cluster, browser, link):
    cluster.advance(86_401)
    assert browser.post(link).status_code == 401


@pytest.mark.parametrize("public_url", [None, "https://cluster.example"])
def test_the_cookie_is_kept_from_scripts_and_from_plain_http(cluster, browser, link, public_url):
    cluster.settings.public_url = public_url
    cookie = browser.post(link).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert ("Secure" in cookie) == bool(public_url)


def test_signing_out_ends_the_session_on_the_server(cluster, visitor):
    owner = visitor("owner")
    copy = cluster.browser()
    copy.cookies.update(owner.http.cookies)
    assert is_signed_in(copy)
    assert owner.post("/sign-out").headers["location"] == "/sign-in"
    assert not is_signed_in(copy)


def test_a_disabled_user_is_signed_out_at_once(admin, visitor):
    owner = visitor("owner")
    admin.patch("/users/owner", disabled=True)
    assert not is_signed_in(owner.http)
