from tests.guards.callers import ADMIN, Rule

_DAYS = {"output_days": "30", "samples_days": "30", "events_days": "forever"}

REST = {
    "GET /settings/retention": Rule(ADMIN),
    "PUT /settings/retention": Rule(ADMIN, body={}),
}
PAGES = {
    "GET /settings/retention": Rule(ADMIN),
    "POST /settings/retention": Rule(ADMIN, body=_DAYS),
}


def set_scene(cluster):
    return {}
