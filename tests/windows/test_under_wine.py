"""The real agent and the real client, on Python for Windows."""

import json
import re
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.agent.stand_in import TOKEN, StandIn
from tests.files.couriers import unzipped, upload
from tests.support.live import LiveSite
from tests.support.waiting import until
from tests.windows.wine import PYTHON, Wine, windows_path

pytestmark = pytest.mark.long

SITE = """
[site]
name = "Windows"

[[nodes]]
names = "w1"
cpus = 4
memory = "8G"
os = ["windows"]

[[partitions]]
name = "win"
nodes = "w1"
default = true

[[accounts]]
name = "lab"
members = ["admin"]
"""
CLIENT = ("-c", "from app.cli.main import main; main()")
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], *map(os.getenv, ['CASE', 'OWN'])]))"
# None has a %, because Wine's cmd.exe, unlike that of Windows, expands a value a second time.
ARGUMENTS = ["a&echo b", "!OS!", "c^d|e>f", 'say "hi"', "", r"\\fs\lab\é", "a=b"]


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    wine = Wine(tmp_path_factory.mktemp("wine"))
    yield wine
    wine.power_off()


@contextmanager
def agent(wine, url, token, state):
    flags = ["--url", url, "--as-self", "--state-dir", rf"C:\{state}", "--work-dir", r"C:\a b&c"]
    process = wine.start("-m", "workers.agent", *flags, FAIRGATE_AGENT_TOKEN=token, OWN="agent's")
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def family(mark):
    """A child, and a grandchild whose parent has gone. Each has `mark` among its arguments."""
    sleep = f"[sys.executable, '-S', '-c', 'import time; time.sleep(600)', '{mark}']"
    detach = f"import subprocess, sys; subprocess.Popen({sleep}, creationflags=8)"
    return (
        f'start /b {PYTHON} -S -c "import time; time.sleep(600)" {mark}\n'
        f'{PYTHON} -S -c "{detach}"\necho ready\n'
    )


def alive(mark):
    return [
        each for each in psutil.process_iter(["cmdline"]) if mark in (each.info["cmdline"] or ())
    ]


def wait_for(file):
    loop = f"while not os.path.exists(r'{file}'): time.sleep(0.05)"
    return f"{PYTHON} -S -c \"import os, time; exec('''{loop}''')\"\n"


def test_the_client_submits_a_batch_file_that_the_agent_runs_and_cancels_another(wine, tmp_path):
    def fairgate(*arguments, status=0, **options):
        found, output = wine.run(*CLIENT, *arguments, **options)
        assert found == status, output
        return output

    (wine.share / "show.py").write_text(SHOW)
    script = (
        "@echo off\r\nREM SBATCH -J café --export=case\r\n"
        "rem sbatch --chdir=\\\\fs\\lab --output=logs\\%x-%j.txt\r\n"
        f"echo déjà vu\r\n{PYTHON} -S show.py %*\r\nexit /b 70000\r\n"
    )
    (wine.drive_c / "Run.BAT").write_bytes(script.encode("cp1252"))
    mark = f"cancelled-{tmp_path.stat().st_ino}"
    with closing(LiveSite(tmp_path, site=SITE)) as site:
        token = site.admin.post("/agents", nodes="w1")["token"]
        with agent(wine, site.url, token, "real"):
            fairgate("login", site.url, "--token", typed=f"{site.admin.token}\n")
            (saved,) = wine.drive_c.glob("users/*/AppData/Roaming/fairgate/login.json")
            assert json.loads(saved.read_text())["url"] == site.url
            lasting = site.admin.submit(f"@echo off\n{family(mark)}{wait_for('never')}")

            output = fairgate("submit", "--wait", "Run.BAT", *ARGUMENTS, status=1, CASE="a&%OS%")
            assert f"déjà vu\n{json.dumps([ARGUMENTS, 'a&%OS%', None])}\n" in output
            job = site.admin.job(lasting["id"] + 1)
            assert (job["name"], job["os"], job["exit_code"]) == ("café", "windows", 70000)
            kept = (wine.share / f"logs/café-{job['id']}.txt").read_bytes()
            assert kept.startswith("déjà vu\r\n".encode("cp437"))

            until(lambda: site.admin.output(lasting) == "ready\n", "the family")
            assert len(alive(mark)) == 2
            assert re.search(rf"{lasting['id']} .*running", fairgate("jobs"))
            fairgate("cancel", lasting["id"])
            assert site.admin.wait(lasting)["state"] == "cancelled"
            until(lambda: not alive(mark), "the family's end")
            assert fairgate("output", lasting["id"]) == "ready\n"
    assert fairgate("up", status=1).count("\n") == 1


