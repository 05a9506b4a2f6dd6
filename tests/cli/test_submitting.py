import json
import signal

import pytest

from app.cli import site_commands, submission
from app.jobs import schemas
from app.site import document
from tests.cli.stand_in import stand_in


def test_a_script_runs_here_with_its_arguments_and_the_shells_environment(shell):
    script = 'echo "$PWD $COLOUR ${FAIRGATE_TOKEN:-no token} $*"\nexit 7\n'
    (shell.folder / "job.sh").write_text(script)
    shell = shell.having(COLOUR="green", HUGE="x" * 100_001, BROKEN="\udcff")
    out, err = shell.run("submit", "-p", "local", "--wait", "job.sh", "a b", "--wait", status=7)
    assert out == f"{shell.folder} green no token a b --wait\n"
    assert "not text: BROKEN, HUGE." in err
    assert "ended as failed" in err


def test_flags_override_directives_and_warnings_go_to_stderr(shell):
    script = "#SBATCH -t 10 --mem=1G\r\n#SBTACH -c 2\r\n#PBS -N other\r\ntrue\r\n"
    (shell.folder / "train.sh").write_text(script, encoding="utf-16")
    out, err = shell.run("submit", "-H", "--time=1h", "--ignore-pbs", "train.sh", "x", "--json")
    job = json.loads(out)
    assert (job["name"], job["state"], job["arguments"]) == ("train.sh", "held", ["x"])
    assert (job["time_limit_s"], job["memory_mb"]) == (3600, 1024)
    assert "warning: Line 2" in err


def test_a_repeated_key_makes_one_job(site, shell):
    command = ("submit", "--parsable", "--idempotency-key", "nightly 1", "-H", "-J", "once")
    first, second = shell.out(*command, stdin="true"), shell.out(*command, stdin="true")
    [job] = site.admin.items("/jobs", name="once")
    assert first == second == f"{job['id']}\n"


def test_a_submission_whose_answer_is_lost_is_repeated_and_makes_one_job(site, shell):
    def lose_the_first_answer(request):
        answer = site.http.post(request.path, content=request.body, headers=dict(request.headers))
        return (answer.status_code, {}, answer.content) if len(requests) > 1 else None

    with stand_in(lose_the_first_answer) as (url, requests):
        out = shell.having(FAIRGATE_URL=url).out("submit", "-HJ", "dropped", "--wrap", "true")
    [job] = site.admin.items("/jobs", name="dropped")
    assert len(requests) == 2
    assert out == f"Submitted job {job['id']} (held, simulated)\n"


def test_waiting_for_an_array_shows_every_task_and_gives_the_highest_code(shell):
    command = "echo $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID % 3))"
    out, _ = shell.run("submit", "-p", "local", "-W", "-a", "1-3", "--wrap", command, status=2)
    assert out == "1\n2\n3\n"


def test_waiting_fails_for_a_cancelled_job(site, shell):
    process = shell.start("submit", "--wait", "--parsable", "-H", "--wrap", "true")
    site.admin.post(f"/jobs/{int(process.stdout.readline())}/cancel")
    assert b"ended as cancelled" in process.communicate()[1]
    assert process.returncode == 1


def test_ctrl_c_stops_the_wait_and_not_the_job(site, shell):
    process = shell.start("submit", "-W", "-p", "local", "-J", "lasting", "--wrap=echo; sleep 60")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert b"goes on" in process.communicate()[1]
    [job] = site.admin.items("/jobs", name="lasting")
    assert (process.returncode, job["ended_at"]) == (130, None)
    site.admin.post(f"/jobs/{job['id']}/cancel")


def test_a_preview_quotes_and_stores_nothing(site, shell):
    flags = ("-J", "quoted", "-p", "gpu", "--gres=gpu:a100:2", "-t", "30", "--wrap", "true")
    assert shell.json("preview", *flags)["quote"]["max_billing_units"] == 201 * 1800
    shown = " ".join(shell.out("submit", "--test-only", *flags).split())
    assert "GPUs 2 a100 a node Time limit 30 min" in shown
    assert "simulated" in shown
    assert site.admin.items("/jobs", name="quoted") == []


def test_a_bad_script_or_flag_is_refused_in_one_line(shell):
    (shell.folder / "latin.sh").write_bytes(b"true\n# caf\xe9\n")
    (shell.folder / "big.sh").write_text("#" * (3 << 20))
    assert "latin.sh: Line 2" in shell.fails("submit", "latin.sh")
    assert "over 1 MiB" in shell.fails("submit", "big.sh")
    assert "Cannot read absent.sh" in shell.fails("submit", "absent.sh")
    assert "Did you mean --time" in shell.fails("submit", "--walltime=5", "latin.sh")
    assert "Line 1" in shell.fails("submit", "-", stdin="#SBATCH --mem=lots\ntrue\n")


@pytest.mark.parametrize(
    ("typed", "own", "rest"),
    [
        ("--pars -t 5 job.sh --wait", {"--parsable": ""}, "-t 5 job.sh --wait"),
        ("-J --wait job.sh", {}, "-J --wait job.sh"),
        ("job.sh --json x", {}, "job.sh --json x"),
        ("job.sh x --json", {"--json": ""}, "job.sh x"),
        ("-- job.sh --json", {}, "-- job.sh --json"),
        ("--wrap --json -H", {"--wrap": "--json"}, "-H"),
        ("--wrap=a=b -W", {"--wrap": "a=b", "--wait": ""}, ""),
    ],
)
def test_the_commands_own_flags_are_told_from_values_and_arguments(typed, own, rest):
    line = submission.split_command_line(typed.split())
    assert (line.own, line.rest) == (own, rest.split())


@pytest.mark.parametrize(
    "crowd", [{f"BIG{n}": "é" * 45_000 for n in range(9)}, {f"V{n}": "long" for n in range(6000)}]
)
def test_any_environment_is_cut_to_what_the_server_takes(crowd):
    odd = {"PATH": "/", "": "x", "A\nB": "x", "=C:": "x", "N" * 257: "x"}
    kept, left_out = submission.sendable_environment(crowd | odd)
    schemas.JobRequest(script="true", submit_environment=kept)
    assert kept["PATH"] == "/"
    assert len(kept) + len(left_out) == len(crowd | odd)


def test_the_clients_limits_are_the_servers():
    assert submission.MAX_VALUE_BYTES == schemas.MAX_VALUE_BYTES
    assert submission.MAX_ENVIRONMENT_BYTES == schemas.MAX_ENVIRONMENT_BYTES
    assert site_commands.MAX_FILE_BYTES == document.MAX_FILE_BYTES
