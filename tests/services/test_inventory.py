from app.inventory.models import node_periods
from tests.services.scenes import states
from tests.services.tables import contents, rows


def names(user, **filters):
    return [node["name"] for node in user.items("/nodes", **filters)]


def test_added_nodes_are_listed_in_natural_order_and_take_jobs(cluster, owner, admin):
    new = {"cpus": 2, "memory_mb": 1000, "mock": True, "bootable": ["Windows", "linux"]}
    made = admin.post("/nodes", names="c[9-10]", partitions=["cpu"], **new)["items"]
    assert [(node["name"], node["state"], node["os"]) for node in made] == [
        ("c9", "down", "windows"),
        ("c10", "down", "windows"),
    ]
    job = owner.submit(os="windows", nodes=2)
    cluster.settle()
    assert owner.job(job)["node_names"] == ["c9", "c10"]
    assert names(owner, limit=2) == ["c1", "c2", "c9", "c10", "g1", "g2", "here"]
    assert names(owner, partition="cpu", os="linux") == ["c1", "c2"]
    assert names(owner, name="C1", state="idle") == ["c1", "c10"]


def test_a_bad_change_names_its_field_and_stores_nothing(cluster, admin):
    size = {"cpus": 1, "memory_mb": 1}
    before = contents(cluster)
    for status, method, path, body, field in (
        (409, "POST", "/nodes", {"names": "c[2-3]", **size}, "names"),
        (422, "POST", "/nodes", {"names": "x,x", **size}, "names"),
        (422, "POST", "/nodes", {"names": "x", "partitions": ["cpu", "no"], **size}, "partitions"),
        (422, "POST", "/nodes", {"names": "x", "cpus": 1}, "memory_mb"),
        (422, "PATCH", "/nodes/c1", {"local": True}, None),
        (404, "PATCH", "/nodes/c3", {"cpus": 1}, None),
        (422, "POST", "/nodes/c1/drain", {"reason": " "}, "reason"),
        (409, "POST", "/partitions", {"name": "cpu"}, "name"),
        (422, "POST", "/partitions", {"name": "new", "nodes": "c[1-3]"}, "nodes"),
        (422, "PATCH", "/partitions/cpu", {"default_time_s": 10**6}, "default_time_s"),
    ):
        assert admin.refused(status, method, path, json=body).get("field") == field, body
    assert contents(cluster) == before


def test_a_drained_node_finishes_its_jobs_and_its_history_is_dated(cluster, owner, admin):
    first = owner.submit(time_limit_s=120)
    cluster.advance(60)
    drained = admin.post("/nodes/c1/drain", reason="A fan is failing")
    assert (drained["state"], drained["reason"]) == ("draining", "A fan is failing")
    problem = admin.refused(409, "POST", "/nodes/c1/retire", json={"reason": "Old"})
    assert problem["detail"] == "c1 is running 1 job. Drain it, and retire it once it is empty."
    pair, single = owner.submit(nodes=2), owner.submit()
    cluster.advance(60)
    assert states(owner, first, pair, single) == ["completed", "pending", "completed"]
    assert (owner.job(single)["node_names"], names(owner, state="drained")) == (["c2"], ["c1"])

    assert admin.post("/nodes/c1/resume")["reason"] is None
    cluster.advance(60)
    assert states(owner, pair) == ["completed"]
    admin.patch("/nodes/c1", cpus=6)
    history = [
        (row.since.minute, row.service, row.cpus, row.reason)
        for row in rows(cluster, node_periods)
        if row.node_id == 1 and row.online
    ]
    assert history == [
        (0, "active", 4, None),
        (1, "drained", 4, "A fan is failing"),
        (2, "active", 4, None),
        (3, "active", 6, None),
    ]


def test_a_retired_node_is_gone_until_it_is_resumed_into_its_old_partition(cluster, owner, admin):
    admin.post("/nodes/c2/retire", reason="Lent out")
    assert (names(owner, partition="cpu"), names(owner, state="retired")) == (["c1"], ["c2"])
    owner.refused(422, "POST", "/jobs", json={"script": "true", "partition": "cpu", "nodes": 2})
    admin.refused(409, "POST", "/nodes/c2/drain", json={"reason": "Again"})
    admin.post("/nodes", names="c3", cpus=4, memory_mb=1000, mock=True, partitions=["cpu"])
    assert owner.get("/partitions/cpu")["nodes"] == "c[1,3]"

    admin.post("/nodes/c2/resume")
    job = owner.submit(partition="cpu", node_list="c2")
    cluster.settle()
    assert states(owner, job) == ["completed"]


def test_a_node_that_shrinks_to_its_jobs_takes_no_more(cluster, owner, admin):
    asked = {"node_list": "c1", "time_limit_s": 60, "memory_mb": 1}
    owner.submit(cpus_per_task=3, **asked)
    cluster.settle()
    assert admin.patch("/nodes/c1", cpus=3)["state"] == "allocated"
    job = owner.submit(**asked)
    cluster.settle()
    assert (states(owner, job), owner.get("/partitions/cpu")["free_cpus"]) == (["pending"], 4)
    cluster.advance(60)
    assert states(owner, job) == ["running"]


def test_a_partition_shows_its_limits_and_its_load(cluster, owner, admin):
    admin.post("/nodes/g2/drain", reason="Repair")
    for _ in range(3):
        owner.submit(gpus=3, cpus_per_task=2.5, time_limit_s=60)
    cluster.advance(60)
    expected = {
        "nodes": "g[1-2]",
        "usable_node_count": 1,
        "mock": True,
        "max_gpus_per_node": 4,
        "cpus": 16,
        "allocated_cpus": 2.5,
        "free_cpus": 5.5,
        "gpus": {"a100": 8},
        "allocated_gpus": {"a100": 3},
        "free_gpus": {"a100": 1},
        "jobs_running": 1,
        "jobs_waiting": 1,
        "typical_wait_s": 30,
    }
    found = owner.get("/partitions/gpu")
    assert {key: found[key] for key in expected} == expected


def test_partitions_are_made_changed_and_removed(owner, admin):
    admin.post("/partitions", name="short", nodes=["c1", "g1"], default=True, max_time_s=60)
    listed = [(each["name"], each["default"]) for each in owner.items("/partitions", limit=3)]
    assert listed == [("short", True), ("cpu", False), ("gpu", False), ("local", False)]
    job = owner.submit(hold=True)
    assert (job["partition"], job["time_limit_s"]) == ("short", 60)
    assert admin.patch("/partitions/short", max_time_s=None)["nodes"] == "c1,g1"
    assert "still has 1 job" in admin.refused(409, "DELETE", "/partitions/short")["detail"]
    owner.post("/jobs/1/cancel")
    admin.call("DELETE", "/partitions/short")
    owner.refused(404, "GET", "/partitions/short")
    assert owner.job(job)["partition"] == "short"


def test_a_node_keeps_what_its_jobs_hold(cluster, admin, owner):
    for _ in range(2):
        owner.submit(gpus=1, cpus_per_task=2, memory_mb=1024, time_limit_s=60)
    cluster.settle()
    for change in ({"cpus": 3}, {"memory_mb": 2047}, {"gpus": 1}, {"mock": False}):
        assert "Drain it first" in admin.refused(409, "PATCH", "/nodes/g1", json=change)["detail"]
    assert admin.patch("/nodes/g1", cpus=4, memory_mb=2048, gpus=2)["state"] == "allocated"
