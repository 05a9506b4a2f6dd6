"""The scene: the owner has uploads, and a staged job. An agent answers whatever it is asked."""

from contextlib import ExitStack
from unittest.mock import patch

from sqlalchemy import select

from app import protocol
from app.files import folders, orders
from app.jobs.models import attempts
from app.protocol import Entry, FileAnswer
from app.site import setup
from app.web import file_relay
from tests.guards.callers import ADMIN, AGENTS, OWNER, USERS, Rule

_HIS = frozenset({"owner"})
_FILE, _UPLOAD = {"path": "a.png"}, {"id": "<upload>"}
_JOB = dict.fromkeys(("id", "reference"), "<job on shared storage>")
_ENDED = {"id": 3, "reference": 3}
_NEW_UPLOAD = {"name": "a", "size_bytes": 1}
_ORDER, _STAGED, _START = {"key": "k"}, {"attempt_id": "<staged attempt>"}, {"offset": 0}

REST = {
    "GET /files": Rule(USERS),
    "GET /files/folders": Rule(USERS),
    "POST /files/folders": Rule(USERS, body={"path": "new"}),
    "GET /files/content": Rule(USERS, query=_FILE),
    "PUT /files/content": Rule(USERS, query=_FILE),
    "GET /files/zip": Rule(USERS, query={"path": "~"}),
    "GET /files/uploads": Rule(USERS),
    "POST /files/uploads": Rule(USERS, body=_NEW_UPLOAD),
    "GET /files/uploads/{id}": Rule(_HIS, _UPLOAD, hidden=True),
    "PUT /files/uploads/{id}": Rule(_HIS, _UPLOAD, hidden=True),
    "DELETE /files/uploads/{id}": Rule(_HIS, _UPLOAD, hidden=True),
    "GET /jobs/{id}/results": Rule(OWNER, _JOB),
    "GET /jobs/{id}/results/content": Rule(OWNER, _JOB, query=_FILE),
    "GET /jobs/{id}/results/zip": Rule(OWNER, _JOB),
    "DELETE /jobs/{id}/results": Rule(OWNER, _ENDED),
    "GET /settings/files": Rule(ADMIN),
    "PUT /settings/files": Rule(ADMIN, body={}),
}
PAGES = {
    "GET /settings/files": Rule(ADMIN),
    "POST /settings/files": Rule(ADMIN),
    "GET /files": Rule(USERS),
    "GET /files/{how}": Rule(USERS, {"how": "view"}, query=_FILE),
    "POST /files/content": Rule(USERS, body={"path": "~"}, upload=b"x"),
    "POST /files/folders": Rule(USERS, body={"path": "~", "name": "new"}),
    "POST /files/uploads": Rule(USERS, body=_NEW_UPLOAD),
    "POST /files/uploads/{id}": Rule(_HIS, _UPLOAD, hidden=True),
    "POST /files/uploads/{id}/delete": Rule(_HIS, _UPLOAD, hidden=True),
    "GET /jobs/{reference}/results": Rule(OWNER, _JOB),
    "GET /jobs/{reference}/results/{how}": Rule(OWNER, _JOB | {"how": "zip"}),
    "POST /jobs/{reference}/results/delete": Rule(OWNER, _ENDED),
}
BY_AGENTS = {
    f"POST {protocol.FILE_WATCH_PATH}": Rule(AGENTS, body={"wait_s": 0}),
    f"GET {protocol.FILE_ORDER_PATH}": Rule(AGENTS, _ORDER),
    f"POST {protocol.FILE_ORDER_PATH}": Rule(AGENTS, _ORDER, {}),
    f"PUT {protocol.FILE_ORDER_PATH}": Rule(AGENTS, {"key": "gone"}, query=_START),
    f"GET {protocol.STAGE_PATH}": Rule(AGENTS, _STAGED),
    f"POST {protocol.STAGE_PATH}": Rule(AGENTS, _STAGED, {}),
    f"PUT {protocol.STAGE_PATH}": Rule(AGENTS, _STAGED, query=_START),
}


def set_scene(cluster):
    """Returns what stands for each `<thing>` in a rule's path."""
    owner = cluster.as_user("owner")
    (shared,) = [job for job in owner.items("/jobs") if job["partition"] == "real"]
    staged = owner.submit(stage=True, time_limit_s=3600)
    cluster.schedule()
    with cluster.database.write() as tx:
        attempt = tx.run(select(attempts).where(attempts.c.job_id == staged["id"])).one()
        caller = setup.caller_named(tx, "owner")
        orders.place(tx, "k", folders.Place(attempt.agent_id, caller.id, caller, ""), "write", "a")
    cluster.runtime.blobs.put(orders.piece_key("k", 0), b"x")
    path = protocol.STAGE_PATH.format(attempt_id=attempt.id)
    cluster.http.post(path, json={}, headers=cluster.mock.headers).raise_for_status()

    async def answer(context, *_, **__):
        return file_relay.Relay(context, "none", FileAnswer([Entry("a.png", 0, 0)]))

    # No real agent could see an order here, since the calls that are let through never commit.
    closing = ExitStack()
    closing.callback(cluster.close)
    closing.enter_context(patch.object(file_relay, "begin", answer))
    closing.enter_context(patch.object(folders, "agent_for", return_value=0))
    cluster.close = closing.close
    return {
        "<upload>": owner.post("/files/uploads", **_NEW_UPLOAD)["id"],
        "<job on shared storage>": shared["id"],
        "<staged attempt>": attempt.id,
    }
