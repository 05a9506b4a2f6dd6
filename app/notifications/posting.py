"""Turns notices into each reader's notifications and deliveries, within an allowance."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import delete, func, insert, select

from app.formats.units import plural
from app.identity.models import users
from app.notifications import addresses, choices, notices, settings
from app.notifications.kinds import DIGEST, KINDS, OF_JOBS
from app.notifications.models import (
    LOCK,
    SITE,
    STOPPED,
    deliveries,
    digests,
    notifications,
    told,
    webhooks,
)
from app.notifications.notices import Notice
from app.platform.bulk import among
from app.platform.database import Record, Tx

MAIL_LANE = "mail"
WINDOW = timedelta(minutes=10)
ALLOWANCE, SITE_ALLOWANCE = 30, 1000
"""In a window. Jobs have one and all else another, so that no burst of jobs buries a request."""
DIGEST_AFTER = timedelta(minutes=5)

_MAX_ADDRESSES = 5
_MAX_TITLE, _MAX_TEXT = 300, 4000

_n = notifications.c
_USERS = select(*users.c["id", "name", "email"]).where(among(users.c.id), ~users.c.disabled)
_HOOKS = select(webhooks).where(among(webhooks.c.user_id), ~STOPPED).order_by(webhooks.c.id)
_DIGESTS = select(digests).where(among(digests.c.user_id))
_INSERT = insert(notifications).returning(_n.id, sort_by_parameter_order=True)


class Message(NamedTuple):
    """For one reader, with the ways by which it goes."""

    user_id: int
    kind: str
    title: str
    text: str
    page: str
    data: Mapping[str, Any]
    listed: bool = False
    addresses: Sequence[str] = ()
    hooks: Sequence[Record] = ()
    known: bool = False


def post(tx: Tx, found: Sequence[Notice]) -> None:
    tx.lock(LOCK)
    if not (found := _claim(tx, found)):
        return
    readers = _Readers(tx, {user_id for notice in found for user_id in notice.user_ids})
    used, within, over = _used(tx), list[Message](), list[Message]()
    for notice in found:
        for user_id in (*notice.user_ids, SITE):
            if message := readers.message(user_id, notice):
                used[key := (user_id, notice.kind in OF_JOBS)] += 1
                allowance = SITE_ALLOWANCE if user_id == SITE else ALLOWANCE
                (within if used[key] <= allowance else over).append(message)
    store(tx, within)
    _count(tx, over)


def release_digests(tx: Tx) -> None:
    tx.lock(LOCK)
    due = tx.run(delete(digests).where(digests.c.due_at <= tx.now).returning(digests)).all()
    readers = _Readers(tx, [row.user_id for row in due])
    store(tx, [message for row in due if (message := readers.digest(row))])


def store(tx: Tx, messages: Sequence[Message]) -> list[int]:
    """Returns the notifications' ids. The caller holds the lock."""
    if not messages:
        return []
    rows = [
        {"user_id": each.user_id, "at": tx.now, "kind": each.kind, "page": each.page}
        | {"title": each.title[:_MAX_TITLE], "text": each.text[:_MAX_TEXT], "data": each.data}
        | {"listed": each.listed, "unread": each.listed and not each.known}
        for each in messages
    ]
    ids = list(tx.run(_INSERT, rows).scalars())
    new = {"waiting": True, "due_at": tx.now, "tries": 0}
    tx.insert_all(
        deliveries,
        [
            {"notification_id": number, "user_id": each.user_id, "webhook_id": hook_id}
            | {"address": address, "lane": lane, "message_id": f"msg_{secrets.token_hex(16)}"}
            | new
            for number, each in zip(ids, messages, strict=True)
            for hook_id, address, lane in (
                *((None, address, MAIL_LANE) for address in each.addresses),
                *((hook.id, None, addresses.target_of(hook.url).origin) for hook in each.hooks),
            )
        ],
    )
    return ids


