"""Holds the large site to docs/promises.md while its processes are killed one after another.

Meanwhile clients submit real jobs, jobs that preempt, and jobs that switch nodes' systems; past
months are drafted; and a history is imported. A broken promise raises an AssertionError.
"""

import gzip
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx
from sqlalchemy import func, select, update

from app.billing import drafting, months
from app.billing.models import invoices
from app.inventory.models import agents, nodes
from app.jobs import states
from app.jobs.models import allocations, attempts, job_events, jobs
from app.platform import outbox
from app.site.demo_history import sacct_lines
from app.status import pulses
from app.switching.models import switches
from benchmarks.figures import Figure
from benchmarks.scale import layout
from benchmarks.scale.layout import Size
from benchmarks.scale.site import PATIENCE_S, LargeSite, large_site
from tests.faults import test_under_load as faults
from tests.faults.load import Load
from tests.support.waiting import until

SILENCE_S, GRACE_S = 30, 45
_PAUSE_S = 1.5
_IN_PLAY = "mock1"
"""The agent that is killed, and later frozen. It has the GPU nodes."""
_FAULTS: dict[str, Callable[[Any, Any], None]] = {
    "the API is killed": faults.kill_the_api,
    "the scheduler is killed": faults.killing("scheduler"),
    "the worker is killed": faults.killing("worker"),
    "beat is killed": faults.killing("beat"),
    "Redis is killed": faults.kill_redis,
    "Redis is flushed": faults.flush_redis,
    "PostgreSQL is killed": faults.kill_postgres,
    "the agent of 1,000 nodes is killed": faults.killing(_IN_PLAY),
    "the dual-boot nodes' agent is killed": faults.killing("dual"),
    "the real agent is killed": faults.killing("real"),
}
_PULSES = {"the worker is killed": "io", "beat is killed": pulses.BEAT}
_SHORT = {"script": "true", "time_limit_s": 2}
_PREEMPTING_THERE: dict[str, Any] = _SHORT | {"partition": "gpu", "qos": "high", "gpus": 1}
_REQUESTS: Sequence[dict[str, Any]] = (
    _SHORT | {"partition": "cpu", "qos": "high", "cpus_per_task": 4},
    _SHORT | {"partition": "dual", "nodes": 12, "os": "linux"},
    _PREEMPTING_THERE,
    _SHORT | {"partition": "cpu", "qos": "high", "nodes": 2},
    _SHORT | {"partition": "dual", "nodes": 8, "os": "windows", "script": "echo"},
    _SHORT | {"partition": "cpu", "qos": "high", "array": "1-3"},
    _SHORT | {"partition": "cpu", "qos": "high", "cpus_per_task": 8},
)


def check(sizes: Sequence[Size], databases: Sequence[str], keep: Path | None) -> Iterator[Figure]:
    """At the largest of the sizes."""
    size = max(sizes, key=lambda each: each.nodes)
    for database in databases:
        limits = {"node_silence_s": SILENCE_S, "node_grace_s": GRACE_S}
        with large_site(size, database, keep, **limits) as site:
            site.start()
            for figure in _endure(site):
                yield replace(figure, what=f"{database}, {size.name}: {figure.what}")


def _endure(site: LargeSite) -> Iterator[Figure]:
    size = site.size
    site.fill()
    site.queue_more()
    damaged = _damage_a_waiting_job(site)
    load = Load(site.admin, site.database, site.site.folder, _REQUESTS, _PAUSE_S)
    with load:
        load.wait_for_jobs()
        imported = _start_an_import(site)
        drafted: list[str] = []
        for name, fault in _FAULTS.items():
            if site.postgres or fault is not faults.kill_postgres:
                drafted += _draft_another_month(site, drafted)
                fault(site, load)
                restarted_at = datetime.now(UTC)
                yield Figure(f"{name}: a new job has run after", _recovery_s(site), "s")
                _wait_until_back(site, _PULSES.get(name), restarted_at)
        _no_server_fault_cost_an_attempt(site)
    yield from _silence(site)
    _mend(site, damaged)
    _work_is_done(site, imported, drafted)
    _switches_were_safe(site)
    ran = load.check(from_job_id=size.finished + 1)
    filled = site.count(jobs, jobs.c.id > size.finished, jobs.c.array_index.is_not(None))
    assert filled >= 2 * size.running, "some of the arrays' tasks are gone"
    preempted = site.count(attempts, attempts.c.outcome == "preempted")
    assert preempted, "no job was preempted"
    yield Figure("jobs submitted through all that, each completed once", len(ran), "")
    yield Figure("submissions that were refused or unanswered, and repeated", load.failures, "")
    yield Figure("jobs preempted", preempted, "")
    yield Figure("switches", site.count(switches, switches.c.state == "verified"), "")
    yield Figure("invoices drafted", site.count(invoices, invoices.c.month.in_(drafted)), "")
    yield Figure("jobs imported", site.count(jobs, jobs.c.source == "sacct"), "")


