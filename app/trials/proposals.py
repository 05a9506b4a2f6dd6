"""An option of a trial, from its proposal to its effect and back.

A proposal holds the settings that it changes and no others. So what was changed elsewhere since the
trial is kept, both when it takes effect and when it is reverted.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, time
from typing import Any

from sqlalchemy import func, select

from app.formats.units import human_duration, plural
from app.identity import audit
from app.identity.caller import OPERATOR, Caller
from app.identity.models import users
from app.inventory import site
from app.jobs.models import jobs
from app.platform import paging
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound
from app.platform.schemas import MAX_LIMIT, Page
from app.policy import versions
from app.trials import terms, trials
from app.trials.models import proposal_events, proposals
from app.trials.schemas import (
    Change,
    Decision,
    Event,
    NewProposal,
    ProposalState,
    ProposalSummary,
    ProposalView,
    Result,
    Step,
)

LOCK = "proposals"

_UNDECIDED = ("proposed", "blocked")
_TO_COME = (*_UNDECIDED, "approved")
_FROM: dict[Step, tuple[str, ...]] = {
    "approve": _UNDECIDED,
    "reject": _TO_COME,
    "withdraw": _TO_COME,
    "revert": ("in_effect",),
}
_ALL = select(proposals, users.c.name.label("author")).join(
    users, users.c.id == proposals.c.author_id
)


def propose(tx: Tx, caller: Caller, new: NewProposal) -> ProposalView:
    options = trials.result_of(trials.get_trial(tx, caller, new.trial)).options
    if new.option >= len(options):
        raise Invalid(f"The trial's last option is {len(options) - 1}.", field="option")
    option = options[new.option]
    if not option.changes:
        raise Invalid(option.caveat or "That option changes nothing.", field="option")
    day, zone = new.takes_effect_on, site.zone(tx)
    if day and day < site.today(tx):
        raise Invalid("That day has passed. A rule cannot reach back.", field="takes_effect_on")
    tx.lock(LOCK)
    same = (proposals.c.trial_id == new.trial, proposals.c.option == new.option)
    live = proposals.c.state.in_((*_TO_COME, "in_effect"))
    if other := tx.run(select(proposals.c.id).where(*same, live)).scalar():
        raise Conflict(f"That option is already proposal {other}.")
    row: dict[str, Any] = {"trial_id": new.trial, "option": new.option, "title": option.label}
    row |= {"author_id": caller.id, "state": "proposed", "proposed_at": tx.now}
    row |= {"changes": _stored(option.changes)}
    row |= {"takes_effect_at": day and datetime.combine(day, time(), zone)}
    made = tx.run(proposals.insert().values(row).returning(proposals.c.id)).scalar_one()
    _move(tx, caller, made, "proposed", new.note)
    return get_proposal(tx, caller, made)


def decide(tx: Tx, caller: Caller, proposal_id: int, step: Step, how: Decision) -> ProposalView:
    trials.require_member(caller)
    tx.lock(LOCK)
    row = _require(tx, proposal_id)
    if row.state not in _FROM[step]:
        state = row.state.replace("_", " ")
        raise Conflict(f"Proposal {row.id} is {state}, so it is too late or too soon to {step} it.")
    if cause := _bar(caller, row, step):
        raise Forbidden(cause)
    if step == "approve":
        changes = _feasible(tx, _changes(row), how)
        _move(tx, caller, row.id, "approved", how.note, changes, approver_id=caller.id)
        take_effect(tx, row.id)
    elif step == "revert":
        changes = _feasible(tx, terms.undoing(_changes(row)), how)
        terms.put_in_force(tx, _empowered(caller.id, caller.name), changes)
        _move(tx, caller, row.id, "reverted", how.note, terms.undoing(changes))
    else:
        _move(tx, caller, row.id, "rejected" if step == "reject" else "withdrawn", how.note)
    return get_proposal(tx, caller, row.id)


def due(tx: Tx) -> Sequence[int]:
    at = proposals.c.takes_effect_at
    query = select(proposals.c.id).where(proposals.c.state == "approved", at <= tx.now)
    return tx.run(query.order_by(at, proposals.c.id)).scalars().all()


def take_effect(tx: Tx, proposal_id: int) -> None:
    """If it is approved and its day has come."""
    tx.lock(LOCK)
    row = _require(tx, proposal_id)
    if row.state == "approved" and (row.takes_effect_at or tx.now) <= tx.now:
        terms.lock(tx)
        name = tx.run(select(users.c.name).where(users.c.id == row.approver_id)).scalar_one()
        approver = _empowered(row.approver_id, name)
        terms.put_in_force(tx, approver, _changes(row))
        _move(tx, approver, row.id, "in_effect", "", by_itself=True)


def block(tx: Tx, proposal_id: int, cause: str) -> None:
    """It could not take effect on its day, and goes back to the approvers."""
    tx.lock(LOCK)
    if _require(tx, proposal_id).state == "approved":
        _move(tx, OPERATOR, proposal_id, "blocked", cause, by_itself=True)


def get_proposal(tx: Tx, caller: Caller, proposal_id: int) -> ProposalView:
    trials.require_member(caller)
    row = _require(tx, proposal_id)
    result = trials.result_of(trials.get_trial(tx, caller, row.trial_id))
    events = select(proposal_events).where(proposal_events.c.proposal_id == row.id)
    changes, to_come = _changes(row), row.state in _TO_COME
    pending = changes if to_come else terms.undoing(changes) if row.state == "in_effect" else []
    return ProposalView(
        **row._mapping,
        evidence=result.options[row.option].summary,
        events=[Event(**each._mapping) for each in tx.run(events.order_by(proposal_events.c.id))],
        conflicts=terms.conflicts(terms.in_force(tx), pending),
        warnings=[*(_about_trial(tx, row, result) if to_come else ()), *_stranded(tx, pending)],
        steps=[
            s for s, states in _FROM.items() if row.state in states and not _bar(caller, row, s)
        ],
    )


def list_proposals(
    tx: Tx, caller: Caller, limit: int, cursor: str | None, trial_id: int | None = None
) -> Page[ProposalSummary]:
    trials.require_member(caller)
    query = _ALL.where(proposals.c.trial_id == trial_id) if trial_id else _ALL
    return paging.newest_first(
        tx, query, proposals.c.id, limit, cursor, lambda row: ProposalSummary(**row._mapping)
    )


def awaiting(tx: Tx, caller: Caller) -> list[ProposalSummary]:
    """Those that the caller may approve, oldest first."""
    if not caller.sees_all_usage:
        return []
    query = _ALL.where(proposals.c.state.in_(_UNDECIDED)).order_by(proposals.c.id).limit(MAX_LIMIT)
    rows = (row for row in tx.run(query) if not _bar(caller, row, "approve"))
    return [ProposalSummary(**row._mapping) for row in rows]


def _require(tx: Tx, proposal_id: int) -> Record:
    if row := tx.run(_ALL.where(proposals.c.id == proposal_id)).first():
        return row
    raise NotFound(f"There is no proposal {proposal_id}.")


def _bar(caller: Caller, row: Record, step: Step) -> str | None:
    """An admin may approve their own, since they could make the same change by hand."""
    own = caller.id == row.author_id
    if step == "withdraw" and not own:
        return "Only its author may withdraw it. Reject it instead."
    if step == "reject" and own:
        return "It is your own, so withdraw it instead."
    if step == "approve" and own and not caller.is_admin:
        return "Another member of the committee, or an admin, must approve your proposal."
    return None


def _empowered(user_id: int, name: str) -> Caller:
    """The committee's decision carries an admin's rights, for the proposal's changes alone."""
    return Caller(user_id, name, "admin")


