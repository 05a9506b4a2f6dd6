"""The demo site, and some work for its simulated nodes."""

from pathlib import Path

from sqlalchemy import select

from app.jobs import states, submitting
from app.jobs.models import jobs
from app.jobs.schemas import JobRequest
from app.jobs.submitting import Submit
from app.platform.database import Tx
from app.platform.errors import Refusal
from app.site import setup

ROLES = {"researcher": "Researcher", "pi": "PI", "committee": "Committee", "admin": "Admin"}
"""The users who get a sign-in link, with their roles."""

# Each partition keeps room, so that a visitor's own job starts at once.
_SAMPLE_JOBS = (
    ("researcher", "-J recon-all -p basic -c 8 --mem=32G -t 5:00:00 --array=1-24%9"),
    ("researcher", "-J segment -p rtx8000 -c 6 --mem=96G --gres=gpu:2 -t 9:00:00"),
    ("researcher", "-J group-stats -p basic -c 4 --mem=16G -t 1:00:00 --hold"),
    ("imaging-postdoc", "-J connectome -p bigmem -c 12 --mem=600G -t 20:00:00"),
    ("imaging-postdoc", "-J denoise -p rtx6000 -c 8 --mem=128G --gres=gpu:3 -t 6:00:00"),
    ("imaging-postdoc", "-J quality-check -p basic -c 2 --mem=4G -t 1 --array=1-4"),
    ("learning-student", "-J pretrain -p dgx-a100 -c 96 --mem=768G --gres=gpu:8 -t 2-0"),
    ("learning-pi", "-J finetune -p dgx-a100 -c 32 --mem=256G --gres=gpu:3 -t 14:00:00"),
    ("learning-student", "-J sweep -p rtx8000 -c 4 --mem=64G --gres=gpu:2 -t 4:00:00 -a 1-12%7"),
    ("cfd-student", "-J wing-mesh -p basic -N 6 --ntasks-per-node=24 --mem=200G -t 1-0"),
    ("cfd-pi", "-J nozzle -p queensgate -N 5 --ntasks-per-node=4 -t 12:00:00"),
)


def site_file_text() -> str:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return f"{text}\n{setup.this_machine()}"


def submit_sample_jobs(tx: Tx) -> None:
    """Fills an idle demo. A job that a visitor's changes have made impossible is left out."""
    in_play = jobs.c.state.in_(("pending", *states.ON_NODES))
    if tx.run(select(jobs.c.id).where(in_play).limit(1)).first():
        return
    judged = []
    for user, options in _SAMPLE_JOBS:
        script = f"#!/bin/bash\n#SBATCH {options}\n# A synthetic job for simulated nodes.\ntrue\n"
        try:
            submit = Submit(setup.caller_named(tx, user), JobRequest(script=script))
        except Refusal:
            continue
        judged.append((submit, submitting.judge(tx, submit)))
    submitting.store(tx, judged)
