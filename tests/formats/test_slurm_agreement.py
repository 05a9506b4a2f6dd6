"""Scripts that real Slurm has read, and what it made of them."""

import json
from pathlib import Path
from typing import Any

import pytest

from app.formats.arrays import parse_array
from app.formats.errors import FormatError
from app.formats.hostlist import expand
from app.formats.options import Options
from app.formats.patterns import expand_pattern
from app.formats.script import merge, read_arguments, read_script
from app.formats.units import parse_duration, parse_memory_mb

Case = dict[str, Any]
CASES: list[Case] = json.loads((Path(__file__).parent / "data/sbatch.json").read_text())["cases"]

# Slurm refuses these for their form; their meaning is plain. Each key is part of one script.
KINDER: dict[str, Options] = {
    "--time=1h\n": {"time_limit_s": 3600},
    "-t=10\n": {"time_limit_s": 600},
    "--mem=4GiB": {"memory_mb": 4096},
    "--mem=1.5G": {"memory_mb": 1536},
    "--mem=4 G": {"memory_mb": 4096},
    "--array=1, 2, 3": {"array": "1,2,3"},
    "two\\ words": {"name": "two words"},
    "--job-name = name": {"name": "name"},
    "--time= 10": {"time_limit_s": 600},
    "--time =10": {"time_limit_s": 600},
    "--workdir=/tmp": {"workdir": "/tmp"},
    "\r\n": {"time_limit_s": 600},
    "\ufeff": {"time_limit_s": 600},
    "\u2013per\u2013task": {"cpus_per_task": 2},
    "\u2013t": {"time_limit_s": 600},
    "\u2014t": {"time_limit_s": 600},
    "\u00a0": {"time_limit_s": 600},
    "1\u20135": {"array": "1-5"},
    "^#SBATCH -t 10": {"time_limit_s": 600},
    "^\n#!": {"time_limit_s": 600},
    "^ #!": {},
    "^#/bin/bash": {"time_limit_s": 600},
}
# These are well formed; whether they can run is not for a reader to say.
LEFT_TO_THE_SERVER: dict[str, Options] = {
    "-N 9": {"nodes": 9},
    "-w nosuch": {"node_list": "nosuch"},
    "-p nosuch": {"partition": "nosuch"},
    "-C nosuch": {"constraint": "nosuch"},
    "--array=1-1001": {"array": "1-1001"},
    "-t 120": {"partition": "short", "time_limit_s": 7200},
    "--gpus=1\n#SBATCH -N 2": {"gpus_per_job": 1, "nodes": 2},
    "--gpus-per-task=1": {"gpus_per_task": 1},
}


def cases(*, accepted: bool) -> list[Any]:
    return [
        pytest.param(case, id=f"{number}-{case['group']}")
        for number, case in enumerate(CASES)
        if case["without_hold"]["accepted"] == accepted
    ]


def requested(case: Case) -> Options:
    flags, _, _ = read_arguments(case["args"])
    script = read_script(case["script"], ignore_pbs="--ignore-pbs" in case["args"])
    return merge(script.options, flags)


@pytest.mark.parametrize("case", cases(accepted=True))
def test_time_and_memory_agree_with_slurm(case: Case) -> None:
    options, job, shown = requested(case), case["job"], case["scontrol"]
    partition_default = {"main": "UNLIMITED", "short": 15, "main,short": 60}[job["partition"]]
    assert (options.get("time_limit_s", 0) / 60 or partition_default) == job["time_limit_min"]
    assert options.get("time_min_s", 0) == parse_duration(shown.get("TimeMin", "0"))
    assert options.get("memory_mb") == job["mem_per_node_mb"]
    assert options.get("memory_per_cpu_mb", 1000) == (job["mem_per_cpu_mb"] or 1000)
    assert f"gres:gpu:{options.get('memory_per_gpu_mb')}" == shown.get(
        "MemPerTres", "gres:gpu:None"
    )
    assert options.get("tmp_mb", 0) == parse_memory_mb(shown["MinTmpDiskNode"])


