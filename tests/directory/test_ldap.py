"""Against a real OpenLDAP. The tests share it, so each has people and groups of its own."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from app.directory import health, ldap, task
from app.directory.schemas import LdapSpec
from tests.directory.providers import GROUPS, PASSWORD, SECRET, Slapd, make_certificate
from tests.pages.visitors import Visitor, value_of, words
from tests.support.rest import Rest

pytestmark = pytest.mark.long


@pytest.fixture
def backend():
    return "sqlite"  # test_mapping.py covers what is stored, on both databases


@pytest.fixture(scope="module")
def slapd(tmp_path_factory):
    with closing(Slapd(tmp_path_factory.mktemp("slapd"))) as server:
        yield server


@pytest.fixture
def set_up(slapd, admin, monkeypatch):
    monkeypatch.setenv("FAIRGATE_SECRET_LDAP", SECRET)

    def save(*rules, **changes):
        spec = {"ldap": slapd.settings(**changes), "groups": rules}
        admin.call("PUT", "/settings/sign-in", json=spec)

    return save


def sign_in(cluster, name, password=PASSWORD):
    return cluster.http.post("/api/v1/sign-in", json={"name": name, "password": password})


def signed_in(cluster, name):
    response = sign_in(cluster, name)
    assert response.status_code == 201, response.text
    return Rest(cluster.http, response.json()["token"])


def run_task(cluster):
    cluster.clock.now += task.EVERY
    task.run(cluster.runtime)
    with cluster.database.read() as tx:
        return health.report(tx)[0]


def test_a_first_sign_in_makes_a_user_with_what_their_groups_give(cluster, slapd, set_up):
    slapd.add_person("ada", mail="ada@example.edu", employeeNumber="u1001")
    slapd.add_group("heads", "ada")
    slapd.add_posix_group("steering", "ada")
    set_up(
        {"group": f"CN=Heads, {GROUPS}", "account": "other", "pi": True},
        {"group": "steering", "role": "committee"},
        unix_name_attribute="employeeNumber",
    )
    ada = signed_in(cluster, "ADA")
    me = ada.get("/me")
    assert (me["name"], me["email"], me["unix_name"]) == ("ada", "ada@example.edu", "u1001")
    assert (me["role"], me["pi_of"], me["signs_in_with"]) == ("committee", ["other"], ["ldap"])
    assert ada.submit()["account"] == "other"
    ada.refused(403, "PUT", "/users/ada/password", json={"password": "a local password"})

    browser = cluster.browser()
    form = {"csrf_token": value_of(browser.get("/sign-in"), "csrf_token")}
    browser.post("/sign-in", data=form | {"name": "ada", "password": PASSWORD})
    assert "signed in as ada" in words(browser.get("/profile"))


def test_ldaps_and_member_of_work_too_and_a_rename_keeps_the_user(cluster, slapd, set_up):
    slapd.add_person("bo")
    slapd.add_group("students", "bo")
    set_up({"group": "students", "account": "lab"}, url=slapd.tls_url, group_base_dn=None)
    me = signed_in(cluster, "bo").get("/me")
    assert (me["accounts"], me["unix_name"]) == (["lab"], None)
    slapd.rename_person("bo", "bo2")
    assert signed_in(cluster, "bo2").get("/me")["name"] == "bo"


def test_groups_count_through_nesting_rings_escapes_and_the_primary_gid(slapd, monkeypatch):
    monkeypatch.setenv("FAIRGATE_SECRET_LDAP", SECRET)
    slapd.add_person("nia", gidNumber=77)
    slapd.add_posix_group("primary", "resident", gid=77)
    ring = ("Lab \\#3 (é)", "Ng\\, Bo", "faculty")
    slapd.add_group(ring[0], "nia")
    for group in (*ring[1:], "inside"):
        slapd.add_group(group, "resident")
    for inner, outer in (*zip(ring, (*ring[1:], ring[0]), strict=True), ("inside", "faculty")):
        slapd.nest_group(inner, outer)
    for base, more in ((GROUPS, {"primary"}), (None, set())):
        nia = ldap.authenticate(LdapSpec(**slapd.settings(group_base_dn=base)), "nia", PASSWORD)
        names = {each for each in nia.groups if not each.endswith(GROUPS)}
        assert names == {"Lab #3 (é)", "Ng, Bo", "faculty", *more}


def test_a_binary_guid_finds_its_person_until_their_account_is_barred(slapd, monkeypatch):
    monkeypatch.setenv("FAIRGATE_SECRET_LDAP", SECRET)
    guid = UUID(bytes_le=b"\0()*\\\xff\x805c" + bytes(7))
    slapd.add_person("oz", objectGUID=guid.bytes_le)
    spec = LdapSpec(**slapd.settings(id_attribute="objectGUID", user_filter="(uid=oz)"))
    assert ldap.authenticate(spec, "oz", PASSWORD).subject == str(guid)
    since_1601 = datetime.now(UTC) - datetime(1601, 1, 1, tzinfo=UTC)
    past, soon = (int(since_1601.total_seconds() + each) * 10**7 for each in (-600, 600))
    for attribute, barred, welcome in (
        ("userAccountControl", (66050, 2080, 4096, 532480), (512, 66048)),
        ("accountExpires", (past,), (soon, 0, 2**63 - 1)),
        ("msDS-UserAccountDisabled", ("TRUE",), ("FALSE",)),
        ("nsAccountLock", ("TRUE",), ("FALSE",)),
    ):
        for value in (*barred, *welcome):
            slapd.change_person("oz", **{attribute: str(value)})
            found = ldap.look_up(spec, [str(guid)], "objectGUID")
            assert bool(found) == (value in welcome), (attribute, value)
            assert ldap.authenticate(spec, "oz", PASSWORD) == found.get(str(guid))


def test_wrong_passwords_and_patterns_are_refused_and_throttled(cluster, slapd, set_up):
    slapd.add_person("cy")
    set_up()
    for name in ("c*", "*", "cy)(uid=*", "\\63y", "\uff43y", ""):
        assert sign_in(cluster, name).status_code == 401, name
    for name, password in zip(("cy", "CY", "Cy", " cy", "cY "), ("", *"abcd"), strict=True):
        assert sign_in(cluster, name, password).status_code == 401
    assert sign_in(cluster, "cy").status_code == 429
    cluster.clock.now += timedelta(minutes=5)
    signed_in(cluster, "cy")


def test_a_namesake_gets_neither_a_local_user_nor_a_leavers(cluster, admin, slapd, set_up):
    set_up()
    for name in ("admin", "Owner", "di"):
        slapd.add_person(name)
    signed_in(cluster, "di")
    slapd.remove_person("di")
    slapd.add_person("di")
    for name in ("admin", "Owner", "di"):
        refused = sign_in(cluster, name)
        assert (refused.status_code, "already a user" in refused.text) == (403, True)
    subject = sign_in(cluster, "Owner").json()["detail"].split()[-1].rstrip(".")
    admin.call("PUT", "/users/owner/identities/ldap", json={"subject": subject})
    assert signed_in(cluster, "owner").get("/me")["accounts"] == ["lab"]


def test_the_task_notices_leavers_but_takes_no_outage_for_leaving(cluster, admin, slapd, set_up):
    for name in ("ed", "flo", "gus"):
        slapd.add_person(name)
    slapd.add_group("hpc", "ed", "flo")
    slapd.add_group("guests", "gus")
    slapd.add_group("imaging", "flo")
    rule, required = {"group": "imaging", "account": "lab"}, ["hpc", "guests"]
    set_up(rule, required_groups=required)
    ed, flo, gus = (signed_in(cluster, name) for name in ("ed", "flo", "gus"))
    assert sign_in(cluster, "resident").status_code == 403

    slapd.close()
    assert "Cannot use ldap://" in run_task(cluster).message
    assert sign_in(cluster, "ed").status_code == 503
    slapd.start()
    set_up(rule, required_groups=required, user_filter="(objectClass=device)")
    assert "Nobody under" in run_task(cluster).message
    assert [each.get("/me")["accounts"] for each in (ed, flo, gus)] == [[], ["lab"], []]

    set_up(rule, required_groups=required)
    slapd.remove_person("ed")
    slapd.remove_group("imaging")
    slapd.remove_group("guests")
    assert run_task(cluster).ok
    for gone in (ed, gus):
        gone.refused(401, "GET", "/me")
    assert flo.get("/me")["accounts"] == []
    slapd.add_group("guests", "gus")
    run_task(cluster)
    assert [admin.get(f"/users/{name}")["disabled"] for name in ("ed", "gus")] == [True, False]
    gus.refused(401, "GET", "/me")


def test_a_new_id_attribute_or_a_wrong_filter_locks_nobody_out(cluster, admin, slapd, set_up):
    names = ("hal", "ida", "jo", "kit")
    for name in (*names, "lee"):
        slapd.add_person(name)
    slapd.add_group("optics", *names)
    set_up(rule := {"group": "optics", "account": "lab"})
    users = [signed_in(cluster, name) for name in names]
    admin.call("POST", "/roster?sign_in=ldap", content="user\nlee\n")
    set_up(rule, user_filter="(uid=resident)")
    assert "none of the 4 users" in run_task(cluster).message

    slapd.remove_person("kit")
    set_up(rule, id_attribute="uid")
    assert "cannot find 1 user, such as kit" in run_task(cluster).message
    assert [each.get("/me")["accounts"] for each in users] == [["lab"]] * 4
    for name in ("hal", "lee"):
        (link,) = signed_in(cluster, name).items(f"/users/{name}/identities")
        assert link["subject"] == name
    admin.patch("/users/kit", disabled=True)
    admin.call("DELETE", "/accounts/lab/members/ida")
    slapd.remove_person("jo")
    assert run_task(cluster).ok
    assert users[1].get("/me")["accounts"] == ["lab"]
    users[2].refused(401, "GET", "/me")


def test_the_connection_test_names_each_fault(cluster, admin, slapd, monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRGATE_SECRET_LDAP", SECRET)
    monkeypatch.setenv("FAIRGATE_SECRET_WRONG", "wrong")
    stranger = str(make_certificate(tmp_path, "stranger")[1])
    for changes, cause in (
        ({"ca_file": stranger}, "certificate verify failed"),
        ({"ca_file": None, "url": slapd.tls_url}, "certificate verify failed"),
        ({"url": f"ldaps://localhost:{slapd.tls_port}"}, "for another name"),
        ({"url": f"ldap://localhost:{slapd.port}"}, "for another name"),
        ({"ca_file": str(tmp_path / "none.pem")}, "invalid CA"),
        ({"bind_password": "WRONG"}, "invalidCredentials"),
        ({"bind_password": "UNSET"}, "FAIRGATE_SECRET_UNSET"),
        ({"group_base_dn": f"ou=none,{GROUPS}"}, "noSuchObject"),
        ({"base_dn": "not a DN"}, "invalidDNSyntax"),
        ({"user_filter": "((()"}, "Cannot use"),
        ({"id_attribute": "objectGUID"}, "shows no objectGUID"),
    ):
        (check,) = admin.post("/settings/sign-in/test", ldap=slapd.settings(**changes))["items"]
        assert (check["ok"], cause in check["message"]) == (False, True), check
    form = {f"ldap_{key}": text for key, text in slapd.settings(start_tls="1").items()}
    page = Visitor(cluster, "admin").post("/settings/sign-in/ldap", action="test", **form)
    assert "It works. Connected over TLS" in words(page)
    assert admin.get("/settings/sign-in")["ldap"] is None
