"""What is asked here is done in Slurm, as the job's owner."""

import json
import pwd
import subprocess
from pathlib import Path

import pytest

from app import as_owner
from app.inventory import slurm_link
from app.slurm.commands import HELPER
from tests.pages.visitors import Visitor, words
from tests.slurm.attached import number
from tests.support.programs import need
from tests.support.unix_users import run_as

pytestmark = pytest.mark.long

WITHOUT_EXPORT_FILE = """#!/bin/sh
for each; do
  case $each in --export-file=*) echo "sbatch: unrecognized option '$each'" >&2; exit 255 ;; esac
done
"""


def shown(slurm, job):
    return slurm.run("scontrol", "show", "job", str(number(job)))


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"], indirect=True)
def test_a_job_runs_as_its_owner_with_what_it_asked_for(site, slurm):
    script = (
        "\ufeff#!/bin/bash\r\n#SBATCH --time=10 --mem=1G\r\n#SBATCH -o logs/%x-%j.out -e e-%j\r\n"
        'echo "$(id -un) $SLURM_JOB_ID $1 $WORD $HOME"\r\necho oops >&2\r\n'
    )
    hostile = "$(touch x); --wrap=y"
    asked = {"name": "it's", "account": "optics", "memory_mb": 200, "gpus": 1, "comment": "a b"}
    asked |= {"hold": True}
    job = site.alice.submit(script, arguments=[hostile], environment={"WORD": "a,b c"}, **asked)
    home = pwd.getpwnam(slurm.alice).pw_dir
    assert (job["source"], job["user"], job["account"]) == ("slurm", slurm.alice, "optics")
    for setting in ("Account=optics", "MinMemoryNode=200M", "TimeLimit=00:10:00", "Comment=a b"):
        assert setting in shown(slurm, job)
    site.alice.post(f"/jobs/{job['id']}/release")
    ended = site.reaches(job, "completed")
    assert (ended["id"], ended["gpus"], ended["exit_code"]) == (job["id"], 1, 0)
    printed = f"{slurm.alice} {number(job)} {hostile} a,b c {home}\n"
    assert site.alice.output(job) == f"{printed}\n==> {home}/e-{number(job)} <==\noops\n"
    assert Path(home, f"logs/it's-{number(job)}.out").read_text() == printed
    site.bob.refused(403, "GET", f"/jobs/{job['id']}/output")
    assert len(site.alice.items("/jobs", name=job["label"])) == 1


def test_a_job_has_the_variables_that_plain_sbatch_would_give_it(site, slurm):
    script = "#!/bin/bash\n#SBATCH -N2 -n2 -c2 --ntasks-per-node=1 --mem=1G --gpus=2 -J same\n"
    script += "env | grep ^SLURM | cut -d= -f1; srun printenv HOME\n"
    plain = int(slurm.run("sbatch", "--parsable", user=slurm.bob, text=script))
    site.reaches(plain, "completed")
    ours = site.bob.output(site.reaches(site.bob.submit(script), "completed")).split()
    theirs = site.bob.get(f"/jobs/slurm:{plain}/output").split()
    assert set(theirs) - set(ours) <= {"SLURM_TIME_FORMAT"}
    assert ours[-2:] == [pwd.getpwnam(slurm.bob).pw_dir] * 2


def test_an_sbatch_without_export_file_still_gives_the_job_its_environment(slurm):
    (folder := slurm.folder / "lesser").mkdir()
    (folder / "sbatch").write_text(f'{WITHOUT_EXPORT_FILE}exec {need("sbatch")} "$@"\n')
    (folder / "sbatch").chmod(0o755)
    request = {"verb": "submit", "send_by": 2**40, "name": "a", "folder": None}
    request |= {"flags": ["--parsable", "--output=lesser"], "output_folders": [], "arguments": []}
    request["environment"] = {"WORD": "a,b c", "PATH": "/absent", "SBATCH_PARTITION": "absent"}
    request["script"] = '#!/bin/sh\necho "$WORD $PATH $USER"'
    known = pwd.getpwnam(slurm.bob)
    done = subprocess.run(
        [HELPER],
        input=json.dumps(request).encode(),
        env=slurm.environment | {"PATH": str(folder)},
        stdout=subprocess.PIPE,
        **run_as(known),
    )
    answer = json.loads(done.stdout)
    assert (answer["status"], answer["err"]) == (0, "")
    slurm.wait(int(answer["out"]), "COMPLETED")
    assert Path(known.pw_dir, "lesser").read_text() == f"a,b c /absent {slurm.bob}\n"


