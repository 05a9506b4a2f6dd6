"""The demo site, with a synthetic past and a queue that keeps moving."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import func, select, update

from app.accounting import budgets
from app.accounting.schemas import BudgetSpec
from app.engine.changes import Change, NodeSet
from app.engine.model import Throttle
from app.engine.rules import Policy
from app.engine.simulation import History, Job, simulate
from app.identity import members
from app.identity.caller import OPERATOR
from app.identity.schemas import MemberChange
from app.inventory import catalog
from app.jobs import judging, submitting
from app.jobs.admission import Admitted
from app.jobs.judging import Submit
from app.jobs.models import jobs, submissions
from app.jobs.queue_limits import SUBMIT_LOCK
from app.jobs.schemas import JobRequest
from app.platform import counters
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Refusal
from app.policy import versions
from app.scheduling import feed, reservations
from app.site import (
    backdating,
    demo_billing,
    demo_directory,
    demo_emergency,
    demo_library,
    demo_notifications,
    demo_storage,
    demo_trials,
    demo_use,
    setup,
    synthetic,
)
from app.site.synthetic import HOUR_S, Arrival

ROLES = {"researcher": "Researcher", "pi": "PI", "committee": "Committee", "admin": "Admin"}
"""The users who get a sign-in link, with their roles."""

HISTORY = timedelta(days=90)
MAX_WAITING = 100
"""With this many synthetic jobs pending, no more arrive."""
MAX_CATCH_UP_S = 24 * HOUR_S

_OPENING = (
    ("pretrain", 1, 11_000, 30),
    ("connectome", 12, 9_500, 20),
    ("turbulence", 4, 7_300, 40),
    ("nozzle", 4, 6_100, 12),
    ("render", 3, 5_200, 6),
    ("denoise", 4, 4_400, 14),
    ("sweep", 10, 3_700, 12),
    ("segment", 2, 1_900, 9),
    ("full-aircraft", 30, 600, 6),
)
"""A habit, its size, seconds ago and hours to run. Whatever the hour of the first start, every
partition then has work, a user is at the GPU limit, and the last job waits with a reservation."""
_NEXT_ARRIVAL = "synthetic_s"
"""A counter that holds a moment: all that came before it was submitted. 0 on other sites."""
_SCRIPT = "#!/bin/bash\n#SBATCH {}\n# A synthetic job for simulated nodes.\ntrue\n"
_BATCH_FILE = "@echo off\nREM SBATCH {}\nREM A synthetic job for simulated nodes.\n"
_LABEL = update(submissions).where(among(submissions.c.id)).values(synthetic=True)
_WAITING = (
    select(func.count())
    .select_from(jobs.join(submissions, submissions.c.id == jobs.c.submission_id))
    .where(jobs.c.state == "pending", submissions.c.synthetic)
)


class _Submitted(NamedTuple):
    first_id: int
    arrival: Arrival
    admitted: Admitted
    tasks: list[tuple[int, int]]


def site_file_text() -> str:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return f"{text}\n{setup.this_machine()}"


def bring_to_life(tx: Tx) -> None:
    """For a demo that has just been set up."""
    now_s, start = int(tx.now.timestamp()), tx.now - HISTORY
    site = [*map(_in_service, feed.everything(tx))]
    _plan_maintenance(tx)
    opening = [
        synthetic.arrival(name, size, now_s - ago_s, run_h * HOUR_S)
        for name, size, ago_s, run_h in _OPENING
    ]
    usual = synthetic.arrivals(int(start.timestamp()) + 1, now_s, catalog.load(tx).zone)
    made = _submit(tx, sorted([*usual, *opening]))
    tasks = [task for each in made for task in _tasks(each)]
    past = [job for job, _ in tasks]
    history = _simulate(site, versions.rules_in_force(tx), past, now_s)
    backdating.backdate_site(tx, start)
    backdating.store_switches(tx, history.reboots)
    backdating.store_past(tx, past, history.runs, {job.id: code for job, code in tasks})

    wide_id = next(each.first_id for each in made if each.arrival is opening[-1])
    held = synthetic.arrival("group-stats", 4, now_s, HOUR_S / 2)
    after = synthetic.arrival("nozzle", 3, now_s, 2 * HOUR_S)
    renamed = after.options.replace("nozzle", "plot-results")
    waiting = [
        held._replace(options=f"{held.options} --hold"),
        after._replace(options=f"{renamed} -d afterany:{wide_id}"),
    ]
    _submit(tx, waiting)
    _manage_lab(tx)
    demo_use.fill(tx)
    demo_storage.fill(tx)
    for feature in (demo_directory, demo_library, demo_notifications):
        feature.fill(tx)
    demo_billing.fill(tx)
    demo_emergency.fill(tx)
    demo_trials.fill(tx)
    counters.take(tx, _NEXT_ARRIVAL, _next_arrival(tx, now_s))


def top_up_is_due(tx: Tx) -> bool:
    return 0 < counters.current(tx, _NEXT_ARRIVAL) <= tx.now.timestamp()


def top_up(tx: Tx) -> None:
    """Submits what has arrived since the last time, or in the last day if that is less."""
    tx.lock(SUBMIT_LOCK)
    if not top_up_is_due(tx):
        return
    due_s, end_s = counters.current(tx, _NEXT_ARRIVAL), int(tx.now.timestamp()) + 1
    if tx.run(_WAITING).scalar_one() < MAX_WAITING:
        start_s = max(due_s, end_s - MAX_CATCH_UP_S)
        _submit(tx, synthetic.arrivals(start_s, end_s, catalog.load(tx).zone))
    counters.take(tx, _NEXT_ARRIVAL, _next_arrival(tx, end_s) - due_s)


def _next_arrival(tx: Tx, start_s: int) -> int:
    end_s = start_s + MAX_CATCH_UP_S
    coming = synthetic.arrivals(start_s, end_s, catalog.load(tx).zone)
    return next((each.at_s for each in coming), end_s)


def _simulate(site: list[Change], policy: Policy, past: list[Job], until_s: int) -> History:
    """A partition at a time, which is much quicker and gives the same answer: the workload has no
    node, licence or limit that two partitions draw on."""
    whole = History()
    for partitions in dict.fromkeys(job.shape.partitions for job in past):
        its = [job for job in past if job.shape.partitions == partitions]
        part = simulate(site, policy, its, until_s=until_s)
        whole.runs += part.runs
        whole.reboots += [each for each in part.reboots if each.ready_s <= until_s]
    whole.runs.sort(key=lambda run: run.start_s)
    return whole


def _in_service(change: Change) -> Change:
    """No agent has reported yet."""
    if not isinstance(change, NodeSet):
        return change
    return NodeSet(
        change.node, change.node.mock, change.boot and change.boot._replace(pinned=False)
    )


def _plan_maintenance(tx: Tx) -> None:
    day = tx.now.astimezone(catalog.load(tx).zone).date() + timedelta(days=14)
    window = reservations.NewReservation(
        name="firmware",
        starts_at=f"{day}T08:00",
        duration_s=8 * HOUR_S,
        nodes="r440-[01-04]",
        maintenance=True,
        reason="An assumed window, to show how jobs are planned around one.",
    )
    reservations.create(tx, OPERATOR, window)


def _manage_lab(tx: Tx) -> None:
    """Set by the PI, who can therefore change them. Neither holds up a synthetic job."""
    pi = setup.caller_named(tx, "pi")
    budgets.set_budget(tx, pi, "imaging-lab", BudgetSpec(billing_units=2.5e9))
    members.set_member(tx, pi, "imaging-lab", "imaging-student", MemberChange(gpus=4))


def _submit(tx: Tx, arrivals: Iterable[Arrival]) -> list[_Submitted]:
    verdicts: dict[tuple[str, str], tuple[Submit, Admitted] | None] = {}
    judged, drawn = [], []
    for each in arrivals:
        if (key := (each.user, each.options)) not in verdicts:
            verdicts[key] = _admit(tx, *key)
        if verdict := verdicts[key]:
            submit, admitted = verdict
            tasks = each.tasks(admitted.resolved.array_size or 1)
            # A simulated node runs a job for the time that it is told the job requested.
            run_s = min(max(tasks)[0], admitted.shape.time_limit_s or HOUR_S)
            judged.append((submit, admitted._replace(requested_time_s=run_s)))
            drawn.append((each, admitted, tasks))
    results = zip(submitting.store(tx, judged), drawn, strict=True)
    made = [_Submitted(first, *each) for first, each in results if isinstance(first, int)]
    tx.run_among(_LABEL, [each.first_id for each in made])
    return made


def _admit(tx: Tx, user: str, options: str) -> tuple[Submit, Admitted] | None:
    """None if a visitor's changes have made the job impossible, or could give it a real node."""
    script = (_BATCH_FILE if "--os=windows" in options else _SCRIPT).format(options)
    try:
        submit = Submit(setup.caller_named(tx, user), JobRequest(script=script))
    except Refusal:
        return None
    admitted = judging.judge(tx, submit)
    if isinstance(admitted, Refusal) or not admitted.resolved.mock:
        return None
    return submit, admitted._replace(shape=replace(admitted.shape, may_use_local=False))


def _tasks(made: _Submitted) -> Iterable[tuple[Job, int]]:
    """Each with its exit code."""
    shape, owner = made.admitted.shape, made.admitted.owner
    limit = made.admitted.resolved.array_throttle
    throttle = Throttle(made.first_id, limit) if limit else None
    for job_id, (run_s, code) in enumerate(made.tasks, made.first_id):
        yield Job(job_id, made.arrival.at_s, run_s, shape, owner, throttle), code
