"""The scene: the site lists `solver`."""

from tests.guards.callers import ADMIN, USERS, Rule

_SOLVER = {"name": "solver"}

REST = {
    "GET /software": Rule(USERS),
    "POST /software": Rule(ADMIN, body={"name": "another"}),
    "GET /software/{name}": Rule(USERS, _SOLVER),
    "PATCH /software/{name}": Rule(ADMIN, _SOLVER, {"description": "new"}),
    "DELETE /software/{name}": Rule(ADMIN, _SOLVER),
}
PAGES = {
    "GET /software": Rule(USERS),
    "GET /software/edit": Rule(ADMIN),
    "POST /software/edit": Rule(ADMIN, body={"name": "another"}),
    "POST /software/{name}/remove": Rule(ADMIN, _SOLVER),
}


def set_scene(cluster):
    cluster.as_user("admin").post("/software", **_SOLVER)
    return {}
