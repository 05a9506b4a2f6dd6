"""Real agents that go silent, and a server that does."""

import signal
import time
from datetime import datetime

import pytest

from app.jobs.attempts import MAX_REQUEUES
from tests.faults.stack import PATIENCE_S, Stack
from tests.support.production import COMMANDS
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

GRACE_S = 8
SITE = """
[site]
name = "Two nodes"

[[nodes]]
names = "n[1-2]"
cpus = 4
memory = "8G"

[[partitions]]
name = "all"
nodes = "n[1-2]"
default = true

[[accounts]]
name = "lab"
members = ["admin"]
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack() as stack:
        folder = tmp_path_factory.mktemp("stack")
        settings = {"node_silence_s": 3, "node_grace_s": GRACE_S, "api_processes": 1}
        stack.start("postgresql", folder, SITE, **settings)
        for name in ("n1", "n2"):
            stack.add_real_agent(name, name)
        stack.wait_for_nodes()
        yield stack


def wait_for_file(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


def wait_for_state(stack, job, state):
    until(lambda: stack.admin.job(job)["state"] == state, f"a job to be {state}", PATIENCE_S)


def wait_for_output(stack, job, attempt):
    def has_some():
        started = stack.admin.job(job)["attempt_count"] == attempt
        return started and stack.admin.output(job)

    return until(has_some, f"attempt {attempt} to say something", PATIENCE_S)


def test_a_job_survives_its_agent_s_restart_and_an_outage_past_the_grace_period(stack, tmp_path):
    script = f"""
        echo start >> {tmp_path}/starts; echo before
        {wait_for_file(tmp_path / "down")}
        seq 100000; touch {tmp_path}/written
        {wait_for_file(tmp_path / "up")}
        echo after
    """
    job = stack.admin.submit(script, node_list="n1", requeue=False)
    wait_for_output(stack, job, 1)
    for name in (*COMMANDS, "n1"):
        stack.services[name].kill(tree=name != "n1")
    (tmp_path / "down").touch()
    until((tmp_path / "written").exists, "the job to carry on alone", PATIENCE_S)
    for name in ("n1", "scheduler", "worker", "beat"):
        stack.services[name].start()
    time.sleep(GRACE_S + 1)
    stack.wait_for_sweeps()
    stack.services["api"].start()
    stack.site.wait_until_healthy()
    stack.wait_for_sweeps()
    (tmp_path / "up").touch()

    assert stack.admin.wait(job, timeout_s=PATIENCE_S)["state"] == "completed"
    numbers = "".join(f"{number}\n" for number in range(1, 100_001))
    assert stack.admin.output(job) == f"before\n{numbers}after\n"
    assert (tmp_path / "starts").read_text() == "start\n"
    stack.site.check_invariants()


def test_a_silent_node_s_jobs_are_requeued_late_seldom_and_cleanly(stack, tmp_path):
    # Each attempt is slow to die, and says whether one of an earlier round is still alive.
    script = f"""
        trap '' TERM
        round=${{SLURM_RESTART_COUNT:-0}}
        echo $$ >> {tmp_path}/round$round
        alive=$(cat {tmp_path}/round$((round - 1)) 2>/dev/null | xargs -r -I@ ls -d /proc/@ 2>&-)
        echo "alive: $alive"
        exec sleep 900
    """
    admin, agent = stack.admin, stack.services["n2"].process
    stack.wait_for_nodes()
    spanning = admin.submit(script, nodes=2)
    patient = admin.submit(script, node_list="n2")
    once_only = admin.submit(script, node_list="n2", requeue=False)
    bystander = admin.submit(wait_for_file(tmp_path / "done"), node_list="n1")
    wait_for_output(stack, once_only, 1)
    assert admin.job(spanning)["node_names"] == ["n1", "n2"]

    for attempt in range(1, MAX_REQUEUES + 2):
        for job in (spanning, patient):
            assert wait_for_output(stack, job, attempt) == "alive: \n"
        agent.send_signal(signal.SIGSTOP)
        try:
            for job in (spanning, patient):
                wait_for_state(stack, job, "pending" if attempt <= MAX_REQUEUES else "node_failed")
            assert silence_before_last_event_s(admin, patient) >= GRACE_S
            assert admin.get("/nodes/n2")["state"] == "down"
        finally:
            agent.send_signal(signal.SIGCONT)

    assert admin.job(once_only)["state"] == "node_failed"
    assert admin.job(once_only)["attempt_count"] == 1
    (tmp_path / "done").touch()
    ended = admin.wait(bystander, timeout_s=PATIENCE_S)
    assert (ended["state"], ended["attempt_count"]) == ("completed", 1)
    stack.wait_for_nodes()
    assert list((stack.agent_disk.path / "n2" / "attempts").iterdir()) == []
    stack.site.check_invariants()


def silence_before_last_event_s(admin, job):
    (heard,) = (each["last_seen_at"] for each in admin.items("/agents") if each["name"] == "n2")
    given_up = admin.items(f"/jobs/{job['id']}/events")[-1]["at"]
    return (datetime.fromisoformat(given_up) - datetime.fromisoformat(heard)).total_seconds()