def test_slurms_refusal_reaches_the_user_in_full_and_leaves_nothing(site, slurm):
    before = site.bob.items("/jobs")
    detail = site.bob.refused(422, "POST", "/jobs", json={"script": "true", "memory_mb": 9000})[
        "detail"
    ]
    assert "Memory specification can not be satisfied" in detail
    assert "Requested node configuration is not available" in detail
    page = Visitor(site.cluster, slurm.bob).post("/jobs/new", script="#SBATCH -q nope\ntrue")
    assert page.status_code == 422
    assert "Invalid qos specification" in words(page)
    assert site.bob.items("/jobs") == before


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cpus_per_task": 0.5}, "only whole CPUs"),
        ({"image": "ubuntu"}, "Slurm has no images"),
        ({"os": "windows"}, "takes only Linux jobs"),
        ({"dependency": "afterok:99999"}, "write slurm:99999"),
        ({"stage": True}, "nothing is staged"),
        ({"submit_dir": "/nowhere"}, "/nowhere cannot be entered"),
        ({"script": "#SBATCH --test-only\ntrue"}, "sbatch made no job"),
    ],
)
def test_what_slurm_cannot_do_is_said(site, fields, said):
    assert (
        said in site.bob.refused(422, "POST", "/jobs", json={"script": "true"} | fields)["detail"]
    )


def test_hold_release_requeue_and_cancel(site, slurm):
    first = site.alice.submit("echo started; sleep 600", hold=True)
    after = site.alice.submit(dependency=f"afterany:{first['id']}", begin="now+1hour")
    assert (first["state"], after["state"]) == ("held", "pending")
    assert f"Dependency=afterany:{number(first)}" in shown(slurm, after)
    directed = {"script": f"#SBATCH --dependency=afterany:{number(first)}\ntrue"}
    assert "names Slurm's job ids" in site.alice.post("/jobs/preview", **directed)["warnings"][0]
    said = site.alice.submit(f"#SBATCH --dependency=afterany:{first['label']}\ntrue")
    assert f"Dependency=afterany:{number(first)}" in shown(slurm, said)
    site.alice.post(f"/jobs/{said['id']}/cancel")
    assert site.alice.post(f"/jobs/{after['label']}/hold")["state"] == "held"
    assert "JobHeldUser" in shown(slurm, after)
    site.bob.refused(403, "POST", f"/jobs/{after['id']}/release")
    assert site.alice.post(f"/jobs/{after['id']}/cancel")["state"] == "cancelled"
    assert site.alice.post(f"/jobs/{first['id']}/release")["state"] != "held"
    site.reaches(first, "running")
    site.until(lambda: site.alice.output(first) == "started\n")
    assert (
        "Slurm's own"
        in site.alice.refused(409, "PATCH", f"/jobs/{first['id']}", json={"name": "x"})["detail"]
    )
    site.alice.post(f"/jobs/{first['id']}/requeue")
    site.reaches(first, "pending")
    slurm.run("scontrol", "hold", str(number(first)))
    site.reaches(first, "held")
    detail = site.alice.refused(409, "POST", f"/jobs/{first['id']}/release")["detail"]
    assert "Access/permission denied" in detail
    assert site.admin.post(f"/jobs/{first['id']}/cancel")["state"] == "cancelled"


