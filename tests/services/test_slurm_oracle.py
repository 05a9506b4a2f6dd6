"""The scripts that real Slurm has read, through the whole server."""

import json
from pathlib import Path

import pytest

from app.formats.arrays import parse_array
from app.formats.script import read_arguments

CASES = json.loads((Path(__file__).parents[1] / "formats/data/sbatch.json").read_text())["cases"]
ACCEPTED = [case for case in CASES if case["without_hold"]["accepted"]]

SITE = """
[[nodes]]
names = "n[1-4]"
cpus = 32
memory = "256000M"
gpus = 4
gpu_type = "a100"
mock = true

[[partitions]]
name = "main"
nodes = "n[1-4]"
default = true
default_memory_per_cpu = "1000M"

[[partitions]]
name = "short"
nodes = "n[1-4]"
max_time = "01:00:00"
default_time = "00:15:00"
default_memory_per_cpu = "1000M"

[[accounts]]
name = "lab"
members = ["owner"]
"""

# Slurm's controller refuses these. We fold the case of a GPU type, allow larger arrays, read a
# pasted dash, and warn that temporary space is not checked.
KINDER = ("gpu:A100:1", "--array=1-1001", "--array=1\u20135", "--tmp=10G")


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(SITE)


def request_of(case):
    fields, _, _ = read_arguments(case["args"])
    return {"script": case["script"], "ignore_pbs": "--ignore-pbs" in case["args"], **fields}


def gres(text):
    """(count, type), from `gres:gpu:a100:2` and its shorter forms."""
    if text is None:
        return 0, None
    parts = text.split(":")[2:]
    count = int(parts.pop()) if parts and parts[-1].isdigit() else 1
    return count, parts[0] if parts else None


def test_a_preview_agrees_with_slurm_on_what_was_requested(owner):
    for case in ACCEPTED:
        ours, theirs = owner.post("/jobs/preview", **request_of(case))["job"], case["job"]
        minutes = theirs["time_limit_min"]
        dependency = (theirs["dependency"] or "").replace("(unfulfilled)", "").replace("_*", "")
        each, each_type = gres(theirs["gres_per_node"])
        total, total_type = gres(theirs["gres_per_job"])
        expected = {
            **{key: theirs[key] for key in ("name", "partition", "array_throttle")},
            **{key: theirs[key] for key in ("tasks", "cpus_per_task", "tasks_per_node")},
            "account": "lab",
            "time_limit_s": None if minutes == "UNLIMITED" else minutes * 60,
            "memory_per_cpu_mb": theirs["mem_per_cpu_mb"],
            "gpus_per_job": total or None,
            "gpu_type": each_type or total_type,
            "dependency": dependency or None,
        }
        if per_gpu_mb := gres(case["scontrol"].get("MemPerTres"))[0]:  # Slurm shows its default too
            expected |= {"memory_per_gpu_mb": per_gpu_mb, "memory_per_cpu_mb": None}
        if theirs["mem_per_node_mb"] is not None:
            expected["memory_mb"] = theirs["mem_per_node_mb"]
        if each or not total:
            expected["gpus"] = each
        if isinstance(theirs["nodes"], str):  # a range was asked for; a number is Slurm's estimate
            low, high = map(int, theirs["nodes"].split("-"))
            expected |= {"min_nodes": low, "max_nodes": high, "nodes": low if low == high else None}
        assert {key: ours[key] for key in expected} == expected, case["script"]
        indexes = ours["array"] and list(parse_array(ours["array"]).indexes)
        assert indexes == theirs["array_tasks"], case["script"]


def test_what_slurms_controller_refuses_is_refused(owner):
    refused = [case for case in CASES if "submission failed" in case["without_hold"]["stderr"]]
    assert len(refused) > 15
    for case in refused:
        response = owner.send("POST", "/jobs/preview", json=request_of(case))
        if any(part in case["script"] for part in KINDER):
            assert response.status_code == 200, case["script"]
        else:
            assert response.status_code == 422, case["script"]
            assert response.json()["detail"].startswith("Line "), case["script"]


def test_every_accepted_shape_starts_with_what_it_asked_for(cluster, owner):
    sizing = ("memory", "shape", "gpu")
    for case in [case for case in ACCEPTED if case["group"] in sizing or "ppn=" in case["script"]]:
        theirs, shown = case["job"], case["scontrol"]
        job = owner.submit(**request_of(case) | {"time_limit_s": 0})
        cluster.schedule()
        (attempt,) = owner.items(f"/jobs/{job['id']}/attempts")
        held = attempt["allocations"]
        cluster.settle()

        def total(key, held=held):
            return sum(each[key] for each in held)

        gpus = [len(each["gpu_indexes"]) for each in held]
        each, in_all = gres(theirs["gres_per_node"])[0], gres(theirs["gres_per_job"])[0]
        assert job["min_nodes"] <= len(held) <= job["max_nodes"], case["script"]
        if shown["OverSubscribe"] == "NO":
            assert (total("cpus"), total("memory_mb"), gpus) == (32, 256000, [4])
            continue
        assert total("tasks") == max(theirs["tasks"], len(held)), case["script"]
        assert sum(gpus) == (in_all or each * len(held)), case["script"]
        assert not each or set(gpus) == {each}, case["script"]
        cpus = gres(shown.get("CpusPerTres"))[0] * sum(gpus)
        cpus = cpus or total("tasks") * theirs["cpus_per_task"]
        assert total("cpus") == cpus, case["script"]
        memory_mb = gres(shown.get("MemPerTres"))[0] * sum(gpus)
        if theirs["mem_per_node_mb"] is not None:
            memory_mb = (theirs["mem_per_node_mb"] or 256000) * len(held)
        assert total("memory_mb") == (memory_mb or cpus * theirs["mem_per_cpu_mb"]), case["script"]
    assert {job["state"] for job in owner.items("/jobs")} == {"completed"}
