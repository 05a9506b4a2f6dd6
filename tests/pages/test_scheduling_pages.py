import html
import re

from sqlalchemy import update

from app.jobs.models import submissions
from app.protocol import AttemptFact
from tests.pages.visitors import error_at, value_of, words

POLICY = """\
[policy]
max_extension_s = "1h"

[policy.qos.urgent]
priority = 1.0
preempts = ["spare"]

[policy.qos.spare]
preemptible = true

[[policy.limits]]
each = "user"
gpus = 6

[policy.licenses.matlab]
count = 2
"""


def filled(response):
    """What a browser would post of a form that nobody has touched."""
    found = re.findall(r'name="(\w+)"[^>]* value="([^"]*)"', response.text)
    fields = {name: html.unescape(value) for name, value in found}
    return fields | {name.removeprefix("was_"): value for name, value in fields.items()}


def test_a_waiting_job_explains_itself_and_its_owner_takes_the_advice(cluster, owner, visitor):
    owner.submit(cpus_per_task=4, time_limit_s=7200)
    owner.submit(nodes=2, cpus_per_task=4, time_limit_s=600)
    owner.submit(time_limit_s=36_000)
    cluster.settle()
    user = visitor("owner")
    page = user.get("/jobs/3")
    assert 'would delay job <a href="/jobs/2">2</a>, which' in page.text
    for said in ("Estimated start in 2 h 10 min", "Reserved:", "Place in line 2", "Fairshare"):
        assert said in words(page)
    assert "starts in 2 h 10 min" in user.read("/jobs")
    theirs = visitor("teammate").read("/jobs/3")
    assert "or less and it starts now" in theirs
    assert not re.search("Apply|Change job", theirs)

    preview = words(user.post("/jobs/new", script="true", time="10h", preview="1"))
    assert "It would wait its turn in cpu, and should start in 2 h 10 min." in preview
    assert "gpu simulated now" in preview

    advice = value_of(page, "change")
    assert user.post("/jobs/3/advice", change="{").status_code == 422
    assert user.post("/jobs/3/advice", change=advice).headers["location"] == "/jobs/3"
    cluster.settle()
    assert owner.job(3)["state"] == "running"
    assert "already started" in words(user.post("/jobs/3/advice", change=advice))
    cluster.advance(7200)
    assert "It started on time." in user.read("/jobs/2")


def test_the_form_changes_only_what_was_edited(cluster, owner, visitor):
    owner.submit(begin="now+1hour", memory_per_cpu_mb=512, time_limit_s=600)
    user = visitor("owner")
    form = filled(user.get("/jobs/1/change"))
    assert "Nothing was edited" in words(user.post("/jobs/1/change", **form))
    for name, typed, error in (
        ("time", "<soon>", "not a length of time"),
        ("time", "9-0", "1 d"),
        ("dependency", "afterok:99", "99"),
    ):
        refused = user.post("/jobs/1/change", **form | {name: typed})
        assert error in error_at(refused, name)
        assert value_of(refused, name) == typed
    user.post("/jobs/1/change", **form | {"begin": "", "cpus": "2"})
    cluster.settle()
    job = owner.job(1)
    assert (job["state"], job["cpus"], job["memory_mb"]) == ("running", 2, 1024)

    form = filled(user.get("/jobs/1/change")) | {"time": "1h"}
    assert "Only an admin" in error_at(user.post("/jobs/1/change", **form), "time")
    admin = visitor("admin")
    admin.post("/jobs/1/change", **form | {"csrf_token": admin.csrf_token})
    assert owner.job(1)["time_limit_s"] == 3600


def test_an_array_is_one_row_and_its_page_retries_what_failed(cluster, owner, visitor):
    owner.submit(array="1-5%3", time_limit_s=600)
    cluster.settle()
    cluster.mock.report(*(AttemptFact(n, 1.0, "exited", exit_code=1) for n in (1, 2)))
    with cluster.database.write() as tx:
        tx.run(update(submissions).values(synthetic=True))
    user = visitor("owner")
    assert "synthetic Array: 1 running, 2 pending, 2 failed" in user.read("/jobs")
    assert "This job is synthetic." in user.read("/jobs/1_1")
    said = user.read("/jobs", array_id=1)
    assert "has 5 tasks: 1 running, 2 waiting and 2 failed." in said
    assert "Retry the 2 failed tasks" in said
    assert user.post("/jobs/1/retry").headers["location"] == "/jobs?array_id=1"
    user.post("/jobs/1/change", **filled(user.get("/jobs/1/change")) | {"array_throttle": ""})
    cluster.settle()
    assert owner.job(1)["array_states"] == {"running": 5}


