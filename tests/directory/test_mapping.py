"""What a provider's word does to users, whichever provider it is."""

from functools import partial

import pytest

from app.directory import people
from app.directory.schemas import Person
from app.platform.errors import Forbidden
from tests.pages.visitors import Visitor, error_at, value_of, words

OIDC = {"issuer": "https://id.invalid", "client_id": "fairgate"}
RULES = [
    {"group": "imaging", "account": "lab"},
    {"group": "heads", "account": "other", "pi": True},
    {"group": "hpc", "role": "admin"},
    {"group": "elsewhere", "role": "admin", "provider": "ldap"},
]


@pytest.fixture
def arrive(cluster, admin):
    admin.call("PUT", "/settings/sign-in", json={"oidc": OIDC, "groups": RULES})
    return partial(sign_in, cluster)


def sign_in(cluster, *groups, name="ada", subject="1", email=""):
    """Returns the user as they then are."""
    with cluster.database.write() as tx:
        outcome = people.admit(tx, Person("oidc", subject, name, "", email, "", list(groups)))
    if isinstance(outcome, Exception):
        raise outcome
    return cluster.as_user("admin").get(f"/users/{outcome.name}")


def places(user):
    return user["role"], user["accounts"], user["pi_of"]


def test_what_groups_gave_is_taken_back_and_what_was_given_by_hand_stays(admin, arrive):
    assert places(arrive("imaging", "heads", "hpc")) == ("admin", ["lab", "other"], ["other"])
    admin.call("PUT", "/accounts/lab/members/ada", json={"cpus": 4})
    assert places(arrive("elsewhere", "HPC")) == ("researcher", [], [])

    admin.patch("/users/ada", role="committee")
    admin.call("PUT", "/accounts/other/members/ada", json={})
    assert places(arrive("imaging", "heads", "hpc")) == ("admin", ["lab", "other"], ["other"])
    admin.patch("/accounts/lab", pis=["pi", "ada"])
    assert places(arrive()) == ("committee", ["lab", "other"], ["lab"])


def test_a_change_of_rules_holds_at_once_and_survives_the_site_file(admin, arrive):
    arrive("imaging", "hpc")
    exported = admin.get("/site/export")
    assert admin.post("/site/apply", file=exported)["differences"] == []
    admin.post("/site/apply", file=exported.replace('group = "imaging"', 'group = "scanning"'))
    assert places(admin.get("/users/ada")) == ("admin", [], [])
    admin.call("PUT", "/settings/sign-in", json={"groups": RULES})
    assert admin.get("/users/ada")["role"] == "researcher"


def test_a_site_file_neither_takes_nor_makes_permanent_what_groups_gave(admin, arrive):
    given = ("admin", ["lab", "other"], ["other"])
    before = admin.get("/site/export")
    arrive("imaging", "heads", "hpc", email="ada@example.edu")
    admin.patch("/users/ada", default_account="other")
    during = admin.get("/site/export")
    assert admin.post("/site/apply", file=before)["differences"] == []
    changed = '[[accounts]]\nname = "other"\n[[users]]\nname = "ada"\nrole = "committee"'
    admin.post("/site/apply", file=changed)
    ada = admin.get("/users/ada")
    assert (places(ada), ada["email"], ada["signs_in_with"]) == (given, "ada@example.edu", ["oidc"])
    assert (ada["default_account"], admin.get("/accounts/other")["members"]) == ("other", ["ada"])
    assert places(arrive()) == ("committee", [], [])
    admin.post("/site/apply", file=during)
    assert places(admin.get("/users/ada")) == ("researcher", [], [])


def test_what_a_site_file_names_is_given_by_hand_until_it_stops_naming_it(admin, arrive):
    groups, given = ("heads", "hpc"), ("admin", ["other"], ["other"])
    named = '[[accounts]]\nname = "other"\npis = ["ada"]\n[[users]]\nname = "ada"\nrole = "admin"'
    arrive(*groups)
    admin.post("/site/apply", file=named)
    assert admin.post("/site/apply", file=named)["differences"] == []
    assert places(arrive()) == given
    arrive(*groups)
    admin.post("/site/apply", file='[[accounts]]\nname = "other"\n[[users]]\nname = "ada"')
    assert places(admin.get("/users/ada")) == given
    assert places(arrive()) == ("researcher", [], [])


