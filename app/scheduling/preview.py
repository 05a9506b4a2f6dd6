"""What would happen to a request, without submitting it."""

from dataclasses import replace
from itertools import islice

from app.accounting import standings
from app.billing import compute
from app.engine import blockers
from app.engine.forecast import Turn
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import admission, applications, handover, reading, reasons
from app.jobs.admission import Admitted
from app.jobs.schemas import JobRequest
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Refusal
from app.scheduling import scene
from app.scheduling.schemas import PartitionEstimate, Preview, Quote

_MAX_PARTITIONS = 30
_UNTIMED = Turn(None, blockers.Blocker("resources"))


def preview(tx: Tx, caller: Caller, request: JobRequest, *, timed: bool = True) -> Preview:
    """Unless it is `timed`, it runs no pass, and so says nothing of when the job would start."""
    asked = reading.read(request)
    applications.lay_on(tx, asked)
    options = asked.options.model_copy()  # admission changes them
    admitted = handover.admit(tx, caller, asked)
    turn, is_urgent = _turn(tx, admitted) if timed else (_UNTIMED, False)
    if _is_now(turn) and not (is_urgent or admitted.array):
        admitted = admitted._replace(surcharge=None)
    elsewhere = []
    own = [] if admitted.for_slurm or not timed else catalog.load(tx).partitions_of("fairgate")
    for name in islice((each.name for each in own), _MAX_PARTITIONS):
        there, its_turn = admitted, turn
        if (name,) != admitted.shape.partitions:
            moved = options.model_copy(update={"partition": name})
            try:
                there = admission.admit(
                    tx, caller, replace(asked, options=moved, warnings=[], trial=True)
                )
            except Refusal:
                continue
            its_turn, _ = _turn(tx, there)
        elsewhere.append(
            PartitionEstimate(
                partition=name,
                starts_now=_is_now(its_turn),
                estimated_start=reasons.start_of(its_turn, tx.now),
                time_limit_s=there.shape.time_limit_s,
                mock=there.resolved.mock,
            )
        )
    rate, limit_s = admitted.units_per_s, admitted.shape.time_limit_s
    extra = admitted.surcharge
    most = limit_s and rate * (limit_s + (extra.adds_s(tx.now, limit_s) if extra else 0))
    cost = most and most * (admitted.resolved.array_size or 1)
    now = (admitted.for_slurm and standings.in_slurm(tx)) or standings.current(tx)
    lab = now.what_if(admitted.owner.account)
    price = compute.quote(tx, admitted)
    quote = Quote(
        starts_now=_is_now(turn),
        estimated_start=reasons.start_of(turn, tx.now),
        reason=None if _is_now(turn) or not timed else _reason(tx, admitted, turn),
        partitions=elsewhere,
        billing_units_per_hour=round(rate * (extra.factor if extra else 1) * 3600, 6),
        max_billing_units=most and round(most, 6),
        total_billing_units=cost and round(cost, 6),
        currency=price.currency,
        cost_per_hour=price.per_hour,
        max_cost=price.at_limit,
        total_cost=price.for_all_tasks,
        emergency_id=extra.emergency_id if extra else None,
        surcharge_percent=extra.percent if extra else 0,
        score=now.scores[admitted.owner.account, ""] if now.from_slurm else lab.score(),
        score_after=None if cost is None else lab.after_using(cost),
    )
    return Preview(job=admitted.resolved, warnings=admitted.warnings, quote=quote)


def _turn(tx: Tx, admitted: Admitted) -> tuple[Turn, bool]:
    """With whether it would go under an emergency's grant."""
    if admitted.resolved.hold:
        return Turn(None, blockers.Blocker("held")), False
    if admitted.for_slurm:
        return Turn(None, blockers.Blocker("resources")), False
    if admitted.resolved.dependency:
        return Turn(None, blockers.Blocker("dependency", admitted.resolved.dependency[:200])), False
    job = scene.as_waiting(admitted, counters.current(tx, "job") + 1, tx.now.timestamp())
    prospect = scene.prospect(tx, job)
    return prospect.turn(job), prospect.grant is not None


def _is_now(turn: Turn) -> bool:
    return turn.blocker.kind == "next_pass"


def _reason(tx: Tx, admitted: Admitted, turn: Turn) -> str:
    if admitted.for_slurm:
        return "Slurm judges it once it is submitted, and then says when it should start."
    labels = reasons.labels_for(tx, [turn.blocker])
    when, now = catalog.load(tx).moment, tx.now.timestamp()
    return blockers.sentence(turn.blocker, admitted.shape, labels, when, now=now)
