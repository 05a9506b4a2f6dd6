"""A month in the life of a small site, which leaves a row in every table. All of it is made up."""

from app.billing import task as billing
from app.directory import health
from app.files import folders, orders
from app.inventory import slurm_link
from app.notifications import posting, sending
from app.notifications import task as notifications
from app.protocol import GpuReading, Reading
from app.retention import task as retention
from app.site import setup
from app.status import pulses
from tests.billing import books
from tests.files.couriers import upload
from tests.imports.logs import imported, row, sacct
from tests.services.test_slurm_cycles import StandIn, ran
from tests.support import cluster as support
from tests.support.real_nodes import RealNodes

PASSWORD = "made up for a fixture"
SITE = f"""{support.SITE}
[policy.prices]
cpu_hour = "0.05"
gpu_hour = "1.20"
lab_month = "100"

[[nodes]]
names = "dual"
cpus = 4
memory = "8G"
os = ["linux", "windows"]
reboot_time = "00:05:00"
mock = true

[[software]]
name = "solver"

[[storage_tiers]]
name = "vast"
price_per_tb_month = "5.00"

[sign_in.oidc]
issuer = "https://id.invalid"
client_id = "fairgate"

[notifications]
webhook_hosts = ["https://hooks.invalid"]

[files]
keep_days = 60

[retention]
output_days = 20
samples_days = 20
events_days = 20
"""

LASTING = """
    /me /tokens /users /users/owner /users/student/identities /join-requests /audit?limit=1000
    /accounts /accounts/lab/members /accounts/lab/budget /accounts/lab/grants
    /site /policy /policy/versions /reservations /announcements /software /templates/1
    /settings/sign-in /settings/notifications /settings/files /settings/retention
    /jobs?state=ended /jobs/1/events /jobs/1/attempts /jobs/1/use /jobs/1/usage /jobs/1/script
    /jobs/{kept}/output /jobs/{kept}/events /jobs/{kept}/attempts /jobs/{kept}/use
    /jobs/{running}/output /jobs/{held}/script
    /ledger?limit=1000 /usage?start=2026-01-01 /usage?start=2026-01-01&group_by=user
    /fairshare /fairshare/lab/history
    /storage/tiers /storage/allocations /storage/requests /storage/readings?tier=vast&path=/lab
    /invoices /invoices/1 /invoices/1/lines/1 /invoices/1/export?format=pdf /disputes
    /invoices/preview?account=lab&month=2026-04
    /reports/monthly/2026-03 /reports?month=2026-03&topic=utilisation
    /imports /imports/1/rejected /operations /trials/1 /proposals/1 /emergencies/1
""".split()  # noqa: SIM905
"""What an admin reads the same after an upgrade, and after a restore."""
LIVE = """
    /jobs /nodes /nodes/r1 /partitions /agents /switches /slurm
    /files/uploads /webhooks /notifications /notifications/choices /notifications/deliveries
""".split()  # noqa: SIM905
"""The same after an upgrade. A restore has every agent start over, and leaves files out."""


def play(cluster, patch):
    """Takes a cluster with `SITE`. Returns the secrets and ids that a reader of it needs."""
    patch.setattr(sending, "start", lambda runtime: [])  # so that deliveries stay on their way
    nodes = RealNodes(cluster)
    _people(cluster)
    _march(cluster, nodes)
    _books(cluster)
    _committee(cluster)
    _slurm(cluster, patch)
    jobs, running = _under_way(cluster, nodes, patch)
    return {
        "token": cluster.as_user("admin").token,
        "password": PASSWORD,
        "agent_token": nodes.first.headers["Authorization"].split()[1],
        "attempt_id": running.attempt_id,
        "jobs": jobs,
    }


def _people(cluster):
    admin, pi = cluster.as_user("admin"), cluster.as_user("pi")
    admin.call("PUT", "/users/owner/password", json={"password": PASSWORD})
    admin.patch("/users/owner", full_name='Owner ("made up", é, 研)', unix_name="owner")
    admin.call("PUT", "/users/student/identities/oidc", json={"subject": "1"})
    cluster.as_user("outsider").post("/join-requests", account="lab", note="May I join?")
    pi.call("PUT", "/accounts/lab/budget", json={"billing_units": 1e9})
    pi.call("PUT", "/accounts/lab/members/teammate", json={"cpus": 4})
    pi.call("PUT", "/accounts/lab/grants", json={"grants": [{"code": "A-1", "percent": "100"}]})
    pi.post("/templates", name="hello", script="true", level="lab", account="lab")
    admin.post("/webhooks", url="https://hooks.invalid/site", site_wide=True)
    admin.post("/webhooks", url="https://hooks.invalid/admin")
    admin.patch("/notifications/choices", ways={"job_failed": ["page", "webhook"]})
    admin.post("/announcements", text="An announcement.")
    window = {"maintenance": True, "starts_at": "2040-01-01", "duration_s": 3600}
    admin.post("/reservations", name="later", **window)


