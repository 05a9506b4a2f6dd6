"""Requests, for those who may answer them, and answers, for those who asked."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Select, select

from app.billing.models import disputes, invoices
from app.billing.references import reference_of
from app.directory.models import join_requests
from app.emergencies import hardware
from app.formats import money
from app.formats.sizes import human_size
from app.identity import accounts as account_service
from app.identity.models import accounts, users
from app.notifications import notices
from app.notifications.notices import Notice, Once
from app.platform.database import Record, Tx
from app.policy.models import emergencies
from app.storage.models import storage_requests, storage_tiers
from app.trials.models import proposal_events, proposals

_APPROVERS = ("admin", "committee")
_ACCOUNT = accounts.c.name.label("account")


class _Step(NamedTuple):
    """A request as it stands."""

    waits: bool
    readers: Collection[int]
    title: str
    text: str | None
    page: str


def find(tx: Tx, since: datetime, kept: timedelta) -> Iterator[Notice]:
    for what, recent, step_of in _SOURCES:
        for key, row in notices.untold(tx, tx.run(recent(since)).all(), partial(_key, what)):
            step = step_of(tx, row)
            yield Notice(
                "approval_asked" if step.waits else "approval_answered",
                step.readers,
                step.title,
                step.text or "",
                step.page,
                {"request": what, "id": row.id, "state": row.state},
                Once(key, kept),
            )


def _key(what: str, row: Record) -> str:
    return f"{what}:{row.step}:{row.state}"


def _recent_emergencies(since: datetime) -> Select[*tuple[Any, ...]]:
    e = emergencies.c
    query = select(emergencies, e.id.label("step"), _ACCOUNT).join(accounts)
    return query.where(e.state != "withdrawn", (e.asked_at > since) | (e.decided_at > since))


def _emergency(tx: Tx, row: Record) -> _Step:
    page, amounts = f"/emergencies/{row.id}", hardware.amounts(row.cpus, row.gpus)
    if row.state == "waiting":
        others = notices.with_role(tx, *_APPROVERS, but=[row.asked_by, *row.users])
        readers = [n for n in others if row.account_id not in account_service.run_by(tx, n)]
        title = f"{row.account} asks for {amounts} in an emergency"
        return _Step(True, readers, title, row.reason, page)
    askers = notices.insiders(tx, row.account_id, row.asked_by, but=row.decided_by)
    title = f"{row.decided_by} {row.state} {amounts} for the emergency of {row.account}"
    return _Step(False, askers, title, row.answer, page)


def _recent_storage(since: datetime) -> Select[*tuple[Any, ...]]:
    r = storage_requests.c
    query = select(storage_requests, r.id.label("step"), _ACCOUNT)
    query = query.add_columns(storage_tiers.c.name.label("tier")).join(accounts)
    query = query.join(storage_tiers, storage_tiers.c.id == r.tier_id)
    return query.where(r.state != "withdrawn", (r.asked_at > since) | (r.decided_at > since))


def _storage(tx: Tx, row: Record) -> _Step:
    page = f"/storage/requests/{row.id}"
    size = row.size_bytes if row.granted_bytes is None else row.granted_bytes
    space = f"{human_size(size)} on {row.tier}"
    if row.state == "waiting":
        admins = notices.with_role(tx, "admin", but=[row.asked_by])
        return _Step(True, admins, f"{row.account} asks for {space}", row.reason, page)
    askers = notices.insiders(tx, row.account_id, row.asked_by, but=row.decided_by)
    title = f"{row.decided_by} {row.state} {space} for {row.account}"
    return _Step(False, askers, title, row.answer, page)


def _recent_disputes(since: datetime) -> Select[*tuple[Any, ...]]:
    d = disputes.c
    query = select(disputes, d.id.label("step"), *invoices.c["number", "currency", "account_id"])
    query = query.add_columns(_ACCOUNT).select_from(disputes.join(invoices).join(accounts))
    return query.where((d.raised_at > since) | (d.decided_at > since))


def _dispute(tx: Tx, row: Record) -> _Step:
    def written(amount: int) -> str:
        return money.written(money.as_decimal(amount, row.currency), row.currency)

    invoice = reference_of(row.invoice_id, row.number)
    page = f"/invoices/{invoice}"
    if row.state == "open":
        admins = notices.with_role(tx, "admin", but=[row.raised_by])
        title = f"{row.account} disputes {written(row.amount)} of invoice {invoice}"
        return _Step(True, admins, title, row.reason, page)
    askers = notices.insiders(tx, row.account_id, row.raised_by, but=row.decided_by)
    credit = f", with a credit of {written(row.credit)}" if row.credit else ""
    title = f"{row.decided_by} {row.state} the dispute of invoice {invoice}{credit}"
    return _Step(False, askers, title, row.answer, page)


def _recent_proposals(since: datetime) -> Select[*tuple[Any, ...]]:
    e, p = proposal_events.c, proposals.c
    query = select(*p["id", "title", "author_id"], e.id.label("step"), *e["state", "user", "note"])
    query = query.add_columns(users.c.name.label("author")).select_from(proposal_events)
    query = query.join(proposals).join(users, users.c.id == p.author_id)
    still_asked = e.state.in_(("proposed", "blocked")) & (e.state == p.state)
    return query.where(
        e.at > since, still_asked | e.state.in_(("approved", "rejected", "reverted"))
    )


def _proposal(tx: Tx, row: Record) -> _Step:
    page = f"/proposals/{row.id}"
    others = notices.with_role(tx, *_APPROVERS, but=[row.user] if row.user else [])
    if row.state == "proposed":
        return _Step(True, others, f"{row.author} proposes: {row.title}", row.note, page)
    if row.state == "blocked":
        title = f"A proposal could not take effect: {row.title}"
        return _Step(True, others, title, row.note, page)
    title = f"{row.user} {row.state} the proposal of {row.author}: {row.title}"
    return _Step(False, others & {row.author_id}, title, row.note, page)


def _recent_joins(since: datetime) -> Select[*tuple[Any, ...]]:
    r = join_requests.c
    query = select(join_requests, r.id.label("step"), _ACCOUNT, users.c.name.label("user"))
    query = query.join(accounts, accounts.c.id == r.account_id).join(users, users.c.id == r.user_id)
    return query.where(r.state != "withdrawn", (r.asked_at > since) | (r.decided_at > since))


def _join(tx: Tx, row: Record) -> _Step:
    if row.state == "waiting":
        readers = notices.nearest_pis(tx, row.account_id) or notices.with_role(tx, "admin")
        title = f"{row.user} asks to join {row.account}"
        return _Step(True, readers - {row.user_id}, title, row.note, f"/join/{row.id}")
    title = f"{row.decided_by} {row.state} the request of {row.user} to join {row.account}"
    return _Step(False, [row.user_id], title, row.answer, "/join")


_SOURCES = (
    ("join", _recent_joins, _join),
    ("emergency", _recent_emergencies, _emergency),
    ("storage", _recent_storage, _storage),
    ("dispute", _recent_disputes, _dispute),
    ("proposal", _recent_proposals, _proposal),
)
