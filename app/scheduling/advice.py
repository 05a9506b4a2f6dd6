"""Changes that would start a waiting job sooner. Each is admitted and put to the engine first."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from math import ceil, inf
from typing import Any

from app.engine.changes import JobWaiting
from app.engine.forecast import Turn
from app.engine.prospect import Prospect
from app.formats import units
from app.inventory import catalog
from app.jobs import changing, reasons
from app.platform.database import Record, Tx
from app.platform.errors import Refusal
from app.policy import versions
from app.scheduling import scene
from app.scheduling.schemas import Advice

_MOST = 3
_MAX_PARTITIONS = 10
_WORTHWHILE_S = 60
_NOT_A_MATTER_OF_ROOM = ("next_pass", "preempting", "begin", "throttle", "idle_queue")
_CONDITIONS = {
    "gpu_type": "Take any type of GPU",
    "constraint": "Drop its constraint",
    "node_list": "Drop its list of nodes",
    "exclude_nodes": "Exclude no nodes",
    "exclusive": "Share its nodes",
}
_DEAD_ENDS = {
    "no_qos": ("Give it the default QOS", "qos"),
    "reservation_gone": ("Drop its reservation", "reservation"),
}
"""Blockers that only one change cures."""
_SIZES: dict[str, tuple[int, Callable[[int], str]]] = {
    "memory_mb": (1024, lambda mb: f"{units.human_memory(mb)} of memory"),
    "gpus": (1, lambda count: f"{units.plural(count, 'GPU')} on each node"),
    "gpus_per_job": (1, lambda count: units.plural(count, "GPU")),
    "cpus_per_task": (1, lambda count: f"{units.plural(count, 'CPU')} for each task"),
    "nodes": (1, lambda count: units.plural(count, "node")),
    "tasks": (1, lambda count: units.plural(count, "task")),
}
"""Each option, its step, and how to say an amount of it."""

Idea = tuple[str, dict[str, Any]]


def for_job(tx: Tx, job: Record, prospect: Prospect, turn: Turn) -> list[Advice]:
    """Those that start it now come first, and among them the smallest change."""
    if turn.blocker.kind in _NOT_A_MATTER_OF_ROOM:
        return []
    trials = _Trials(tx, job, prospect)
    found = []
    cure = _DEAD_ENDS.get(turn.blocker.kind)
    for lead, change in [(cure[0], {cure[1]: None})] if cure else trials.ideas():
        after = trials.turn(change)
        if after is None or after.start is None:
            continue
        now, gain_s = after.blocker.kind == "next_pass", (turn.start or inf) - after.start
        if now or gain_s >= _WORTHWHILE_S:
            wait = units.human_duration(max(after.start - tx.now.timestamp(), 1))
            sentence = (
                f"{lead} and it starts now." if now else f"{lead} and it should start in {wait}."
            )
            start = reasons.start_of(after, tx.now)
            found.append(
                Advice(sentence=sentence, change=change, starts_now=now, estimated_start=start)
            )
    return sorted(found, key=lambda each: each.estimated_start or tx.now)[:_MOST]


class _Trials:
    def __init__(self, tx: Tx, job: Record, prospect: Prospect) -> None:
        self._tx, self._prospect = tx, prospect
        self._request = changing.request_of(tx, job)

    def ideas(self) -> Iterator[Idea]:
        options, shape = self._request.options, self._prospect.job.shape
        if limit_s := self._prospect.longest_now_s():
            yield f"Ask for {units.human_duration(limit_s)} or less", {"time_limit_s": limit_s}
        yield from ((lead, {name: None}) for name, lead in _CONDITIONS.items() if options.get(name))
        # In an idle queue, a change of size or partition costs the job its place.
        if versions.rules_in_force(self._tx).idle_slots:
            return
        others = (
            p for p in catalog.load(self._tx).partitions.values() if p.name not in shape.partitions
        )
        for partition in islice(others, _MAX_PARTITIONS):
            lead, limit_s = f"Move it to {partition.name}", shape.time_limit_s
            if partition.max_time_s and shape.duration_s > partition.max_time_s:
                limit_s = partition.max_time_s
                lead += f", asking for {units.human_duration(limit_s)} or less,"
            same = options.get("time_limit_s") == limit_s
            yield lead, {"partition": partition.name} | ({} if same else {"time_limit_s": limit_s})
        for name, (step, show) in _SIZES.items():
            smaller = range(step, ceil(options.get(name) or 0), step)
            fitting = bisect_left(smaller, True, key=lambda n: not self._starts_now({name: n}))
            if fitting:
                yield f"Ask for {show(smaller[fitting - 1])}", {name: smaller[fitting - 1]}

    def turn(self, change: dict[str, Any]) -> Turn | None:
        variant = self._variant(change)
        if variant is None:
            return None
        reranked = {"partition", "qos"} & change.keys()
        prospect = scene.prospect(self._tx, variant) if reranked else self._prospect
        return prospect.turn(variant)

    def _starts_now(self, change: dict[str, Any]) -> bool:
        variant = self._variant(change)
        return variant is not None and self._prospect.starts_now(variant)

    def _variant(self, change: dict[str, Any]) -> JobWaiting | None:
        try:
            new = changing.rework(self._tx, self._request, change, trial=True)
        except Refusal:
            return None
        # Simulated nodes would not run a real job's script, and real ones would run a trial's.
        if new.resolved.mock != self._request.resolved.get("mock", False):
            return None
        if changing.becomes_staged(self._request, new):  # it would lose its working folder
            return None
        # Nor is it good advice to put a job without GPUs among them.
        among_gpus = all(node.gpus for node in new.node_kinds)
        if "partition" in change and among_gpus and not new.shape.wants_gpus:
            return None
        # Any change drops a licence that the site no longer has, which is not the advice given.
        if new.shape.licenses != self._prospect.job.shape.licenses:
            return None
        return replace(self._prospect.job, shape=new.shape, owner=new.owner)