def _measured(nodes, **fields):
    running = nodes.start(gpus=1, script="#!/bin/bash\n./solve 'a b'\n", **fields)
    nodes.first.upload(running.attempt_id, 0, "Converged to 1 µm.\n".encode())
    for elapsed_s in (600, 1200):
        gpus = [GpuReading(0, 80, 2000)]
        running.report(after_s=600, reading=Reading(elapsed_s, elapsed_s / 2, 900, gpus))
    return running


def _march(cluster, nodes):
    _measured(nodes).report("exited", exit_code=0)
    cluster.as_user("owner").submit(array="1-3", time_limit_s=7200, name="sweep")
    cluster.as_user("outsider").submit(partition="gpu", gpus=2, time_limit_s=86400)
    cluster.advance(2 * 86400)
    cluster.score()
    who = {"user": "owner", "account": "lab"}
    imported(cluster, sacct(row("7_1", raw="8", **who), row("9", end="nonsense", **who)))


def _books(cluster):
    admin, pi = cluster.as_user("admin"), cluster.as_user("pi")
    books.allocate(cluster, 2, "2026-03-01")
    admin.call("POST", "/storage/imports", content="path,used (TB)\n/lab,1.5")
    admin.post("/ledger/corrections", account="lab", billing_units=-100, reason="A test run.")
    books.go_to(cluster, "2026-04-02T09:00")
    reference = books.issue(cluster, "2026-03")["lab"]["reference"]
    admin.send("GET", f"/invoices/{reference}/export?format=pdf").raise_for_status()
    pi.post(f"/invoices/{reference}/disputes", reason="We gave some back.", amount="1")
    admin.post("/disputes/1/decision", uphold=True, answer="Agreed.")
    billing.run(cluster.database)
    retention.run(cluster.runtime)


def _committee(cluster):
    member = cluster.as_user("committee")
    member.post("/trials", question="max_time", values=[2, 3])
    cluster.work()
    member.post("/proposals", trial=1)


def _slurm(cluster, patch):
    patch.setattr(slurm_link, "is_root", lambda: False)
    slurm, admin = StandIn(cluster, patch), cluster.as_user("admin")
    admin.patch("/slurm", discover=True, allow=["jobs"])
    slurm.records = [ran(int(cluster.clock.now.timestamp()) - 7200, 3600, User="owner")]
    slurm.catch_up()
    patch.setattr("app.slurm.waiting.WAIT_S", 0)
    cluster.as_user("owner").submit(partition="main")  # which stays an order: no worker runs
    admin.patch("/slurm", allow=[])


def _under_way(cluster, nodes, patch):
    admin, owner, pi = map(cluster.as_user, ("admin", "owner", "pi"))
    kept = _measured(nodes)
    kept.report("exited", exit_code=3)
    running = _measured(nodes, node_list="r1")
    nodes.start(nodes=2).start_step().raise_for_status()
    held = admin.submit(hold=True, inputs=[upload(admin, "mesh.txt", b"1 2 3\n")])
    admin.patch(f"/jobs/{held['id']}", name="renamed")
    owner.submit(dependency=f"afterok:{held['id']}")

    whole = {"partition": "gpu", "nodes": 2, "gpus": 4, "time_limit_s": 3600}
    cluster.as_user("outsider").submit(**whole)
    cluster.settle()
    cluster.as_user("outsider").submit(**whole)
    owner.submit(**whole)
    asked = {"account": "lab", "reason": "A deadline.", "gpus": 8, "cpus": 16, "run_s": 3600}
    pi.post("/emergencies", **asked, ends_at="now+1days")
    cluster.as_user("committee").post("/emergencies/1/approve", kind="boost")
    admin.post("/nodes/dual/switch", os="windows")
    cluster.listen(10)
    cluster.score()

    pi.post("/storage/requests", account="lab", tier="vast", size_bytes=3 * books.TB)
    patch.setattr(posting, "ALLOWANCE", 1)  # so that some wait in a digest
    notifications.run(cluster.runtime)
    admin.post("/notifications/test", webhook=2)
    cluster.http.post("/api/v1/sign-in", json={"name": "owner", "password": "a wrong guess"})
    with cluster.database.write() as tx:  # what only a worker, or a request that waits, writes
        health.record(tx, "oidc", None)
        pulses.record(tx, pulses.BEAT)
        caller = setup.caller_named(tx, "owner")
        orders.place(tx, "key", folders.Place(1, caller.id, caller, ""), "list", "")
    owner.submit(name="unseen")  # by the scheduler
    ids = {"kept": kept.job["id"], "running": running.job["id"], "held": held["id"]}
    return ids, running
