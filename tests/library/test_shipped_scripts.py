"""The shipped scripts, run by real shells with the variables that their templates give them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from app.formats.arrays import parse_array
from tests.parallel.two_nodes import loopback_only
from tests.support.programs import need
from tests.windows.wine import Wine, windows_path

HOSTILE = "$(touch made); `touch made` 'a' * &"
SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"


@pytest.fixture
def run(owner, tmp_path):
    def run(template, variables=None, **values):
        asked = owner.post(f"/templates/{template}/fill", values=values)
        (tmp_path / "job.sh").write_text(asked["script"])
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        environment |= asked["environment"] | (variables or {})
        done = subprocess.run(
            ["bash", "job.sh"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert not (tmp_path / "made").exists()
        return done

    (tmp_path / "my show.py").write_text(f"#!{sys.executable} -S\n{SHOW}")
    (tmp_path / "my show.py").chmod(0o755)
    return run


def shown(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_python_gets_its_arguments_as_words(run):
    done = run("python-gpu", script="my show.py", arguments=HOSTILE, environment=sys.prefix)
    assert shown(done) == HOSTILE.split()


def test_each_task_of_a_sweep_gets_its_own_line_or_number(run, tmp_path):
    (tmp_path / "a=b.txt").write_bytes(f"1 2\r\n{HOSTILE}".encode())

    def task(number, **values):
        variables = {"SLURM_ARRAY_TASK_ID": str(number)}
        return run("array-sweep", variables, program="./my show.py", **values)

    assert shown(task(7, arguments="--seed")) == ["--seed", "7"]
    assert shown(task(1, parameters="a=b.txt")) == ["1", "2"]
    assert shown(task(2, parameters="a=b.txt")) == HOSTILE.split()
    missing = task(3, parameters="a=b.txt")
    assert (missing.returncode, missing.stderr) == (1, "Line 3 of a=b.txt is blank or missing.\n")


def test_a_stand_in_for_apptainer_gets_the_image_and_the_program(run, tmp_path):
    (tmp_path / "apptainer").symlink_to("my show.py")
    done = run("container", image="a b.sif", program="id", arguments=HOSTILE, gpus=1)
    assert shown(done) == ["exec", "--nv", "a b.sif", "id", *HOSTILE.split()]


@pytest.mark.long
@pytest.mark.parametrize("backend", ["sqlite"])
def test_open_mpi_starts_every_rank(run, tmp_path):
    source = Path(__file__).parents[1] / "parallel/ranks.c"
    subprocess.run([need("mpicc"), source, "-o", tmp_path / "ranks"], check=True)
    variables = {"SLURM_NTASKS": "2", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
    variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with loopback_only():
        done = run("mpi", variables, program="./ranks")
    assert sorted(line[:11] for line in done.stdout.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]
    assert run("mpi", variables, program="id", arguments=": touch made").returncode == 1


@pytest.mark.long
@pytest.mark.parametrize("backend", ["sqlite"])
def test_cmd_renders_every_frame_exactly_once(owner, tmp_path):
    """Under Wine, with a batch file in Blender's place."""
    renderer = tmp_path / "Blender (x86)" / "blender.bat"
    renderer.parent.mkdir()
    renderer.write_bytes(b"@echo given %*\r\n")
    scene = r"\\fs\a b\) else (echo oops.blend"
    tasks, cases = [], [("008-30", 10), ("5", 10), ("0-3", 2)]
    for frames, chunk in cases:
        values = {"scene": scene, "frames": frames, "chunk": chunk}
        values["renderer"] = windows_path(renderer)
        asked = owner.post("/templates/windows-render/fill", values=values)
        for index in parse_array(asked["array"]).indexes:
            tasks.append(asked["environment"] | {"SLURM_ARRAY_TASK_ID": str(index)})
    (tmp_path / "job.bat").write_bytes(asked["script"].replace("\n", "\r\n").encode())
    driver = (
        "import json, os, subprocess, sys\n"
        "for task in json.load(sys.stdin):\n"
        "    subprocess.run(['cmd', '/d', '/c', sys.argv[1]], env=os.environ | task, check=True)"
    )
    wine = Wine(tmp_path)
    try:
        job = windows_path(tmp_path / "job.bat")
        status, output = wine.run("-c", driver, job, typed=json.dumps(tasks))
    finally:
        wine.power_off()
    assert status == 0, output
    calls = [line.split() for line in output.splitlines() if line.startswith(f'given -b "{scene}"')]
    rendered = [frame for call in calls for frame in range(int(call[-4]), int(call[-2]) + 1)]
    assert rendered == [*range(8, 31), 5, *range(4)], output