def _recovery_s(site: LargeSite) -> float:
    """From the restart until a real job that is submitted then has completed."""
    began, user = time.perf_counter(), site.as_user(layout.user(0, 0))
    once = {"json": {"script": "true", "partition": "real"}}
    once["headers"] = {"Idempotency-Key": str(began)}

    def has_run() -> bool:
        with suppress(httpx.TransportError):
            answer = user.send("POST", "/jobs", **once)
            assert answer.status_code in (201, 503), answer.text
            return bool(answer.json().get("state") == "completed")
        return False

    until(has_run, "a new job to run", PATIENCE_S)
    return time.perf_counter() - began


def _wait_until_back(site: LargeSite, pulse: str | None, since: datetime) -> None:
    """Before the next fault: a process refuses to start without Redis or the database, and there
    is no service manager here to start it again."""

    def is_heard() -> bool:
        with site.database.read() as tx:
            return pulse is None or pulses.latest(tx)[pulse] > since

    until(is_heard, f"a pulse of {pulse}", PATIENCE_S)
    site.site.wait_until_healthy()


def _damage_a_waiting_job(site: LargeSite) -> Any:
    """It must be held, and every pass must go on without it."""
    with site.database.write() as tx:
        last = select(jobs).where(jobs.c.state == "pending").order_by(jobs.c.id.desc()).limit(1)
        job = tx.run(last).one()
        tx.run(update(jobs).where(jobs.c.id == job.id).values(submission_id=None))
        outbox.post(tx, "job", [job.id])
    held = (jobs.c.id == job.id, jobs.c.state == "held")
    until(lambda: site.count(jobs, *held), "the damaged job to be held", PATIENCE_S)
    return job


def _mend(site: LargeSite, job: Any) -> None:
    with site.database.write() as tx:
        tx.run(update(jobs).where(jobs.c.id == job.id).values(submission_id=job.submission_id))


def _start_an_import(site: LargeSite) -> Any:
    lines = sacct_lines(site.size.running, datetime.now(UTC) - timedelta(days=300), 60)
    file = gzip.compress("".join(f"{line}\n" for line in lines).encode(), compresslevel=1)
    return site.admin.call("POST", "/imports", params={"timezone": "UTC"}, content=file)["id"]


def _draft_another_month(site: LargeSite, drafted: Sequence[str]) -> list[str]:
    """Two in all, one at a time: a month has 120,000 jobs."""
    with site.database.read() as tx:
        if drafting.owing(tx) or len(drafted) >= 2:
            return []
    month = str(months.of(datetime.now(UTC).date()).plus(-2 - len(drafted)))
    site.admin.post(f"/invoices/months/{month}/draft")
    return [month]


def _no_server_fault_cost_an_attempt(site: LargeSite) -> None:
    """Only a real agent that is killed in the instant before a start may lose one."""
    on_a_mock = attempts.c.agent_id.in_(select(agents.c.id).where(agents.c.name != "real"))
    lost = site.count(
        attempts, attempts.c.id > site.size.finished, attempts.c.outcome == "lost", on_a_mock
    )
    assert not lost, f"{lost} attempts were lost, though no node was silent"