def test_a_site_rebuilt_from_its_export_knows_its_directorys_users(
    cluster, admin, arrive, make_cluster
):
    arrive("imaging", "hpc")
    admin.call("POST", "/roster?sign_in=oidc", content="user\nbo\n")
    admin.patch("/users/admin", role="researcher")
    exported = cluster.as_user("ada").get("/site/export")
    copy = make_cluster(exported)
    assert places(copy.as_user("admin").get("/users/ada")) == ("researcher", [], [])
    assert sign_in(copy, name="bo", subject="2")["name"] == "bo"
    ada = sign_in(copy, "imaging", "hpc", name="renamed")
    assert (ada["name"], places(ada)) == ("ada", ("admin", ["lab"], []))
    applied = copy.as_user("ada").post("/site/apply", file=exported)
    assert [(each["name"], each["after"]) for each in applied["differences"]] == [
        ("admin", {"role": "researcher"})
    ]
    taken = {"file": '[[users]]\nname = "owner"\noidc_subject = "1"'}
    refused = copy.as_user("ada").refused(422, "POST", "/site/apply", json=taken)
    assert refused["detail"].startswith("Line 3: users #1 oidc_subject: That subject is linked")


def test_no_name_or_address_takes_over_a_user(admin, arrive):
    admin.patch("/users/owner", email="owner@example.edu")
    for name in ("admin", "Admin", "owner", "(directory)", ""):
        with pytest.raises(Forbidden, match="link your OIDC subject, 1"):
            arrive(name=name)
    assert arrive(email="owner@example.edu")["name"] == "ada"
    assert arrive(name="admin")["name"] == "ada"
    admin.call("PUT", "/settings/sign-in", json={"oidc": OIDC | {"issuer": "https://new.invalid"}})
    with pytest.raises(Forbidden, match="already a user ada"):
        arrive()


def test_an_admin_may_keep_a_user_for_a_name_once_and_never_an_admin(cluster, admin, arrive):
    page = Visitor(cluster, "admin")
    refused = page.post("/people/users/admin/identities/oidc")
    assert "never linked by name" in error_at(refused, "oidc_subject")
    admin.call("POST", "/roster?sign_in=oidc", content="user,lab\nada,lab\nbo,\nowner,other\n")
    admin.patch("/users/bo", role="admin")
    assert arrive()["accounts"] == ["lab"]
    for name in ("ada", "bo", "owner"):
        with pytest.raises(Forbidden, match="already a user"):
            arrive(name=name, subject="2")
    admin.refused(409, "PUT", "/users/owner/identities/oidc", json={"subject": "1"})
    page.post("/people/users/owner/identities/oidc", oidc_subject="2")
    assert arrive(subject="2")["name"] == "owner"


def test_an_admins_disabling_stands_and_the_last_admin_stays(cluster, admin, arrive):
    arrive("hpc")
    admin.patch("/users/ada", disabled=True)
    with pytest.raises(Forbidden, match="disabled"):
        arrive("hpc")
    admin.patch("/users/ada", disabled=False)
    admin.patch("/users/admin", role="committee")
    with cluster.database.write() as tx:
        assert people.admit(tx, Person("oidc", "1", "ada", "", "", "", [])).is_admin


def test_the_settings_form_saves_and_says_what_is_wrong(cluster, admin):
    page = Visitor(cluster, "admin")
    typed = {"oidc_issuer": "http://id.invalid", "oidc_client_id": "fairgate"}
    refused = page.post("/settings/sign-in/oidc", **typed, oidc_client_secret="s3cret-value")
    assert "https://" in error_at(refused, "oidc_issuer")
    assert value_of(refused, "oidc_client_id") == "fairgate"
    assert "s3cret-value" not in refused.text
    plain = page.post("/settings/sign-in/ldap", ldap_url="ldap://ldap.invalid", ldap_base_dn="o=x")
    assert "in the clear" in words(plain)
    assert (
        "needs an account or a role"
        in words(page.post("/settings/sign-in/groups", group="g")).lower()
    )

    typed |= {"oidc_issuer": OIDC["issuer"], "oidc_required_groups": "hpc\r\n\r\nguests"}
    page.post("/settings/sign-in/oidc", **typed)
    page.post("/settings/sign-in/groups", group='the "heads"', account="lab", pi="1")
    saved = admin.get("/settings/sign-in")
    assert (saved["oidc"]["required_groups"], saved["groups"][0]["pi"]) == (["hpc", "guests"], True)
    page.post(
        "/settings/sign-in/groups/remove", rule=value_of(page.get("/settings/sign-in"), "rule")
    )
    page.post("/settings/sign-in/oidc/remove")
    assert admin.get("/settings/sign-in") == {"oidc": None, "ldap": None, "groups": []}
