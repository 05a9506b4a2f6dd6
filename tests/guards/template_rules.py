"""The scene: `lab` has template 1, and `owner` has template 2."""

from tests.guards.callers import ADMIN, PIS, USERS, Rule

_ONLY_OWNER = frozenset({"owner"})
_NEW = {"name": "hello", "script": "true"}
_OWN = {"id": 2}

REST = {
    "GET /templates": Rule(USERS),
    "POST /templates": Rule(PIS, body=_NEW | {"level": "lab", "account": "project"}),
    "POST /templates/draft": Rule(USERS, body={"script": "true"}),
    "GET /templates/{id}": Rule(PIS | {"owner", "teammate"}, {"id": 1}, hidden=True),
    "PUT /templates/{id}": Rule(_ONLY_OWNER, _OWN, _NEW, hidden=True),
    "DELETE /templates/{id}": Rule(_ONLY_OWNER, _OWN, hidden=True),
    "POST /templates/{id}/fill": Rule(_ONLY_OWNER, _OWN, {}, hidden=True),
    "POST /templates/{id}/submit": Rule(_ONLY_OWNER, _OWN, {}, hidden=True),
}
_MINE = {"reference": 2}
PAGES = {
    "GET /templates": Rule(USERS),
    "GET /templates/new": Rule(_ONLY_OWNER, query={"job": 1}),
    "POST /templates/new": Rule(ADMIN, body=_NEW | {"place": "site"}),
    "GET /templates/{reference}": Rule(_ONLY_OWNER, _MINE, hidden=True),
    "POST /templates/{reference}": Rule(_ONLY_OWNER, _MINE, hidden=True),
    "GET /templates/{reference}/edit": Rule(_ONLY_OWNER, _MINE, hidden=True),
    "POST /templates/{reference}/edit": Rule(_ONLY_OWNER, _MINE, _NEW, hidden=True),
    "POST /templates/{reference}/remove": Rule(_ONLY_OWNER, _MINE, hidden=True),
}


def set_scene(cluster):
    cluster.as_user("pi").post("/templates", **_NEW, level="lab", account="lab")
    cluster.as_user("owner").post("/templates", **_NEW)
    return {}
