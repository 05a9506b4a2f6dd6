from tests.guards.callers import ADMIN, USERS, Rule

_AT_ONCE = {"timeout_s": 0}

REST = {
    "GET /jobs/{id}/wait": Rule(USERS, {"id": 1}, query=_AT_ONCE),
    "GET /events": Rule(USERS, query=_AT_ONCE),
    "GET /policy/file": Rule(USERS),
    "PUT /policy/file": Rule(ADMIN, body={"file": '[policy]\npreset = "fcfs"'}),
    "GET /imports/example": Rule(ADMIN),
}
PAGES = {
    "GET /reference": Rule(USERS),
    "GET /reference/{id}": Rule(USERS, {"id": "post_jobs"}),
}


def set_scene(cluster):
    return {}
