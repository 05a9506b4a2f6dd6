"""The scene: the site lists `solver`, `lab` has template 1, and `owner` has template 2."""

from tests.guards.callers import ADMIN, PIS, USERS, Rule

_ONLY_OWNER = frozenset({"owner"})
_NEW = {"name": "hello", "script": "true"}
_SOLVER = {"name": "solver"}
_OWN = {"id": 2}

REST = {
    "GET /attention": Rule(USERS),
    # Each job is checked by itself, and a refusal is a part of the answer.
    "POST /jobs/actions": Rule(USERS, body={"action": "hold", "jobs": [2]}),
    "GET /jobs/{id}/again": Rule(_ONLY_OWNER, {"id": 1}),
    "POST /jobs/{id}/again": Rule(_ONLY_OWNER, {"id": 1}),
    "GET /software": Rule(USERS),
    "POST /software": Rule(ADMIN, body={"name": "another"}),
    "GET /software/{name}": Rule(USERS, _SOLVER),
    "PATCH /software/{name}": Rule(ADMIN, _SOLVER, {"description": "new"}),
    "DELETE /software/{name}": Rule(ADMIN, _SOLVER),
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
    "POST /jobs/actions": Rule(USERS, body={"action": "hold", "job:2": "1"}),
    "POST /jobs/{reference}/again": Rule(_ONLY_OWNER, {"reference": 1}),
    "GET /software": Rule(USERS),
    "GET /software/edit": Rule(ADMIN),
    "POST /software/edit": Rule(ADMIN, body={"name": "another"}),
    "POST /software/{name}/remove": Rule(ADMIN, _SOLVER),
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
    cluster.as_user("admin").post("/software", **_SOLVER)
    cluster.as_user("pi").post("/templates", **_NEW, level="lab", account="lab")
    cluster.as_user("owner").post("/templates", **_NEW)
    return {}