def test_an_admin_edits_the_policy_and_everyone_reads_it(cluster, owner, visitor):
    admin, user = visitor("admin"), visitor("owner")
    assert "QOS" not in user.read("/jobs/new")
    for sound, broken, error in (
        ("gpus = 6", "gpus = -6", "Line 13: "),
        ('each = "user"', 'account = "labs"', "Line 12: policy limits #1 account: there is no"),
        ('["spare"]', '["spar"]', "Line 6: policy: qos.urgent.preempts names QOS spar"),
        ("count = 2", "count = </textarea>", "Line 16: "),
    ):
        text = POLICY.replace(sound, broken)
        refused = admin.post("/policy/edit", policy=text, version="1")
        assert error_at(refused, "policy").startswith(error)
        assert text in html.unescape(refused.text.partition("</textarea>")[0])
    assert owner.get("/policy")["version"] == 1
    assert admin.post("/policy/edit", policy=POLICY, version="1").status_code == 303
    assert "while you were editing" in words(admin.post("/policy/edit", policy=POLICY, version="1"))
    shown = re.search("<textarea[^>]*>([^<]*)", admin.get("/policy/edit").text)[1]
    admin.post("/policy/edit", policy=html.unescape(shown), version="2")
    assert owner.get("/policy")["version"] == 2

    script = "#SBATCH -N 2 -c 4 -t 60 -L matlab\ntrue"
    user.post("/jobs/new", script=script, qos="spare")
    cluster.advance(60)
    said = user.read("/policy")
    for fact in (
        "Jobs are ordered by their lab’s fair share, their QOS and how long",  # noqa: RUF001
        "Preempts spare.",
        "For each user 6 GPUs",
        "matlab Any OS 1 of 2",
        "max_extension_s = 3600",
    ):
        assert fact in said
    owner.submit(qos="urgent", time_limit_s=600)
    cluster.advance(130)
    assert re.search("preempted after .* QOS spare Licences matlab", user.read("/jobs/1"))
    for preset, order in (("fcfs", "holds up all others"), ("launchpad", "8 CPU slots")):
        version = owner.get("/policy")["version"]
        admin.post("/policy/edit", policy=f'preset = "{preset}"', version=version)
        assert order in user.read("/policy")


def test_maintenance_is_planned_announced_and_ended(visitor):
    admin, user = visitor("admin"), visitor("owner")
    window = {"kind": "maintenance", "name": "disks", "starts_at": "16:00", "ends_at": "18:00"}
    assert "no node c9" in error_at(admin.post("/reservations", nodes="c9", **window), "nodes")
    assert "Added disks." in words(admin.post("/reservations", partition="cpu", **window))
    assert "Maintenance is coming on c[1-2], from 16:00:00 until 18:00:00." in user.read("/")
    assert "Maintenance is coming" in user.read("/nodes/c1")
    assert "Maintenance" not in user.read("/nodes/g1")
    admin.post("/reservations/disks/end")
    assert "No maintenance is planned." in user.read("/reservations")


def test_an_account_is_suspended_and_given_an_expiry(admin, visitor):
    page = visitor("admin")
    assert error_at(page.post("/people/standing", account="lab", expires_at="x"), "expires_at")
    page.post("/people/standing", account="lab", suspended="1", expires_at="2030-01-31")
    assert admin.get("/accounts/lab")["expires_at"] == "2030-01-31T05:00:00Z"
    opened = page.get("/people", account="lab")
    assert value_of(opened, "expires_at") == "2030-01-31"
    assert "Suspended Through an account above" in words(opened)
    page.post("/people/standing", account="lab")
    assert not re.search("Suspended|Expires", page.read("/people"))


def test_a_site_file_round_trips_the_schedulers_keys_and_names_their_lines(admin, visitor):
    text = f"""{POLICY}
[[policy.limits]]
partition = "quick"
queued_jobs = 10

[policy.partitions.quick]
preemptible = true
deny_accounts = ["new"]

[policy.qos.closed]
allow_accounts = []

[policy.qos.plain]

[[partitions]]
name = "quick"
nodes = "c2"
dedicated = true

[[accounts]]
name = "new"
suspended = true
expires_at = 2030-01-31
"""
    lines = text.split("\n")
    for sound, broken in (
        ('partition = "quick"', 'partition = "slow"'),
        ('partition = "quick"', 'qos = "slow"'),
        ("queued_jobs = 10", "queued = 10"),
        ('deny_accounts = ["new"]', 'deny_accounts = ["old"]'),
        ("dedicated = true", 'dedicated = "very"'),
        ("expires_at = 2030-01-31", "expires_at = 2030"),
    ):
        refusal = admin.refused(
            422, "POST", "/site/apply", json={"file": text.replace(sound, broken)}
        )
        assert refusal["detail"].startswith(f"Line {lines.index(sound) + 1}: "), refusal
    admin.post("/site/apply", file=text)
    assert "quick simulated dedicated preemptible" in visitor("owner").read("/partitions")
    same = ('"2030-01-31"', "2030-01-31T00:00:00", "2030-01-31T05:00:00Z")
    for file in (admin.get("/site/export"), *(text.replace("2030-01-31", each) for each in same)):
        assert admin.post("/site/apply", file=file)["differences"] == []
