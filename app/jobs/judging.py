"""Admits submissions in numbers. The jobs of a sweep differ only in their commands and names,
which decide nothing, so one admission serves them all."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from app.formats.script import Script
from app.identity.caller import Caller
from app.jobs import handover, reading
from app.jobs.admission import Admitted
from app.jobs.schemas import JobRequest
from app.platform import counters
from app.platform.database import Tx
from app.platform.errors import Refusal

Key = tuple[int, str]
_Known = dict[Hashable, Admitted]

_DEFAULTS = {name: field.default for name, field in JobRequest.model_fields.items()}
_NAMELESS: dict[str, Any] = {"script": None, "name": None}
_SERIES = ("job", "attempt", "order")
_MOST_KEPT = 64


@dataclass(frozen=True)
class Submit:
    caller: Caller
    request: JobRequest
    idempotency_key: str | None = None

    @property
    def key(self) -> Key | None:
        return (self.caller.id, self.idempotency_key) if self.idempotency_key else None

    @cached_property
    def given(self) -> dict[str, Any]:
        """The fields that say something."""
        values = {name: getattr(self.request, name) for name in self.request.model_fields_set}
        return {name: value for name, value in values.items() if value != _DEFAULTS[name]}

    @cached_property
    def digest(self) -> str:
        # The shell's environment differs between two runs of the same command.
        asked = {name: value for name, value in self.given.items() if name != "submit_environment"}
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def judge(tx: Tx, submit: Submit, *, in_a_burst: bool = False) -> Admitted | Refusal:
    """The slow part of a submission, which needs no write lock."""
    lately = tx.once("admitted lately", lambda: _admitted_lately(tx)) if in_a_burst else {}

    def once(key: Hashable, admit: Callable[[], Admitted]) -> Admitted:
        if key in lately:
            return lately[key]
        admitted = tx.once(key, admit)
        if len(lately) < _MOST_KEPT and _keeps(admitted):
            lately[key] = admitted
        return admitted

    def admit(script: Script, alike: Hashable) -> Admitted:
        asked = reading.read(submit.request, script)
        name = asked.options.name
        first = once((alike, bool(name)), lambda: handover.admit(tx, submit.caller, asked))
        if name in (None, first.resolved.name):
            return first
        resolved = first.resolved.model_copy(update={"name": name})
        return first._replace(resolved=resolved, options=first.options | {"name": name})

    try:
        script = reading.script_of(submit.request)
        asked = [{**each, **_NAMELESS} for each in (submit.given, script.options)]
        alike = (submit.caller, repr((asked, script.lines, script.warnings)))
        names = (submit.request.name, script.options.get("name"))
        admitted = once((alike, names), lambda: admit(script, alike))
    except Refusal as refusal:
        return refusal
    return admitted._replace(script=script.text)


def _admitted_lately(tx: Tx) -> _Known:
    """Within this second, and since accounts, nodes, budgets or policy last changed."""
    revisions = {name: n for name, n in counters.values(tx).items() if name not in _SERIES}
    stamp = (tx.now.replace(microsecond=0), revisions)
    kept: tuple[object, _Known] | None = tx.memo.get("admitted")
    if kept is None or kept[0] != stamp:
        kept = tx.memo["admitted"] = (stamp, {})
    return kept[1]


def _keeps(admitted: Admitted) -> bool:
    """Not if it rests on the clock, or on rows whose changes no counter tells of."""
    job = admitted.resolved
    named = job.dependency or job.stage or job.software
    return not (job.begin or job.deadline or named or admitted.for_slurm)