def test_a_job_ends_with_its_whole_tree_and_outlives_its_agent_but_not_a_reboot(wine, tmp_path):
    exits, overruns, reboots = (f"{name}-{tmp_path.stat().st_ino}" for name in "abc")
    with closing(StandIn()) as server:

        def submit(script, label, **fields):
            return server.submit(script, label=label, os="windows", interpreter="cmd", **fields)

        with agent(wine, server.url, TOKEN, "faults"):
            gated = submit(f"echo once>>runs\n{family(exits)}{wait_for('gate')}echo after", "1")
            limited = submit(family(overruns) + wait_for("never"), "2")
            homeless = submit("echo never", "3", workdir=r"\\fs\lab\absent")
            assert r"working folder \\fs\lab\absent" in server.end_of(homeless).message
            server.pids_from(limited)
            server.amend(limited, time_limit_s=1)
            assert server.end_of(limited).outcome == "timeout"
            server.pids_from(gated)
            assert len(alive(exits)) == 2
            until(lambda: not alive(overruns), "the end of the late family")
            first_boot = server.boot_id

        with agent(wine, server.url, TOKEN, "faults"):
            saving = wait_for("gate").replace("r'gate'", "os.getenv('FAIRGATE_WARNING_FILE')")
            warned = submit(f'echo ready\n{saving}echo saved>"%FAIRGATE_CHECKPOINT_FILE%"', "4")
            doomed = submit(family(reboots) + wait_for("never"), "5")
            server.pids_from(warned)
            server.amend(warned, stop=True, warning="USR1", grace_s=600)
            end = server.end_of(warned)
            assert (end.outcome, end.exit_code, end.checkpoint_s > 0) == ("stopped", 0, True)
            own_folder = wine.drive_c / "a b&c/1"
            (own_folder / "gate").touch()
            assert (server.end_of(gated).outcome, server.end_of(gated).exit_code) == ("exited", 0)
            assert server.output_at_end[gated] == b"ready\nafter\n"
            assert (own_folder / "runs").read_text() == "once\n"
            until(lambda: not alive(exits), "the end of the family that was left behind")
            assert server.boot_id == first_boot
            server.pids_from(doomed)
            wine.power_off()

        wine.boot()
        with agent(wine, server.url, TOKEN, "faults"):
            end = server.end_of(doomed)
            assert (end.outcome, end.message) == ("lost", "The node rebooted.")
            assert server.boot_id != first_boot
            quiet = submit("echo tidy", "6", output_path="/dev/null")
            assert (server.end_of(quiet).exit_code, server.output[quiet]) == (0, b"tidy\n")
        assert not (wine.drive_c / "dev").exists()
        assert not (own_folder.parent / "6").exists()
        left = {each.name for each in own_folder.parent.glob(".attempts/*")}
        assert left <= {str(doomed)}


def test_the_node_is_checked_and_an_unfit_job_account_is_refused(wine):
    (wine.drive_c / "token").write_text(f"{TOKEN}\r\n", encoding="utf-16")
    with closing(StandIn()) as server:
        command = ["-m", "workers.agent", "--url", server.url, "--token-file", "token"]
        status, output = wine.run(*command, "check", "--as-self")
        assert (status, "FAIL" in output, "PowerShell are there" in output) == (0, False, True)
        status, output = wine.run(*command)
        assert (status, output.count("\n"), "--job-account" in output) == (1, 1, True)

    status, output = wine.run(windows_path(Path(__file__).with_name("as_an_account.py")))
    assert status == 0, output
    privileged, exposed, changeable, ran = output.splitlines()
    assert "jobs is an administrator" in privileged
    assert r"jobs could read C:\token" in exposed
    assert r"jobs could write to C:\boot.conf" in changeable
    assert ran == "exited 3 hello"


def test_inputs_are_staged_into_a_jobs_folder_and_its_results_come_back(wine, tmp_path):
    scene = bytes(range(256)) * 20_000  # over one piece, and with every kind of line end
    script = (
        "@echo off\nmkdir Frames\ncopy /b in\\scène.bin Frames\\1.PNG >nul\n"
        'echo "%FAIRGATE_INPUTS%"\necho left behind>scratch.txt\n'
    )
    with closing(LiveSite(tmp_path, site=SITE)) as site:
        admin = site.admin
        with agent(wine, site.url, admin.post("/agents", nodes="w1")["token"], "staging"):
            inputs = [upload(admin, "in/scène.bin", scene)]
            job = admin.submit(script, inputs=inputs, results=["frames\\*.png"])
            assert admin.wait(job, timeout_s=120)["state"] == "completed", admin.job(job)["reason"]
        assert admin.output(job) == '"in/scène.bin"\n'
        got = unzipped(admin.send("GET", f"/jobs/{job['id']}/results/zip"))
        assert got == {f"job-{job['id']}/Frames/1.PNG": scene}
        until(lambda: not list(wine.drive_c.glob("a b&c/.attempts/*/job")), "the folder to go")
