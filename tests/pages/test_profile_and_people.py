import re

from tests.pages.visitors import Visitor, error_at, value_of, words
from tests.support.rest import Rest


def test_the_default_lab_must_be_ones_own(admin, owner, visitor):
    admin.patch("/accounts/project", members=["owner"])
    user = visitor("owner")
    refused = user.post("/profile/account", default_account="other")
    assert "not a member" in error_at(refused, "default_account")
    user.post("/profile/account", default_account="project")
    assert owner.submit()["account"] == "project"


def test_a_new_password_signs_out_every_browser_but_this_one(cluster, visitor):
    here, elsewhere = visitor("owner"), Visitor(cluster, "owner")
    assert "8 characters" in error_at(here.post("/profile/password", password="short"), "password")
    response = here.post("/profile/password", password="a long password")
    page = here.get(response.headers["location"])
    assert "Your password is set" in words(page)
    assert elsewhere.http.get("/").status_code == 303

    here.csrf_token = value_of(page, "csrf_token")
    again = here.post("/profile/password", password="another password")
    assert "current password" in error_at(again, "current_password")


def test_a_token_is_shown_once_and_works_until_it_is_revoked(cluster, visitor):
    user = visitor("owner")
    made = user.post("/profile/tokens", name="laptop", expires_in_s="2592000")
    secret = re.search(r'curl -H "Authorization: Bearer (\S+)"', words(made))[1]
    assert Rest(cluster.http, secret).get("/me")["name"] == "owner"
    assert secret not in user.get("/profile").text

    revoke = re.search(r"/profile/tokens/\d+/revoke", made.text)[0]
    assert visitor("outsider").post(revoke).status_code == 404
    user.post(revoke)
    Rest(cluster.http, secret).refused(401, "GET", "/me")


def test_an_admin_adds_a_user_who_signs_in_by_the_link_shown(cluster, admin, visitor):
    made = visitor("admin").post("/people", name="newcomer", default_account="lab", email="")
    browser = cluster.browser()
    browser.post(re.search(r"http://\S+/sign-in/\S+", words(made))[0])
    assert "signed in as newcomer" in words(browser.get("/profile"))
    assert admin.get("/users/newcomer")["accounts"] == ["lab"]


def test_a_refused_user_is_not_stored_and_the_form_is_kept(admin, visitor):
    for field, typed in {"name": "owner", "email": "nobody", "default_account": "nowhere"}.items():
        response = visitor("admin").post("/people", **{"name": "new", field: typed}, full_name="N")
        assert typed in error_at(response, field)
        assert value_of(response, "full_name") == "N"
    admin.refused(404, "GET", "/users/new")


def test_accounts_are_listed_as_a_tree(visitor):
    tree = visitor("admin").read("/people").partition("Accounts")[2]
    assert tree.index("lab") < tree.index("project, under lab") < tree.index("other")