class _Readers:
    def __init__(self, tx: Tx, user_ids: Collection[int]) -> None:
        self._tx, self._spec = tx, settings.read(tx)
        self._users = {row.id: row for row in tx.run_among(_USERS, user_ids)}
        self._ways = choices.of_users(tx, self._users)
        self._hooks: dict[int, list[Record]] = defaultdict(list)
        for hook in tx.run_among(_HOOKS, [*self._users, SITE]):
            self._hooks[hook.user_id].append(hook)
        self._mailboxes: dict[tuple[int, str | None], tuple[list[str], str]] = {}

    def message(self, user_id: int, notice: Notice) -> Message | None:
        if user_id != SITE and user_id not in self._users:
            return None
        ways = ["webhook"] if user_id == SITE else self._ways[user_id][notice.kind]
        mailed = "email" in ways if notice.mail is None or user_id == SITE else notice.mail
        to, remark = self._mail_to(user_id, notice.mail_user) if mailed else ([], "")
        listed = "page" in ways and not notice.only_mail
        hooked = "webhook" in ways and not notice.only_mail
        hooks = self._taking(user_id, [notice.kind]) if hooked else []
        if not (listed or to or hooks):
            return None
        said = (notice.kind, notice.title, notice.text + remark, notice.page, notice.data)
        return Message(user_id, *said, listed, to, hooks, notice.known)

    def digest(self, row: Record) -> Message | None:
        if row.user_id != SITE and row.user_id not in self._users:
            return None
        counts = {about.label: n for kind, about in KINDS.items() if (n := row.counts.get(kind))}
        total = sum(counts.values())
        return Message(
            row.user_id,
            DIGEST,
            f"{plural(total, 'more notification')} came in a burst",
            "\n".join(f"{label}: {count:,}" for label, count in counts.items()),
            "/jobs" if OF_JOBS.issuperset(row.counts) else "/",
            {"counts": row.counts},
            row.listed,
            row.addresses,
            self._taking(row.user_id, row.counts) if row.hooked else [],
        )

    def _taking(self, user_id: int, kinds: Collection[str]) -> list[Record]:
        its = self._hooks[user_id]
        return [hook for hook in its if not hook.kinds or any(k in hook.kinds for k in kinds)]

    def _mail_to(self, user_id: int, asked: str | None) -> tuple[list[str], str]:
        """With a remark for the text, if `--mail-user` names someone whom it may not."""
        if not self._spec.smtp_host:
            return [], ""
        if (user_id, asked) not in self._mailboxes:
            own = self._users[user_id]
            names = (asked or own.name).replace(",", " ").split()[:_MAX_ADDRESSES]
            meant = {name: self._meant(own, name) for name in names}
            refused = [name for name, address in meant.items() if not address and asked]
            to = dict.fromkeys(address or own.email for address in meant.values())
            self._mailboxes[user_id, asked] = (
                [each for each in to if not settings.mail_problem(self._spec, each)],
                f"\nThis site sends no mail to {', '.join(refused)}." if refused else "",
            )
        return self._mailboxes[user_id, asked]

    def _meant(self, own: Record, name: str) -> str | None:
        """A script may name a user of the site, or an address in its domains, and no stranger."""
        spec = self._spec
        address: str | None = own.email
        if name not in (own.name, own.email):
            is_them = (users.c.name == name) | (func.lower(users.c.email) == name.lower())
            query = select(*users.c["email", "disabled"]).where(is_them).order_by(users.c.disabled)
            domains = spec.mail_domains or [(spec.sender or "").rpartition("@")[2]]
            if user := self._tx.run(query).first():
                address = None if user.disabled else user.email
            else:
                address = name if addresses.is_within(name, domains) else None
        return None if settings.mail_problem(spec, address) else address


def _claim(tx: Tx, found: Sequence[Notice]) -> list[Notice]:
    """Drops those that have been told, and records the keys of the rest."""
    keyed = [(notice.once, notice) for notice in found if notice.once]
    new = [pair for _, pair in notices.untold(tx, keyed, lambda pair: pair[0].key)]
    tx.insert_all(told, [{"key": once.key, "until": tx.now + once.kept} for once, _ in new])
    first = {id(notice) for _, notice in new}
    return [notice for notice in found if not notice.once or id(notice) in first]


def _used(tx: Tx) -> Counter[tuple[int, bool]]:
    # The `+ 0` keeps the planner on the index of times.
    query = select((_n.user_id + 0).label("reader"), _n.kind, func.count())
    query = query.where(_n.at > tx.now - WINDOW)
    used: Counter[tuple[int, bool]] = Counter()
    for user_id, kind, count in tx.run(query.group_by("reader", _n.kind)):
        used[user_id, kind in OF_JOBS] += count
    return used


def _count(tx: Tx, messages: Sequence[Message]) -> None:
    """Adds them to their readers' digests."""
    if not (user_ids := {each.user_id for each in messages}):
        return
    rows = {row.user_id: row._asdict() for row in tx.run_among(_DIGESTS, user_ids)}
    for user_id in user_ids - rows.keys():
        rows[user_id] = {"user_id": user_id, "due_at": tx.now + DIGEST_AFTER, "counts": {}}
        rows[user_id] |= {"listed": False, "hooked": False, "addresses": []}
    for each in messages:
        row = rows[each.user_id]
        row["counts"][each.kind] = row["counts"].get(each.kind, 0) + 1
        row["listed"] |= each.listed
        row["hooked"] |= bool(each.hooks)
        if each.addresses:
            to = dict.fromkeys([*row["addresses"], *each.addresses])
            row["addresses"] = list(to)[:_MAX_ADDRESSES]
    tx.run_among(delete(digests).where(among(digests.c.user_id)), user_ids)
    tx.insert_all(digests, list(rows.values()))