@pytest.mark.parametrize("case", cases(accepted=True))
def test_tasks_nodes_and_gpus_agree_with_slurm(case: Case) -> None:
    options, job, shown = requested(case), case["job"], case["scontrol"]
    assert options.get("cpus_per_task", 1) == job["cpus_per_task"]
    assert options.get("tasks_per_node") == job["tasks_per_node"]
    assert f"gres:gpu:{options.get('cpus_per_gpu')}" == shown.get("CpusPerTres", "gres:gpu:None")
    fewest = int(str(job["nodes"]).partition("-")[0])
    assert options.get("tasks", fewest * options.get("tasks_per_node", 1)) == job["tasks"]
    if "nodes" in options:
        nodes = min(options["nodes"], job["tasks"])
        assert f"{nodes}-{options.get('max_nodes', nodes)}" == job["nodes"]
    for key, field in (
        ("gpus", "gres_per_node"),
        ("gpus_per_job", "gres_per_job"),
        ("gpus_per_task", "gres_per_task"),
    ):
        if job[field] is None:
            assert key not in options
            continue
        parts = job[field].split(":")[2:]
        count = int(parts.pop()) if parts and parts[-1].isdigit() else 1
        assert (options.get(key), options.get("gpu_type")) == (count, parts[0] if parts else None)


@pytest.mark.parametrize("case", cases(accepted=True))
def test_everything_else_agrees_with_slurm(case: Case) -> None:
    options, job, shown = requested(case), case["job"], case["scontrol"]
    assert options.get("name", "job.sh") == job["name"]
    assert options.get("partition", "main") == job["partition"]
    dependency = (job["dependency"] or "").replace("(unfulfilled)", "").replace("_*", "")
    assert options.get("dependency", "") == dependency
    array = parse_array(options["array"]) if "array" in options else None
    assert (array and list(array.indexes)) == job["array_tasks"]
    assert (array and array.throttle) == job["array_throttle"]
    for key, field in (("account", "Account"), ("comment", "Comment"), ("mail_type", "MailType")):
        assert options.get(key) == shown.get(field)
    for key, field in (("node_list", "ReqNodeList"), ("exclude_nodes", "ExcNodeList")):
        assert expand(str(options.get(key, ""))) == expand(shown.get(field, ""))
    assert options.get("mail_user") == shown.get("MailUser")
    assert options.get("exclusive", False) == (shown["OverSubscribe"] == "NO")
    assert options.get("requeue", True) == (shown["Requeue"] == "1")
    assert shown["EligibleTime"].startswith(options.get("begin", "Unknown"))


@pytest.mark.parametrize(
    ("directive", "job_id"), [("-o %x-%j.out", 303), ("out_%A_%a.log", 204), ("~/x.out", 1)]
)
def test_output_files_are_named_as_slurm_names_them(directive: str, job_id: int) -> None:
    [case] = [case for case in CASES if directive in case["script"]]
    name = expand_pattern(
        requested(case)["output"],
        job_id=job_id,
        array_id=job_id,
        array_index=None,
        name="job.sh",
        user="ada",
        node="n1",
    )
    assert f"$CWD/{name}" == case["scontrol"]["StdOut"]


@pytest.mark.parametrize("case", cases(accepted=False))
def test_what_slurm_refuses_is_refused_unless_its_meaning_is_plain(case: Case) -> None:
    script = "^" + case["script"]
    plain = [options for part, options in (KINDER | LEFT_TO_THE_SERVER).items() if part in script]
    if plain:
        assert requested(case) == plain[0]
    elif case["args"]:
        assert requested(case) == {"memory_per_cpu_mb": 1024}
    elif case["accepted"] and "-N 0" not in script:
        assert requested(case)  # it was only too large for that cluster
    else:
        with pytest.raises(FormatError) as refusal:
            requested(case)
        assert refusal.value.line is not None or not case["script"].strip()