def _silence(site: LargeSite) -> Iterator[Figure]:
    with site.database.read() as tx:
        agent_id = tx.run(select(agents.c.id).filter_by(name=_IN_PLAY)).scalar_one()
    its, recent = attempts.c.agent_id == agent_id, attempts.c.id > site.size.finished
    # One that is preempted on the frozen agent keeps that as its cause.
    cause = func.coalesce(attempts.c.stop_reason, "Its node stopped answering")
    agent = site.services[_IN_PLAY].process
    agent.send_signal(signal.SIGSTOP)
    site.as_user(layout.user(0, 0)).post("/jobs", **_PREEMPTING_THERE)
    until(lambda: not site.count(attempts, its, attempts.c.live), "its jobs to go", PATIENCE_S)
    with site.database.read() as tx:
        heard = tx.run(select(agents.c.last_seen_at).filter_by(id=agent_id)).scalar_one()
        lost = tx.run(
            select(attempts.c.id, attempts.c.stop_as, jobs.c.requeue, *job_events.c["state", "at"])
            .join_from(attempts, jobs)
            .join(job_events)
            .where(recent, its, attempts.c.outcome == "lost")
            .where(
                job_events.c.message.startswith(cause), job_events.c.state.not_in(states.ON_NODES)
            )
        ).all()
        every = tx.run(select(attempts).where(recent, its, attempts.c.outcome == "lost")).all()
    assert site.count(nodes, nodes.c.agent_id == agent_id, nodes.c.online) == 0
    waited_s = min((row.at - heard).total_seconds() for row in lost)
    assert waited_s >= GRACE_S, f"jobs were given up after {waited_s} s"
    fates = Counter((row.requeue, row.state) for row in lost)
    assert fates.keys() == {(True, "pending"), (False, "node_failed")}, fates
    told_to = Counter(row.stop_as for row in lost)
    assert told_to.keys() == {None, "preempted"}, f"the jobs had been told to stop as {told_to}"
    told = Counter(row.id for row in lost)
    amiss = [(told[row.id], row) for row in every if told[row.id] != 1]
    assert not amiss, f"these lack their one event: {amiss[:3]}"
    yield Figure(
        f"a frozen agent's {len(lost):,} jobs are given up after", waited_s, "s", None, GRACE_S
    )
    began = time.perf_counter()
    agent.send_signal(signal.SIGCONT)
    running = (allocations.c.live, attempts.c.started_at.is_not(None))
    at_work = nodes.c.id.in_(select(allocations.c.node_id).join(attempts).where(*running))
    most = 0.9 * layout.NODES_TO_AN_AGENT
    until(
        lambda: site.count(nodes, nodes.c.agent_id == agent_id, at_work) >= most,
        "new work there",
        PATIENCE_S,
    )
    yield Figure(
        "once it thaws, nine in ten of its nodes have work after", time.perf_counter() - began, "s"
    )


def _work_is_done(site: LargeSite, import_id: int, drafted: Sequence[str]) -> None:
    def is_drafted() -> bool:
        with site.database.read() as tx:
            return not drafting.owing(tx)

    def outcome() -> Any:
        found = site.admin.get(f"/imports/{import_id}")
        return found if found["operation"]["ended_at"] else None

    found = until(outcome, "the import to end", PATIENCE_S)
    assert found["state"] == "succeeded", found
    assert site.count(jobs, jobs.c.source == "sacct") == site.size.running
    until(is_drafted, "the months to be drafted", PATIENCE_S)
    with site.database.read() as tx:
        counts = select(func.count(), func.count(invoices.c.account_id.distinct()))
        for month in drafted:
            made, labs = tx.run(counts.where(invoices.c.month == month)).one()
            assert made == labs == site.size.labs, f"{month} has {made} invoices for {labs} labs"


def _switches_were_safe(site: LargeSite) -> None:
    """None began on a busy node, was tried twice, failed, or left its node behind."""
    waiting = (jobs.c.state.in_(states.ACTIVE), jobs.c.partition == "dual")
    until(lambda: not site.count(jobs, *waiting), "the dual-boot jobs to end", PATIENCE_S)
    until(lambda: not site.count(switches, switches.c.live), "the switches to end", PATIENCE_S)
    began = switches.c.began_at.is_not(None)
    for os in ("linux", "windows"):
        assert site.count(switches, began, switches.c.to_os == os), f"no node went to {os}"
    assert not site.count(
        switches, began, (switches.c.state != "verified") | (switches.c.tries > 1)
    )
    together = switches.join(allocations, allocations.c.node_id == switches.c.node_id).join(
        attempts
    )
    overlap = (
        attempts.c.assigned_at < switches.c.ended_at,
        attempts.c.ended_at > switches.c.began_at,
    )
    assert not site.count(together, *overlap), "a node rebooted under a job"
    assert not site.count(nodes, ~nodes.c.online | nodes.c.held_as.is_not(None))
