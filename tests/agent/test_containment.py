"""Real users' jobs, in this machine's real cgroups."""

import os
import pwd
import signal
import stat
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.agent.gpus import StandInGpus
from tests.agent.node import FAMILY, Node, eventually, is_alive
from tests.agent.stand_in import StandIn
from tests.support import programs
from tests.support.disks import Disk
from tests.support.unix_users import needs_root, unix_users
from workers.agent.linux import cgroups, device_filter
from workers.agent.supervised.records import Fence

pytestmark = needs_root

# tail keeps a whole line in memory.
HOLD_MB = "head -c {}M /dev/zero | tail -n 1 | wc -c"
MINORS = (242, 240, 241)  # not in the GPUs' order, and far from any real one's


@pytest.fixture(scope="module")
def cast():
    with unix_users() as made:
        yield made


@pytest.fixture(scope="module")
def devices():
    """Files like /dev/nvidiaN, with no driver behind them."""
    with closing(Disk(1, "dev")) as disk:
        for minor in MINORS:
            os.mknod(path := disk.path / str(minor), stat.S_IFCHR, os.makedev(195, minor))
            path.chmod(0o666)
        yield disk.path


@pytest.fixture(scope="module")
def node(cast):
    gpus = StandInGpus(cast.folder)
    gpus.set(*((minor, 0, 0) for minor in MINORS))
    with closing(StandIn()) as server, closing(Node(server, cast.folder)) as node:
        node.start(as_self=False, **gpus.environment)
        if lack := server.until(lambda: server.machine).containment.lack:
            pytest.skip(f"needs cgroups: {lack}")
        yield node


@pytest.fixture
def run(node, cast):
    return partial(node.server.run, unix_name=cast.owner.pw_name)


@pytest.fixture
def submit(node, cast):
    return partial(node.server.submit, unix_name=cast.owner.pw_name)


def cgroups_of(pid):
    own = cgroups._own_folders(Path(f"/proc/{pid}"))
    return [folder for _, folder in own if folder.name.startswith("fairgate-")]


def setting(pid, *names):
    files = [folder / name for folder in cgroups_of(pid) for name in names]
    return next(file for file in files if file.exists()).read_text().split()[0]


def probe(devices):
    """Prints the minor of each device that the kernel lets it reach."""
    return f"""for each in {devices}/*; do
        cat $each 2>&1 | grep -q 'not permitted' || basename $each
    done"""


def test_a_job_within_its_memory_completes_and_one_beyond_it_is_out_of_memory(run):
    within, output = run(HOLD_MB.format(20), memory_mb=100)
    assert (within.outcome, output) == ("exited", f"{20 << 20}\n")
    beyond, output = run(HOLD_MB.format(300), memory_mb=100)
    assert (beyond.outcome, beyond.usage.memory_mb) == ("out_of_memory", 100)
    assert str(300 << 20) not in output


def test_the_limit_is_on_all_its_processes_together(run):
    hold = "(head -c 40M /dev/zero; sleep 600) | tail -n 1 &\n"
    full = "until [ $(pgrep -xc -s 0 sleep) = 4 ] || [ $(jobs -r | wc -l) != 4 ]; do sleep .1; done"
    assert run(hold * 4 + full, memory_mb=100)[0].outcome == "out_of_memory"


def test_the_cache_of_its_files_is_not_held_against_it(run):
    on_disk = "big=$(mktemp -p /var/tmp); trap 'rm $big' EXIT"  # /tmp may be in memory
    end, _ = run(f"{on_disk}; head -c 150M /dev/zero >$big && cksum $big", memory_mb=64)
    assert (end.outcome, end.exit_code) == ("exited", 0)


def test_a_job_cannot_leave_its_cores_or_its_cgroup_or_raise_its_limits(node, submit, run):
    job = submit("echo $$ ready; exec sleep 600")
    [pid] = node.server.pids_from(job)
    folders = " ".join(f"{each} {each.parent}" for each in cgroups_of(pid))
    _, output = run(
        f"taskset -pc 0-1023 $$ >/dev/null; nproc; taskset -pc $$ | sed 's/.*: //'\n"
        f"find {folders} -maxdepth 1 -writable ! -name cgroup.event_control"
    )
    count, core, *writable = output.split()
    assert (count, writable) == ("1", [])
    if len(os.sched_getaffinity(0)) > 1:
        assert psutil.Process(pid).cpu_affinity() != [int(core)]
    node.server.amend(job, stop=True)
    node.server.end_of(job)


def test_a_part_of_a_cpu_is_all_that_a_job_gets(run):
    end, _ = run("timeout 2 sh -c 'while :; do :; done'", millicpus=100)
    assert 0 < end.usage.millicpus < 150