def test_an_array_is_acted_on_whole_or_by_task(site, slurm):
    job = site.bob.submit("echo task $SLURM_ARRAY_TASK_ID", array="1-3", hold=True)
    array = f"slurm:{number(job)}"
    assert (job["label"], job["array_states"]) == (f"{array}_1", {"held": 3})
    assert site.bob.post(f"/jobs/{array}_2/cancel")["state"] == "cancelled"
    site.bob.post(f"/jobs/{array}/release")
    site.until(lambda: site.bob.job(array)["array_states"] == {"completed": 2, "cancelled": 1})
    assert site.bob.get(f"/jobs/{array}_3/output") == "task 3\n"


def test_pbs_lines_mean_what_they_do_here(site, slurm):
    job = site.bob.submit("#PBS -l select=2:ncpus=3,walltime=00:07:00\n#PBS -h\ntrue")
    assert (job["state"], job["nodes"], job["cpus"], job["time_limit_s"]) == ("held", 2, 6, 420)


def test_a_pbs_array_has_its_index(site):
    job = site.bob.submit('#PBS -t 4-5\n\n# first\necho "$PBS_ARRAYID $(basename $PBS_O_WORKDIR)"')
    assert site.bob.output(site.reaches(job, "completed")) == f"4 {job['user']}\n"


def test_output_is_read_as_the_owner_and_in_pieces(site, slurm):
    size = as_owner.MAX_READ_BYTES + 5
    large = slurm.sbatch(slurm.bob, f"head -c {size} /dev/zero")
    linked = slurm.sbatch(slurm.bob, "ln -sf /etc/shadow link.out", "--output=link.out")
    site.reaches(large, "completed"), site.reaches(linked, "completed")
    answer = site.bob.send("GET", f"/jobs/slurm:{large}/output")
    assert (len(answer.content), answer.headers["x-output-complete"]) == (size, "true")
    detail = site.admin.refused(404, "GET", f"/jobs/slurm:{linked}/output")["detail"]
    assert detail.endswith("link.out cannot be read: Permission denied.")


def test_nothing_is_done_until_an_admin_allows_it_or_while_the_web_is_root(
    attach, slurm, monkeypatch
):
    job = slurm.sbatch(slurm.bob, "true", "--hold")
    site = attach("[slurm]\ndiscover = true")
    for path, body in ("/jobs", {"script": "true"}), (f"/jobs/slurm:{job}/cancel", None):
        assert (
            "fairgate slurm allow jobs" in site.bob.refused(403, "POST", path, json=body)["detail"]
        )
    assert "Cancel" not in Visitor(site.cluster, slurm.bob).read(f"/jobs/slurm:{job}")
    site.admin.patch("/slurm", allow=["jobs"])
    assert (
        "no Unix account"
        in site.admin.refused(403, "POST", "/jobs", json={"script": "true"})["detail"]
    )
    monkeypatch.setattr(slurm_link, "is_root", lambda: True)
    assert "runs as root" in site.bob.refused(409, "POST", f"/jobs/slurm:{job}/cancel")["detail"]
    assert slurm.queue("%i") == [str(job)]


def test_the_privilege_is_narrow(slurm):
    def attempt(user, *command, request=None):
        done = subprocess.run(
            ["sudo", "-n", "-u", user, *command],
            input=json.dumps(request or {"verb": "check"}),
            env=slurm.environment,
            **run_as(pwd.getpwnam(slurm.worker)),
            cwd="/",
            capture_output=True,
            text=True,
        )
        return json.loads(done.stdout) if done.returncode == 0 else None

    assert attempt(slurm.alice, HELPER)["status"] == 0
    assert attempt("root", HELPER) is None
    assert attempt(slurm.alice, HELPER, "an argument") is None
    assert attempt(slurm.alice, "/bin/true") is None
    assert "UID_MIN" in attempt("daemon", HELPER)["err"]
    cancel_all = {"verb": "control", "action": "cancel", "job": "--me"}
    assert attempt(slurm.alice, HELPER, request=cancel_all)["err"] == "That is not a job's id."
