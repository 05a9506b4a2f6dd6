"""The scene: import 1 has been read, and import 2 waits for the rest of its file."""

from tests.guards.callers import ADMIN, Rule

_READ, _PARTIAL, _START = {"id": 1}, {"id": 2}, {"offset": 0}
_CONF = "NodeName=new CPUs=1 RealMemory=1"

_ALIKE = {
    "GET /imports": Rule(ADMIN),
    "GET /imports/example": Rule(ADMIN),
    "GET /imports/{id}": Rule(ADMIN, _READ),
    "GET /imports/{id}/rejected": Rule(ADMIN, _READ),
}
REST = _ALIKE | {
    "POST /imports": Rule(ADMIN, body={"jobs": []}),
    "PUT /imports/{id}/file": Rule(ADMIN, _PARTIAL, query=_START),
    "POST /imports/slurm": Rule(ADMIN, body={"file": _CONF}),
}
PAGES = _ALIKE | {
    "POST /imports": Rule(ADMIN, upload=b"JobID|State\n"),
    "POST /imports/{id}/file": Rule(ADMIN, _PARTIAL, query=_START),
    "GET /imports/slurm": Rule(ADMIN),
    "POST /imports/slurm": Rule(ADMIN, body={"text": _CONF}),
}


def set_scene(cluster):
    """Returns what stands for each `<thing>` in a rule's path."""
    admin = cluster.as_user("admin")
    admin.call("POST", "/imports", content=b"JobID|State\n")
    admin.call("POST", "/imports", content=b"J", params={"size_bytes": 100})
    cluster.work()
    return {}