def test_a_gpu_job_outweighs_a_cpu_job_of_its_size(node, submit):
    jobs = [submit("echo $$ ready; exec sleep 600", gpu_indexes=gpus) for gpus in ([], [0])]
    plain, feeding = (
        int(setting(*node.server.pids_from(job), "cpu.weight", "cpu.shares")) for job in jobs
    )
    assert feeding == 20 * plain
    for job in jobs:
        node.server.amend(job, stop=True)
        node.server.end_of(job)


@pytest.mark.parametrize(
    ("gpus", "seen"), [([], ["none"]), ([1], ["0", "240"]), ([0, 2], ["0,1", "241", "242"])]
)
def test_a_job_reaches_its_own_gpus_alone(run, devices, gpus, seen):
    script = f"echo ${{CUDA_VISIBLE_DEVICES:-none}}; {probe(devices)}"
    assert run(script, gpu_indexes=gpus)[1].split() == seen


@pytest.fixture
def version_2():
    own = dict(cgroups._own_folders(Path("/proc/self"))).get("") or pytest.skip("needs cgroup v2")
    (folder := own / f"fairgate-test-{os.getpid()}").mkdir()
    yield folder
    cgroups.Cgroup(Fence(cgroups=[str(folder)])).remove()
    assert not folder.exists()


def test_version_2_denies_devices_by_a_program(devices, version_2):
    device_filter.deny(version_2, 195, [240, 242])
    script = f"echo $$ >{version_2}/cgroup.procs; : </dev/null; {probe(devices)}"
    assert subprocess.check_output(["sh", "-ec", script], text=True) == "241\n"


def test_an_agent_that_is_not_root_kills_all_under_a_cgroup_that_it_owns(version_2):
    nobody = pwd.getpwnam("nobody").pw_uid
    os.chown(version_2 / "cgroup.kill", nobody, -1)
    (below := version_2 / "below").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        (below / "cgroup.procs").write_text(str(job.pid))
        cgroup = cgroups.Cgroup(Fence(cgroups=[str(version_2)]))
        subprocess.run(["true"], user=nobody, preexec_fn=cgroup.kill, check=True)
    assert job.returncode == -signal.SIGKILL


def test_nothing_outlives_a_job_and_its_cgroup_goes(node, submit):
    job = submit(node.gated(FAMILY))
    pids = node.server.pids_from(job)
    folders = cgroups_of(pids[1])
    node.open_gate()
    assert node.server.end_of(job).exit_code == 0
    assert not any(map(is_alive, pids))
    assert folders
    assert not any(each.exists() for each in folders)


def test_a_daemon_with_no_trace_of_its_job_dies_even_after_the_supervisor(node, submit):
    daemon = "(env -i setsid sh -c 'echo $$ ready; exec sleep 600' &)"
    job = submit(f"echo $PPID; {daemon}; sleep 600")
    supervisor, pid = node.server.pids_from(job)
    folders = cgroups_of(pid)
    psutil.Process(supervisor).kill()
    assert node.server.end_of(job).outcome == "lost"
    assert not is_alive(pid)
    eventually(lambda: not any(each.exists() for each in folders))


def test_scratch_is_the_owners_alone_and_goes_with_the_job(node, submit, cast):
    keep = Path(cast.owner.pw_dir, "keep")
    fill = "mkdir -p a/b; echo secret >a/b/f; chmod 0 a; touch ~/keep; ln -s ~ home"
    job = submit(f"cd $TMPDIR; {fill}; echo $$ $SLURM_TMPDIR ready; exec sleep 600")
    node.server.pids_from(job)
    pid, scratch, _ = node.server.output[job].decode().split()
    looks = f"ls {scratch}; cat /proc/{pid}/environ; ls /proc/{pid}/cwd/; kill {pid}"
    _, output = node.server.run(looks, unix_name=cast.outsider.pw_name)
    assert output.count("Permission denied") + output.count("not permitted") == 4
    node.server.amend(job, stop=True)
    node.server.end_of(job)
    assert (Path(scratch).exists(), keep.exists()) == (False, True)


def test_a_users_preload_runs_only_as_that_user(run, cast):
    library, marks = cast.folder / "preload.so", Path(cast.owner.pw_dir, "marks")
    source = f"""#include <stdio.h>
        #include <unistd.h>
        __attribute__((constructor)) static void mark(void) {{
            FILE *file = fopen("{marks}", "a"); fprintf(file, "%d\\n", geteuid()); fclose(file);
        }}"""
    build = [programs.need("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=source, text=True, check=True)
    variables = {"LD_PRELOAD": str(library)}
    run("touch $TMPDIR/file", environment=variables, login=True, output_path="log")
    assert set(marks.read_text().split()) == {str(cast.owner.pw_uid)}
