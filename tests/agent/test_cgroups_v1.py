"""What version 1 does otherwise than version 2, in the kernel's own cgroups."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.unix_users import needs_root
from workers.agent.linux import cgroups
from workers.agent.supervised.records import Fence

pytestmark = needs_root


@pytest.fixture
def parent(request):
    own = dict(cgroups._own_folders(Path("/proc/self")))
    above = own.get(request.param) or pytest.skip("needs cgroup v1")
    (folder := above / f"fairgate-test-{os.getpid()}").mkdir()
    yield folder
    cgroups.Cgroup(Fence(cgroups=[str(folder)])).remove()
    assert not folder.exists()


@pytest.mark.parametrize("parent", ["memory"], indirect=True)
def test_a_job_is_held_and_seen_below_its_own_cgroup_though_the_killer_is_off_above(parent):
    (parent / "memory.oom_control").write_text("1")
    cgroup = cgroups.Cgroup(Fence(cgroups=[str(parent / "job")]))
    cgroup.create(SimpleNamespace(memory_mb=30, millicpus=1000, gpu_indexes=[]))
    assert "oom_kill_disable 0" in (parent / "job/memory.oom_control").read_text()
    (below := parent / "job/below").mkdir()
    command = ["sh", "-c", f"echo 0 >{below}/tasks; exec tail -n 1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as job:
        try:
            job.stdin.write(bytes(12 << 20))
            assert (cgroup.pids(), cgroup.memory_bytes() > 8 << 20) == ({job.pid}, True)
            assert not cgroup.has_run_out_of_memory()
            job.stdin.write(bytes(40 << 20))
            job.wait(30)
        finally:
            job.kill()
    assert cgroup.has_run_out_of_memory()


@pytest.mark.parametrize("parent", ["devices"], indirect=True)
@pytest.mark.parametrize(
    ("allowed", "can"),
    [(["a"], True), (["c *:* m", "c 195:0 rw"], True), (["c 195:* rw"], False)],
)
def test_gpus_are_said_to_be_fenced_only_where_a_rule_would_hold(parent, allowed, can):
    (parent / "devices.deny").write_text("a")
    for each in allowed:
        (parent / "devices.allow").write_text(each)
    assert cgroups._home_v1({"devices": parent}).controllers == ["devices"] * can


def test_a_cpuset_whose_files_have_no_prefix_is_left_alone(tmp_path):
    (tmp_path / "cgroup").write_text("2:cpuset:/\n1:memory:/agent\n")
    (tmp_path / "mountinfo").write_text(
        "30 20 0:30 / /dev/cpuset rw - cgroup none rw,cpuset,noprefix\n"
        "31 20 0:31 / /cgroup/memory rw - cgroup cgroup rw,memory\n"
    )
    assert dict(cgroups._own_folders(tmp_path)) == {"memory": Path("/cgroup/memory/agent")}
