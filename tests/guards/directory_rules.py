"""The scene: `outsider` has asked to join the lab. An OIDC provider is set up, whose authority's
file is missing so that nothing is ever sent to it, and `student` is linked to it."""

from tests.guards.callers import ADMIN, EVERYONE, OWNER, PIS, USERS, Rule

_OIDC = {"issuer": "https://id.invalid", "client_id": "fairgate", "ca_file": "/nonexistent.pem"}
_FIRST, _ASKER = {"id": 1}, frozenset({"outsider"})
_STUDENT = {"name": "student", "provider": "oidc"}
_ASKED = {"account": "project"}

REST = {
    "GET /settings/sign-in": Rule(ADMIN),
    "PUT /settings/sign-in": Rule(ADMIN, body={}),
    "POST /settings/sign-in/test": Rule(ADMIN),
    "GET /users/{name}/identities": Rule(OWNER, {"name": "owner"}),
    "PUT /users/{name}/identities/{provider}": Rule(ADMIN, _STUDENT, {"subject": "2"}),
    "DELETE /users/{name}/identities/{provider}": Rule(ADMIN, _STUDENT),
    "POST /roster": Rule(ADMIN, body={}, answers=422),
    "GET /join-requests": Rule(USERS),
    "POST /join-requests": Rule(USERS, body=_ASKED),
    "GET /join-requests/{id}": Rule(PIS | _ASKER, _FIRST, hidden=True),
    "POST /join-requests/{id}/approve": Rule(PIS, _FIRST, hidden=True, in_the_know=_ASKER),
    "POST /join-requests/{id}/decline": Rule(PIS, _FIRST, hidden=True, in_the_know=_ASKER),
    "POST /join-requests/{id}/withdraw": Rule(_ASKER, _FIRST, hidden=True, in_the_know=PIS),
}
PAGES = {
    "GET /sign-in/oidc/start": Rule(EVERYONE, answers=503),
    "GET /sign-in/oidc/callback": Rule(EVERYONE, answers=401),
    "GET /settings/sign-in": Rule(ADMIN),
    "POST /settings/sign-in/groups": Rule(ADMIN, body={"group": "staff", "account": "lab"}),
    "POST /settings/sign-in/groups/remove": Rule(ADMIN),
    "POST /settings/sign-in/{provider}": Rule(
        ADMIN, _STUDENT, {f"oidc_{key}": value for key, value in _OIDC.items()}
    ),
    "POST /settings/sign-in/{provider}/remove": Rule(ADMIN, _STUDENT),
    "GET /people/roster": Rule(ADMIN),
    "POST /people/roster": Rule(ADMIN, upload=b"user\nnew\n"),
    "GET /people/users/{name}": Rule(ADMIN, {"name": "owner"}),
    "POST /people/users/{name}": Rule(ADMIN, {"name": "owner"}, {"full_name": "Owner"}),
    "POST /people/users/{name}/{step}": Rule(ADMIN, {"name": "owner", "step": "disable"}),
    "POST /people/users/{name}/identities/{provider}": Rule(ADMIN, _STUDENT),
    "POST /people/users/{name}/identities/{provider}/unlink": Rule(ADMIN, _STUDENT),
    "GET /join": Rule(USERS),
    "POST /join": Rule(USERS, body=_ASKED),
    "GET /join/{id}": Rule(PIS | _ASKER, _FIRST, hidden=True),
    "POST /join/{id}/{step}": Rule(
        PIS, _FIRST | {"step": "approve"}, hidden=True, in_the_know=_ASKER
    ),
}


def set_scene(cluster):
    admin = cluster.as_user("admin")
    admin.call("PUT", "/settings/sign-in", json={"oidc": _OIDC})
    admin.call("PUT", "/users/student/identities/oidc", json={"subject": "1"})
    cluster.as_user("outsider").post("/join-requests", account="lab")
    return {}
