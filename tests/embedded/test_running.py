"""Real jobs, through every process of `fairgate up`."""

import json
import subprocess
from contextlib import closing
from datetime import datetime

import psutil
import pytest

from tests.notifications.receivers import WebServer
from tests.support.live import LiveSite
from tests.support.programs import need
from tests.support.servers import is_gone
from tests.support.waiting import until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with closing(LiveSite(tmp_path_factory.mktemp("demo"), demo=True)) as site:
        yield site


def test_the_demo_prints_a_link_for_each_role_and_says_what_they_allow(demo):
    assert set(demo.links()) == {"Researcher", "PI", "Committee", "Admin"}
    assert "run commands on this machine" in demo.log
    assert (demo.data / "admin.token").stat().st_mode & 0o777 == 0o600


def test_it_listens_on_loopback_alone(demo):
    listening = {
        connection.laddr
        for process in demo.processes()
        for connection in process.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {("127.0.0.1", demo.port)}


def test_output_arrives_while_a_researchers_job_runs_and_the_lab_is_charged(demo, tmp_path):
    researcher = demo.as_user("researcher")
    script = (
        "#!/bin/bash\n#SBATCH --job-name=real --time=5 --mem=100M\n"
        'echo "$SLURM_JOB_NAME $SLURM_JOB_ID $1 $GREETING"\n'
        f"until [ -e {tmp_path}/go ]; do sleep 0.02; done\necho done >&2\n"
    )
    job = researcher.submit(script, arguments=["two words"], environment={"GREETING": "hello"})
    first = f"real {job['id']} two words hello\n"
    until(lambda: researcher.output(job) == first, "the first line")
    assert researcher.wait(job, "running")["state"] == "running"

    (tmp_path / "go").touch()
    ended = researcher.wait(job)
    assert (ended["state"], ended["exit_code"], ended["mock"]) == ("completed", 0, False)
    assert researcher.get(f"/jobs/{job['id']}/output", offset=len(first)) == "done\n"
    rows = researcher.items("/usage", group_by="account,partition")
    (charged,) = [r for r in rows if (r["account"], r["partition"]) == ("imaging-lab", "local")]
    assert charged["cpu_seconds"] == pytest.approx(ended["elapsed_s"]) != 0


def test_links_that_leave_the_site_start_with_its_address(demo):
    admin = demo.as_user("admin")
    with closing(WebServer()) as web:
        admin.call("PUT", "/settings/notifications", json={"webhook_hosts": [web.origin]})
        hook = admin.post("/webhooks", url=web.origin)
        admin.post("/notifications/test", webhook=hook["id"])
        call = until(lambda: next((c for c in web.calls if c.json["type"] == "test"), None))
        admin.call("DELETE", f"/webhooks/{hook['id']}")
    assert call.json["url"] == f"http://127.0.0.1:{demo.port}/notifications"


def test_curl_submits_a_job_and_reads_its_exit_code(demo):
    body = json.dumps(
        {"script": "#PBS -N torque\r\n#PBS -l nodes=1:ppn=1\r\necho $PBS_JOBNAME\r\nexit 7"}
    )
    headers = [f"-HAuthorization: Bearer {demo.admin.token}", "-HContent-Type: application/json"]
    command = [
        need("curl"),
        "-fsS",
        "--noproxy",
        "*",
        *headers,
        "-d",
        body,
        f"{demo.url}/api/v1/jobs",
    ]
    job = demo.admin.wait(json.loads(subprocess.check_output(command)))
    assert (job["state"], job["exit_code"], demo.admin.output(job)) == ("failed", 7, "torque\n")


def test_nothing_of_the_servers_environment_reaches_a_job(demo):
    job = demo.admin.wait(demo.admin.submit("env"))
    names = {line.partition("=")[0] for line in demo.admin.output(job).splitlines()}
    assert "SLURM_JOB_ID" in names
    private = {"AGENT_TOKEN", "DATABASE_URL", "DATA_DIR", "LAUNCH", "WAKE_PIPES"}
    assert not names & {"PYTEST_CURRENT_TEST", *(f"FAIRGATE_{name}" for name in private)}


@pytest.mark.parametrize("ending", ["timeout", "cancelled"])
def test_the_whole_process_tree_ends_with_the_job(demo, ending):
    limit_s = 2 if ending == "timeout" else 600
    job = demo.admin.submit("setsid sleep 600 & echo $!; wait", time_limit_s=limit_s)
    pid = int(until(lambda: demo.admin.output(job), "the child's pid"))
    if ending == "cancelled":
        demo.admin.post(f"/jobs/{job['id']}/cancel")
    assert demo.admin.wait(job)["state"] == ending
    assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


def test_a_job_on_simulated_nodes_takes_its_requested_time_and_runs_nothing(demo, tmp_path):
    for state in ("pending", "starting", "running"):  # synthetic jobs leave only one node free
        for other in demo.admin.items("/jobs", partition="dgx-a100", state=state):
            demo.admin.post(f"/jobs/{other['id']}/cancel")
    script = f"#SBATCH -N 2 --gres=gpu:a100:2 --mem=8G -c 4\ntouch {tmp_path}/ran"
    job = demo.admin.submit(script, time_limit_s=1)
    assert any("goes to dgx-a100" in warning for warning in job["warnings"])
    ended = demo.admin.wait(job)
    assert (ended["state"], ended["mock"], demo.admin.output(job)) == ("completed", True, "")
    assert ended["elapsed_s"] >= 0.999
    (attempt,) = demo.admin.items(f"/jobs/{job['id']}/attempts")
    assert [len(held["gpu_indexes"]) for held in attempt["allocations"]] == [2, 2]
    measures = ("pid", "cpu_percent", "used_cpus", "peak_memory_mb", "peak_virtual_memory_mb")
    assert [attempt[name] for name in measures] == [None, 100, 4, 8192, 8192]
    assert not (tmp_path / "ran").exists()


def test_nodes_added_while_it_runs_take_jobs(demo):
    demo.admin.post("/partitions", name="new")
    new = {"names": "new[1-2000]", "cpus": 1, "memory_mb": 1024, "partitions": ["new"]}
    demo.admin.post("/nodes", **new, mock=True)
    ended = demo.admin.wait(demo.admin.submit(partition="new", nodes=2000), timeout_s=90)
    assert (ended["state"], len(ended["node_names"])) == ("completed", 2000)


def test_a_job_starts_when_its_begin_time_comes(demo):
    job = demo.admin.submit(begin="now+2seconds")
    ended = demo.admin.wait(job)
    assert ended["state"] == "completed"
    assert datetime.fromisoformat(ended["started_at"]) >= datetime.fromisoformat(job["begin"])
