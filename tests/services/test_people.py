"""Users, accounts, roles and the audit log."""

from app.identity.models import Parentage
from app.platform.tables import table_of
from tests.services.tables import contents, rows

PRIVILEGED = (
    ("POST", "/users", {"name": "new", "password": "not for the log"}, "user.create"),
    ("PATCH", "/users/student", {"role": "committee"}, "user.change"),
    ("PUT", "/users/student/password", {"password": "not for the log"}, "user.password"),
    ("POST", "/users/student/sign-in-link", {}, "user.sign_in_link"),
    ("POST", "/accounts", {"name": "new"}, "account.create"),
    ("PATCH", "/accounts/lab", {"shares": 9}, "account.change"),
    ("POST", "/nodes", {"names": "new", "cpus": 1, "memory_mb": 1}, "node.create"),
    ("PATCH", "/nodes/c1", {"cpus": 9}, "node.change"),
    ("POST", "/nodes/c1/drain", {"reason": "Repair"}, "node.drain"),
    ("POST", "/nodes/c1/resume", {}, "node.resume"),
    ("POST", "/nodes/c1/retire", {"reason": "Old"}, "node.retire"),
    ("POST", "/partitions", {"name": "new"}, "partition.create"),
    ("PATCH", "/partitions/new", {"default": True}, "partition.change"),
    ("DELETE", "/partitions/new", None, "partition.remove"),
    ("PUT", "/policy", {"preset": "fcfs"}, "policy.adopt"),
    ("POST", "/site/apply", {"file": '[site]\nname = "New"'}, "site.change"),
)


def test_privileged_changes_are_for_admins_and_are_audited(cluster, admin):
    others = [cluster.as_user(name) for name in ("pi", "committee")]
    before = contents(cluster)
    for user in others:
        for method, path, body, _ in PRIVILEGED:
            user.refused(403, method, path, json=body)
        for path in ("/users", "/users/owner", "/audit", "/site/export"):
            user.refused(403, "GET", path)
    assert contents(cluster) == before

    for method, path, body, _ in PRIVILEGED:
        admin.call(method, path, json=body)
    log = admin.items("/audit", limit=7)
    assert [(entry["actor"], entry["action"]) for entry in log[: len(PRIVILEGED)]] == [
        ("admin", action) for *_, action in reversed(PRIVILEGED)
    ]
    assert "not for the log" not in str(log)


def test_a_new_user_has_accounts_a_default_one_and_a_unix_name(cluster, admin):
    user = admin.post(
        "/users", name="new", accounts=["lab"], default_account="other", unix_name="n"
    )
    assert (user["accounts"], user["default_account"]) == (["lab", "other"], "other")
    assert cluster.as_user("new").get("/me") == user
    admin.refused(409, "POST", "/users", json={"name": "new"})
    admin.refused(422, "POST", "/users", json={"name": "newer", "accounts": ["lab", "none"]})
    admin.patch("/accounts/other", members=["outsider"])
    assert admin.get("/users/new")["default_account"] == "lab"
    listed = [user["name"] for user in admin.items("/users", limit=3)]
    assert listed == ["admin", "committee", "new", "outsider", "owner", "pi", "student", "teammate"]


def test_users_change_their_own_details_but_not_their_rights(owner):
    assert owner.patch("/users/owner", full_name="Owner")["full_name"] == "Owner"
    for field, value in (("role", "admin"), ("unix_name", "root"), ("disabled", False)):
        assert owner.refused(403, "PATCH", "/users/owner", json={field: value})["field"] == field
    owner.refused(422, "PATCH", "/users/owner", json={"default_account": "other"})
    assert owner.get("/me")["accounts"] == ["lab"]


def test_a_site_always_keeps_an_admin(owner, admin):
    for change in ({"role": "researcher"}, {"disabled": True}):
        assert "only admin" in admin.refused(409, "PATCH", "/users/admin", json=change)["detail"]
    admin.patch("/users/owner", role="admin")
    admin.patch("/users/admin", role="researcher")
    admin.refused(403, "GET", "/users")
    owner.refused(409, "PATCH", "/users/owner", json={"disabled": True})


def test_accounts_form_a_dated_tree_without_loops(cluster, admin):
    admin.post("/accounts", name="Study 1", parent="project", shares=5)
    for parent, words in (("lab", "under itself"), ("Study 1", "under Study 1, which is below it")):
        problem = admin.refused(422, "PATCH", "/accounts/lab", json={"parent": parent})
        assert problem["detail"] == f"lab cannot go {words}. Choose another parent."
    admin.refused(409, "POST", "/accounts", json={"name": "lab"})
    pi = cluster.as_user("pi")
    pi.submit(account="Study 1")

    cluster.advance(60)
    moved = admin.patch("/accounts/Study 1", parent=None)
    assert (moved["parent"], moved["shares"]) == (None, 5)
    pi.refused(403, "POST", "/jobs", json={"script": "true", "account": "Study 1"})
    was, now = rows(cluster, table_of(Parentage))[-2:]
    assert (was.parent_id is None, now.parent_id, (now.since - was.since).seconds) == (
        False,
        None,
        60,
    )


def test_a_pi_is_a_member_and_stops_being_one_with_the_membership(admin):
    changed = admin.patch("/accounts/other", pis=["pi"])
    assert (changed["members"], changed["pis"]) == (["outsider", "pi"], ["pi"])
    assert admin.get("/users/pi")["pi_of"] == ["lab", "other"]
    assert admin.patch("/accounts/other", members=["outsider"])["pis"] == []
    problem = admin.refused(422, "PATCH", "/accounts/other", json={"members": ["nobody"]})
    assert problem["detail"] == "There is no user nobody. Create the user first."
