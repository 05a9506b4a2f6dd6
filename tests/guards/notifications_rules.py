"""The scene: `owner` has webhook 1, a test of it that failed, and a notification.

No worker runs here, so nothing is sent.
"""

from app.notifications import posting
from app.notifications.models import deliveries
from app.site import setup
from tests.guards.callers import ADMIN, OWNER, USERS, Rule

_OWNER_ALONE = frozenset({"owner"})
_FIRST = {"id": 1}
_HOOK = {"url": "https://hooks.invalid/hook"}

_ALIKE = {
    "GET /notifications": Rule(USERS),
    "POST /notifications/read": Rule(USERS),
    "GET /notifications/choices": Rule(USERS),
    "POST /notifications/test": Rule(_OWNER_ALONE, body={"webhook": 1}, hidden=True),
    "GET /notifications/deliveries": Rule(ADMIN, query={"everyone": True}),
    "POST /notifications/deliveries/{id}/retry": Rule(OWNER, _FIRST, hidden=True),
    "GET /settings/notifications": Rule(ADMIN),
}
REST = _ALIKE | {
    "PATCH /notifications/choices": Rule(USERS, body={"ways": {}}),
    "GET /notifications/deliveries/{id}": Rule(OWNER, _FIRST, hidden=True),
    "GET /webhooks": Rule(USERS),
    "POST /webhooks": Rule(ADMIN, body=_HOOK | {"site_wide": True}),
    "DELETE /webhooks/{id}": Rule(_OWNER_ALONE, _FIRST, hidden=True),
    "PUT /settings/notifications": Rule(ADMIN, body={}),
}
PAGES = _ALIKE | {
    "POST /notifications/{id}/open": Rule(_OWNER_ALONE, {"id": "<notification>"}, hidden=True),
    "POST /notifications/choices": Rule(USERS),
    "POST /notifications/address": Rule(USERS),
    "POST /notifications/webhooks": Rule(ADMIN, body=_HOOK | {"site_wide": "on"}),
    "POST /notifications/webhooks/{id}/remove": Rule(_OWNER_ALONE, _FIRST, hidden=True),
    "POST /settings/notifications": Rule(ADMIN),
}


def set_scene(cluster):
    """Returns what stands for each `<thing>` in a rule's path."""
    hosts = {"webhook_hosts": ["https://hooks.invalid"]}
    cluster.as_user("admin").call("PUT", "/settings/notifications", json=hosts)
    cluster.as_user("owner").post("/webhooks", **_HOOK)
    cluster.as_user("owner").post("/notifications/test", webhook=1)
    with cluster.database.write() as tx:
        tx.update_all(deliveries, {1: {"waiting": False, "error": "It answered 500."}})
        reader = setup.caller_named(tx, "owner").id
        (made,) = posting.store(tx, [posting.Message(reader, "test", "A", "", "/", {}, True)])
    return {"<notification>": made}
