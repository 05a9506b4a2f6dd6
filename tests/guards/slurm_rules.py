"""The scene: a Slurm is attached and away, and the lab's shares differ there."""

from app.inventory import slurm_link
from tests.guards.callers import ADMIN, USERS, Rule

_KEY = "<the key of a change>"
REST = {
    "GET /slurm": Rule(USERS),
    "PATCH /slurm": Rule(ADMIN, body={"allow": []}),
    "GET /slurm/fairshare": Rule(USERS),
    "GET /slurm/difference": Rule(ADMIN | {"committee"}),
    "POST /slurm/apply": Rule(ADMIN, body={"keys": [_KEY]}),
}
PAGES = {
    "GET /slurm": Rule(USERS),
    "POST /slurm": Rule(ADMIN),
    "POST /slurm/apply": Rule(ADMIN, body={"keys": _KEY}),
}


def set_scene(cluster):
    admin = cluster.as_user("admin")
    admin.patch("/slurm", allow=["policy"], discover=True)
    config = {"clustername": "away", "accountingstoragetype": "accounting_storage/slurmdbd"}
    terms = {"accounts": {"lab": {"shares": 77}}, "policy": {}, "top_qos_priority": 0}
    with cluster.database.write() as tx:
        slurm_link.note(tx, problem=slurm_link.SILENT)
        for name, body in ("config", config), ("terms", terms), ("reservations", {}):
            slurm_link.record_fact(tx, name, body)
    key = admin.get("/slurm/difference")["changes"][0]["key"]
    REST["POST /slurm/apply"].body["keys"], PAGES["POST /slurm/apply"].body["keys"] = [key], key
    return {}
