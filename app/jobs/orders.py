"""What an agent should be running: the answer to its watch."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate, takewhile
from operator import attrgetter
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import bindparam, func, select

from app import protocol
from app.engine.model import Allocation
from app.formats.patterns import expand_pattern
from app.formats.signals import parse_early_warning
from app.identity.models import accounts, users
from app.inventory import agents, boots
from app.inventory.agents import AgentCaller
from app.inventory.models import agents as agent_rows
from app.jobs import holdings, launch_orders, lookup, readings, staging
from app.jobs.environment import job_variables
from app.jobs.models import attempts, jobs, submissions
from app.jobs.schemas import ResolvedJob
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.isolation import isolating
from app.platform.records import quick

_MAX_ORDERS = 1000
_MAX_BYTES = 4 << 20

# One value of the wrong type would fail the whole answer, and so all of the agent's orders.
_VARIABLES = TypeAdapter(dict[str, str])
_NO_LAUNCH = protocol.Launch("", "", "", None, "", [], {}, None, None, None, False, 0, 0, [], None)

_STANDINGS = select(
    *agent_rows.c["id", "epoch", "last_boot_order_id", "last_launch_revision"],
    select(func.max(attempts.c.revision))
    .where(attempts.c.live, attempts.c.agent_id == agent_rows.c.id)
    .scalar_subquery(),
).where(among(agent_rows.c.id))
_MINE = (attempts.c.live, attempts.c.agent_id == bindparam("agent_id"))
_LIVE = select(attempts.c.id).where(*_MINE)
_CHANGED = (
    select(attempts.c.id, attempts.c.revision, submissions.c.size_bytes)
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .outerjoin(submissions, submissions.c.id == jobs.c.submission_id)
    .where(*_MINE, attempts.c.revision > bindparam("after"))
    .order_by(attempts.c.revision)
    .limit(_MAX_ORDERS)
)
_DETAILS = (
    select(
        attempts,
        jobs.c.label,
        jobs.c.name,
        jobs.c.submission_id,
        jobs.c.amendment_id,
        jobs.c.array_index,
        jobs.c.time_limit_s,
        users.c.name.label("user"),
        users.c.unix_name,
        accounts.c.name.label("account"),
    )
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .join(users, users.c.id == jobs.c.user_id)
    .join(accounts, accounts.c.id == jobs.c.account_id)
    .where(among(attempts.c.id))
    .order_by(attempts.c.revision)
)
_SUBMISSIONS = select(submissions).where(among(submissions.c.id))


class _Due(NamedTuple):
    answer: protocol.Orders
    """So far without its orders."""
    ids: Sequence[int] = ()
    remote_ids: Collection[int] = ()


def answer_watches(
    tx: Tx, watches: Sequence[tuple[AgentCaller, protocol.Watch]], heartbeat_s: float
) -> list[protocol.Orders]:
    """However many of the agents have no news, they cost one statement."""
    found = tx.run_among(_STANDINGS, {agent.id for agent, _ in watches}).all()
    standings = {row[0]: row for row in found}
    due = [_due(tx, agent, watch, standings[agent.id], heartbeat_s) for agent, watch in watches]
    remote_ids = {key for each in due for key in each.remote_ids}

    def orders_of(ids: Sequence[int]) -> list[protocol.Order]:
        there = launch_orders.orders(tx, [each for each in ids if each in remote_ids])
        return _orders(tx, [each for each in ids if each not in remote_ids]) + there

    wanted_by: dict[int, list[protocol.Orders]] = {}
    for each in due:
        for key in each.ids:
            wanted_by.setdefault(key, []).append(each.answer)
    orders, unreadable = isolating(orders_of, list(wanted_by))
    orders += [protocol.Order(each, _NO_LAUNCH, None, stop=True) for each in unreadable]
    for order in orders:
        for answer in wanted_by[order.attempt_id]:
            answer.orders.append(order)
    return [each.answer for each in due]


def _due(
    tx: Tx, agent: AgentCaller, watch: protocol.Watch, standing: Record, heartbeat_s: float
) -> _Due:
    """Revisions are taken under the queue lock, so none can commit behind the one returned."""
    _, epoch, last_boot_order_id, last_launch_revision, last_revision = standing
    reading_s = readings.spacing_s(tx, agent.id)
    answer = partial(protocol.Orders, heartbeat_s=heartbeat_s, reading_s=reading_s)
    census, after = None, watch.revision
    if watch.epoch != epoch:
        live = tx.run(_LIVE, {"agent_id": agent.id}).scalars()
        ids = [*live, *launch_orders.live_ids(tx, agent.id)]
        census, after = protocol.Census(agents.nodes_of(tx, agent), ids), 0
    elif after >= max(last_boot_order_id, last_launch_revision, last_revision or 0):
        return _Due(answer(epoch, after))
    changed = list(tx.run(_CHANGED, {"agent_id": agent.id, "after": after}))
    remote = []
    if last_launch_revision > after:
        remote = launch_orders.changed(tx, agent.id, after, _MAX_ORDERS)
        changed = sorted(changed + remote, key=attrgetter("revision"))[:_MAX_ORDERS]
    weights = accumulate((row.size_bytes or 0 for row in changed), initial=0)
    rows = changed[: len(list(takewhile(lambda weight: weight < _MAX_BYTES, weights)))]
    revision = rows[-1].revision if rows else after
    booting = boots.orders_after(tx, agent.id, after) if last_boot_order_id > after else []
    if len(rows) == len(changed) < _MAX_ORDERS:  # or else the boot orders come again with the rest
        revision = max(revision, last_boot_order_id, last_launch_revision)
    bare = answer(epoch, revision, census=census, boots=booting)
    return _Due(bare, [row.id for row in rows], [row.id for row in remote])


def _orders(tx: Tx, attempt_ids: Sequence[int]) -> list[protocol.Order]:
    rows = quick(tx.run_among(_DETAILS, attempt_ids).all())
    held = holdings.of_attempts(tx, attempt_ids, strict=True)
    found = quick(tx.run_among(_SUBMISSIONS, {row.submission_id for row in rows}).all())
    submitted = {row.id: row for row in found}
    asked = {row.id: _asked(row) for row in found}
    amended = {key: _asked(row) for key, row in lookup.amendments_of(tx, rows).items()}
    return [
        protocol.Order(
            attempt_id=row.id,
            launch=_launch(
                row,
                submitted[row.submission_id],
                *(amended[row.amendment_id] if row.amendment_id else asked[row.submission_id]),
                held[row.id],
            ),
            warning=row.warning,
            grace_s=max((row.stop_by - tx.now).total_seconds(), 0) if row.warning else 0.0,
            time_limit_s=row.time_limit_s,
            stop=row.stop_as is not None,
            elapsed_s=row.started_at and max((tx.now - row.started_at).total_seconds(), 0),
            signals=[protocol.Signal(**each) for each in row.signals or ()],
        )
        for row in rows
    ]


def _early_signal(job: ResolvedJob) -> protocol.EarlySignal | None:
    if job.signal is None or job.os != "linux":
        return None
    name, before_s, script_only = parse_early_warning(job.signal)
    wanted = protocol.Signal(0, name, "script" if script_only else "steps")
    return protocol.EarlySignal(wanted, before_s)


def _asked(request: Record) -> tuple[ResolvedJob, int | None]:
    return ResolvedJob(**request.resolved), request.requested_time_s


def _launch(
    attempt: Record,
    submission: Record,
    job: ResolvedJob,
    requested_time_s: int | None,
    held: Sequence[Allocation],
) -> protocol.Launch:
    def path(pattern: str | None) -> str | None:
        return pattern and expand_pattern(
            pattern,
            job_id=attempt.job_id,
            array_id=submission.id,
            array_index=attempt.array_index,
            name=attempt.name,
            user=attempt.unix_name or attempt.user,
            node=held[0].node,
            windows=job.os == "windows",
        )

    return protocol.Launch(
        label=attempt.label,
        node=held[0].node,
        user=attempt.user,
        unix_name=attempt.unix_name,
        script=submission.script,
        arguments=job.arguments or [],
        environment=_VARIABLES.validate_python(submission.environment)
        | job_variables(attempt, job, held)
        | staging.variables(job),
        workdir=job.workdir,
        output_path=path(job.output),
        error_path=path(job.error),
        append=job.open_mode == "append",
        millicpus=held[0].millicpus,
        memory_mb=held[0].memory_mb,
        gpu_indexes=list(held[0].gpu_indexes),
        requested_time_s=requested_time_s,
        os=job.os,
        interpreter=job.interpreter,
        job_id=attempt.job_id,
        node_count=len(held),
        login=submission.login,
        early_signal=_early_signal(job),
        staged=job.stage,
        results=job.results or [],
    )