def _changes(row: Record) -> list[Change]:
    return [Change(**each) for each in row.changes]


def _stored(changes: Sequence[Change]) -> list[dict[str, Any]]:
    return [each.model_dump() for each in changes]


def _feasible(tx: Tx, changes: list[Change], how: Decision) -> list[Change]:
    terms.lock(tx)
    now = terms.in_force(tx)
    if found := terms.conflicts(now, changes):
        if not how.overwrite:
            raise Conflict(f"{' '.join(found)} To go on all the same, choose to overwrite.")
        changes = terms.overwriting(now, changes)
    terms.changed(now, changes)
    return changes


def _move(
    tx: Tx,
    caller: Caller,
    proposal_id: int,
    state: ProposalState,
    note: str,
    changes: Sequence[Change] | None = None,
    *,
    by_itself: bool = False,
    **values: Any,
) -> None:
    detail = {} if changes is None else {"changes": _stored(changes)}
    tx.update_all(proposals, {proposal_id: {"state": state, **detail, **values}})
    event = {"proposal_id": proposal_id, "at": tx.now, "state": state, "note": note}
    tx.insert_all(proposal_events, [event | {"user": None if by_itself else caller.name}])
    audit.record(tx, caller, f"proposal.{state}", str(proposal_id), note=note, **detail)


def _about_trial(tx: Tx, row: Record, result: Result) -> Iterator[str]:
    if caveat := result.options[row.option].caveat:
        yield caveat
    if result.fidelity and result.fidelity.grade == "poor":
        yield result.fidelity.sentence
    if (version := versions.in_force(tx).version) != result.policy_version:
        yield (
            f"The policy has changed since the trial, from version {result.policy_version} to "
            f"{version}. Those changes are kept, but the trial did not test them."
        )


def _stranded(tx: Tx, changes: Sequence[Change]) -> Iterator[str]:
    for each in changes:
        if each.path[::2] == ["partitions", "max_time_s"] and each.after:
            name, asked_s = each.path[1], jobs.c.time_limit_s
            waiting = (jobs.c.state.in_(("pending", "held")), jobs.c.partition == name)
            over = asked_s.is_(None) | (asked_s > each.after)
            if count := tx.run(select(func.count()).where(*waiting, over)).scalar_one():
                yield (
                    f"A limit of {human_duration(each.after)} would hold up {plural(count, 'job')} "
                    f"now waiting in {name}, until their owners ask for less time."
                )
