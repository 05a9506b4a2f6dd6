"""What each kind of grant would do, found by playing the queue forward with it and without it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import ceil, inf
from typing import get_args

from app.emergencies import hardware, in_slurm, requests, terms, views
from app.emergencies.schemas import (
    Affected,
    EmergencyView,
    LabEffect,
    Narrowing,
    Outcome,
    Preview,
)
from app.engine.changes import Change, GrantsSet, JobRemoved, JobWaiting
from app.engine.emergencies.rehearsal import Rehearsed, rehearse
from app.engine.model import NO_END, Grant, GrantKind, Owner, Shape
from app.engine.state import State
from app.formats import hostlist, units
from app.identity.caller import Caller
from app.jobs import lookup
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.policy import versions
from app.scheduling import feed

_MAX_NAMED = 100
_MAX_PASSES, _MIN_PASSES = 300, 20
_WORK = 300_000
"""Passes times nodes and lanes, for one rehearsal."""
_AFTERMATH_S = 60 * 86400
_FIRST_STAND_IN = 10**15
_MAX_STAND_INS = 20_000
_NOTICEABLE_S = 1


def preview(tx: Tx, caller: Caller, number: int, less: Narrowing) -> Preview:
    requests.require_approver(caller, "preview an emergency")
    asked = views.get(tx, caller, number)
    requests.require_waiting(asked)
    if in_slurm.covers(tx, grant := terms.grant_of(tx, asked, less)):
        return in_slurm.preview(tx, asked, grant)
    stage = _Stage(tx, asked, grant)
    outcomes = [stage.outcome(kind) for kind in get_args(GrantKind)]
    return Preview(
        deadline=asked.deadline,
        work_jobs=len(stage.work),
        resolution_s=stage.step_s,
        without=stage.judge(None, stage.baseline),
        grants=outcomes,
        mildest=next((each.kind for each in outcomes if each.meets_deadline), None),
    )


class _Stage:
    def __init__(self, tx: Tx, asked: EmergencyView, grant: Grant) -> None:
        self._tx, self._asked, self._grant = tx, asked, grant
        self._rules, self._now = versions.rules_in_force(tx), tx.now.timestamp()
        self._present: list[Change] = list(feed.everything(tx))
        self._state = state = State()
        for change in self._present:
            state.apply(change)
        self._again = feed.as_requeued(tx, state.running)
        self.work = hardware.waiting_under(state, grant)
        if asked.run_s:  # which is then taken to include the jobs that wait
            self._present += [JobRemoved(job.job_id) for job in self.work]
            self.work = list(self._stand_ins(asked.run_s))
            self._present += self.work
        passes = min(
            max(_WORK // (len(state.nodes) + len(state.lanes) + 1), _MIN_PASSES), _MAX_PASSES
        )
        self._until, self.step_s = grant.ends_at + _AFTERMATH_S, 0
        if len(state.running) + len(state.waiting) + len(self.work) > passes:
            self._until = 2 * grant.ends_at - grant.starts_at
            self.step_s = ceil((self._until - self._now) / passes)
        self.baseline = self._rehearse()

    def outcome(self, kind: GrantKind) -> Outcome:
        grant = replace(self._grant, kind=kind)
        if kind == "reservation":
            try:
                grant = hardware.as_reservation(self._state, self._rules, grant)
            except Conflict as refusal:
                return Outcome(kind=kind, summary=refusal.message, obstacle=refusal.message)
        played = self._rehearse(grant)
        outcome = self.judge(kind, played)
        outcome.nodes = hostlist.fold(grant.nodes)
        rules = versions.in_force(self._tx).policy.emergencies
        outcome.surcharge_percent = rules.surcharge_percent(kind)
        self._count_the_cost(outcome, played)
        return outcome

    def judge(self, kind: GrantKind | None, played: Rehearsed) -> Outcome:
        """Whether the work is done in time."""
        if not self.work:
            return Outcome(kind=kind, summary="The lab has no job waiting that it would cover.")
        start = min(played.starts.get(job.job_id, inf) for job in self.work)
        end = max(played.ends.get(job.job_id, inf) for job in self.work)
        spare_s = self._asked.deadline.timestamp() - end
        if end >= NO_END:
            summary = "The deadline would be missed, with no end of the work in sight."
        elif spare_s >= 0:
            summary = f"The deadline would be met, with {units.human_duration(spare_s)} to spare."
        else:
            summary = f"The deadline would be missed by {units.human_duration(-spare_s)}."
        return Outcome(
            kind=kind,
            summary=summary,
            meets_deadline=spare_s >= 0,
            work_starts_at=terms.moment_of(start) if start < NO_END else None,
            work_ends_at=terms.moment_of(end) if end < NO_END else None,
        )

    def _rehearse(self, *grant: Grant) -> Rehearsed:
        present = [*self._present, GrantsSet((*self._state.grants.values(), *grant))]
        return rehearse(present, self._rules, (self._now, self._until), self._again, self.step_s)

    def _stand_ins(self, run_s: int) -> Iterator[JobWaiting]:
        """A job for each node's share, in as many runs as its partition's time limit calls for."""
        grant, state, ids = self._grant, self._state, count(_FIRST_STAND_IN)
        qos = versions.in_force(self._tx).policy.default_qos
        owner = Owner(min(grant.users, default=self._asked.asked_by), grant.account, qos)
        shares = hardware.shares(state, self._rules, grant)
        # With less than it asked for, the same work takes longer.
        asked = self._asked
        run_s = ceil(
            run_s * (asked.gpus / grant.gpus if grant.gpus else asked.cpus * 1000 / grant.millicpus)
        )
        for node, partition, millicpus, gpus in sorted(
            shares, key=lambda each: each[2:], reverse=True
        ):
            kept = 0 if gpus else node.gpus * self._rules.gpu_reserve.millicpus
            longest_s = min(
                state.partitions[partition].max_time_s or inf, grant.ends_at - grant.starts_at
            )
            runs = min(ceil(run_s / longest_s), max(_MAX_STAND_INS // len(shares), 1))
            shape = Shape(
                (partition,),
                node.os,
                millicpus_per_task=max(min(millicpus, node.millicpus - kept), 1),
                memory_mb=1,
                gpus_per_node=gpus,
                time_limit_s=ceil(run_s / runs),
            )
            for _ in range(runs):
                yield JobWaiting(next(ids), shape, 0, grant.starts_at, None, owner, grant.starts_at)

    def _count_the_cost(self, outcome: Outcome, played: Rehearsed) -> None:
        state, own = self._state, {job.job_id for job in self.work}
        delays = {
            job_id: delay_s
            for job_id, start in self.baseline.starts.items()
            if job_id in state.waiting and job_id not in own
            if (delay_s := played.starts.get(job_id, inf) - start) >= _NOTICEABLE_S
        }
        lost = {job_id: lost_s for job_id, lost_s in played.lost_s.items() if job_id not in own}
        outcome.delayed_count, outcome.preempted_count = len(delays), len(lost)
        outcome.delayed = self._named(delays, "delay_s")
        outcome.preempted = self._named(lost, "lost_s")
        by_lab: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for place, seconds in enumerate((delays, lost)):
            for job_id, each in seconds.items():
                by_lab[self._owner(job_id).account][place].append(each)
        outcome.labs = [
            LabEffect(
                account=account,
                delayed=len(its_delays),
                preempted=len(its_losses),
                longest_delay_s=_whole(max(its_delays, default=0)),
            )
            for account, (its_delays, its_losses) in sorted(by_lab.items())
        ]
        outcome.summary += f" {_cost(len(delays), len(lost))}"

    def _named(self, seconds: dict[int, float], field: str) -> list[Affected]:
        worst = sorted(seconds, key=lambda job_id: (-seconds[job_id], job_id))[:_MAX_NAMED]
        labels = lookup.labels_of(self._tx, worst)
        return [
            Affected(
                job=labels[job_id], user=user, account=account, **{field: _whole(seconds[job_id])}
            )
            for job_id in worst
            for user, account, _ in [self._owner(job_id)]
        ]

    def _owner(self, job_id: int) -> Owner:
        return (self._state.waiting.get(job_id) or self._state.running[job_id]).owner


def _whole(seconds: float) -> int | None:
    return round(seconds) if seconds < inf else None


def _cost(delayed: int, preempted: int) -> str:
    harms = [
        f"{units.plural(jobs, 'job')} would be {harm}"
        for jobs, harm in ((preempted, "preempted"), (delayed, "delayed"))
        if jobs
    ]
    return f"{' and '.join(harms)}." if harms else "No job would be delayed or preempted."
