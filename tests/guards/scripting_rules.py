from tests.guards.callers import USERS, Rule

_AT_ONCE = {"timeout_s": 0}

REST = {
    "GET /jobs/{id}/wait": Rule(USERS, {"id": 1}, query=_AT_ONCE),
    "GET /events": Rule(USERS, query=_AT_ONCE),
}
PAGES = {}


def set_scene(cluster):
    return {}
