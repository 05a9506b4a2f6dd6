"""The scene: announcement 1 is still to come."""

from tests.guards.callers import ADMIN, USERS, Rule

_NODE = {"name": "c1"}
_NEW_NODE = {"names": "new", "cpus": 1, "memory": "1G"}
_SITE = {"name": "Renamed", "timezone": "UTC", "currency": "USD"}
_ALIKE = {
    "GET /map": Rule(USERS),
    "GET /status": Rule(USERS),
    "GET /setup": Rule(ADMIN),
    "GET /nodes/{name}/history": Rule(USERS, _NODE),
    "GET /nodes/{name}/jobs": Rule(USERS, _NODE),
}
REST = _ALIKE | {
    "PATCH /site": Rule(ADMIN, body=_SITE),
    "GET /announcements": Rule(USERS),
    "POST /announcements": Rule(ADMIN, body={"text": "Hello"}),
    "DELETE /announcements/{id}": Rule(ADMIN, {"id": 1}),
}
_FORMS = {
    "/settings/site": Rule(ADMIN, body=_SITE),
    "/settings/nodes/new": Rule(ADMIN, body=_NEW_NODE),
    "/settings/nodes/edit": Rule(
        ADMIN, query={"names": "g1"}, body={"cpus": 9, "memory": "64G", "mock": "true"}
    ),
    "/settings/partitions/new": Rule(ADMIN, body={"name": "new"}),
    "/settings/partitions/edit": Rule(ADMIN, query={"name": "gpu"}, body={"nodes": "g1"}),
    "/settings/accounts/new": Rule(ADMIN, body={"name": "new"}),
    "/settings/accounts/edit": Rule(ADMIN, query={"name": "other"}, body={"shares": 2}),
    "/settings/file": Rule(ADMIN, body={"text": "[site]"}),
    "/settings/announcements": Rule(ADMIN, body={"text": "Hello"}),
}
_LISTS = ("", "/nodes", "/partitions", "/accounts", "/policy", "/site.toml")
PAGES = (
    _ALIKE
    | {f"{method} {path}": rule for path, rule in _FORMS.items() for method in ("GET", "POST")}
    | {f"GET /settings{path}": Rule(ADMIN) for path in _LISTS}
    | {
        "GET /audit": Rule(ADMIN),
        "GET /audit.csv": Rule(ADMIN),
        "GET /setup/reminder": Rule(ADMIN),
        "POST /setup": Rule(ADMIN, body={"step": "node", **_NEW_NODE}),
        "POST /setup/job": Rule(ADMIN),
        "POST /settings/announcements/{id}/end": Rule(ADMIN, {"id": 1}),
        "GET /settings/policy/{slug}": Rule(ADMIN, {"slug": "qos"}),
        "POST /settings/policy/{slug}": Rule(ADMIN, {"slug": "qos"}, {"name": "new"}),
    }
)


def set_scene(cluster):
    cluster.as_user("admin").post("/announcements", text="Later", shown_from="2040-01-01")
    return {}
