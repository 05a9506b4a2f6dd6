"""Adds and updates users from a roster. It removes nobody, and a blank cell changes nothing.

The difference is worked out from a snapshot, so a dry run writes nothing. An import then commits a
hundred users at a time, so that a long roster does not hold up submissions.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from sqlalchemy import select

from app.directory import people, settings
from app.directory.schemas import Provider, RejectedLine, RosterChange, RosterImport
from app.formats.errors import FormatError
from app.formats.roster import read_roster
from app.identity import audit, standing
from app.identity import users as user_service
from app.identity.caller import Caller
from app.identity.models import accounts, memberships, users
from app.identity.schemas import UserChange, UserSpec
from app.platform.database import Database, Tx, chunks
from app.platform.errors import Invalid, Refusal, suggest
from app.platform.schemas import invalid

_COMMITTED_AT_ONCE = 100
_YES = {"yes", "y", "true", "1", "x", "pi"}
_NO = {"no", "n", "false", "0", ""}
_LABELS = {"full_name": "full name", "email": "e-mail", "role": "role", "unix_name": "Unix name"}


@dataclass
class _Step:
    line: int
    name: str
    is_new: bool
    fields: dict[str, Any] = field(default_factory=dict)
    joins: dict[str, bool] = field(default_factory=dict)
    """By account, whether as a PI."""
    said: list[str] = field(default_factory=list)


def import_roster(
    database: Database, caller: Caller, data: bytes, *, dry_run: bool, sign_in: Provider | None
) -> RosterImport:
    """With `sign_in`, each user that this adds is kept for their namesake at that provider."""
    caller.require_admin("import a roster")
    try:
        roster = read_roster(data)
    except FormatError as error:
        raise Invalid(str(error), field="file") from None
    with database.read() as tx:
        if sign_in:
            settings.require_keeper(caller)
            people.require_provider(settings.read(tx), sign_in, "sign_in")
        planner = _Planner(tx, caller)
    done = RosterImport(dry_run=dry_run, notes=roster.notes)
    causes, steps = dict(roster.rejected), []
    for line, cells in roster.rows:
        try:
            steps.append(planner.plan(line, cells))
        except Refusal as refusal:
            causes[line] = refusal.message
    done.unchanged = sum(not (step.is_new or step.said) for step in steps)
    steps = [step for step in steps if step.is_new or step.said]
    for some in () if dry_run else chunks(steps, _COMMITTED_AT_ONCE):
        with database.write() as tx:
            causes |= _take(tx, caller, some, sign_in)
    done.changes = [
        RosterChange(
            line=s.line, user=s.name, action="add" if s.is_new else "change", changes=s.said
        )
        for s in steps
        if s.line not in causes
    ]
    done.imported = len(done.changes)
    done.rejected = [RejectedLine(line=line, cause=causes[line]) for line in sorted(causes)]
    return done


class _Planner:
    """Holds the site's people as they will be after the lines so far."""

    def __init__(self, tx: Tx, caller: Caller) -> None:
        self._caller = caller
        rows = tx.run(select(accounts.c.id, accounts.c.name, accounts.c.closed)).all()
        names = {row.id: row.name for row in rows}
        self._closed = {row.name: row.closed for row in rows}
        self._users = {
            row.name: {name: getattr(row, name) for name in _LABELS}
            | {"default_account": names.get(row.default_account_id)}
            for row in tx.run(select(users))
        }
        self._spellings = {name.casefold(): name for name in self._users}
        self._accounts = {name.casefold(): name for name in self._closed}
        held = select(memberships, users.c.name).join_from(memberships, users)
        self._held = {(row.name, names[row.account_id]): row for row in tx.run(held)}
        self._joined: dict[tuple[str, str], bool] = {}
        self._stated: dict[tuple[str, str], int] = {}

    def plan(self, line: int, cells: dict[str, str]) -> _Step:
        if not (name := cells.get("user", "")):
            raise Invalid("It has no user name.")
        name = name if name in self._users else self._spellings.get(name.casefold(), name)
        fields, as_pi = self._fields(name, cells)
        labs = [self._account(each) for each in self._listed(cells.get("accounts", ""))]
        labs += [fields["default_account"]] if "default_account" in fields else []
        if as_pi and not labs:
            raise Invalid(f"It makes {name} a PI, but names no lab.")
        old = self._users.get(name, {"role": "researcher"})
        step = _Step(line, name, is_new=name not in self._users)
        step.fields = {key: new for key, new in fields.items() if new != old.get(key)}
        for key, new in step.fields.items():
            label = _LABELS.get(key, "default lab")
            if earlier := self._stated.get((name, key)):
                raise Invalid(f"Line {earlier} gives {name} another {label}, {old[key]}.")
            if key == "role" and name == self._caller.name:
                raise Invalid("It would change your own role. Ask another admin to.")
            was = "" if step.is_new or not old.get(key) else f" (was {old[key]})"
            step.said.append(f"{label} {new}{was}")
        for lab in dict.fromkeys(labs):
            self._join(step, lab, as_pi)
        self._users[name], self._spellings[name.casefold()] = old | fields, name
        self._stated |= {(name, key): self._stated.get((name, key), line) for key in fields}
        return step

    def _join(self, step: _Step, lab: str, as_pi: bool) -> None:
        key = (step.name, lab)
        row = self._held.get(key)
        by_hand = row.is_pi and not row.pi_mapped if row and not row.mapped else None
        is_pi = self._joined.get(key, by_hand)
        if is_pi is None or as_pi > is_pi:
            step.joins[lab] = self._joined[key] = as_pi
            verb = "stays in" if row and row.mapped else "joins"
            step.said.append(f"PI of {lab}" if as_pi else f"{verb} {lab}")

    def _fields(self, name: str, cells: dict[str, str]) -> tuple[dict[str, Any], bool]:
        fields = {key: cells[key] for key in _LABELS if key in cells}
        mark, role = cells.get("pi", "").casefold(), fields.pop("role", "").casefold()
        if mark not in _YES | _NO:
            raise Invalid(f"PI must be yes or no, and is '{cells['pi'][:40]}'.")
        if role not in ("", "pi", "member", "researcher", "committee", "admin"):
            known = "researcher, member, pi, committee or admin"
            raise Invalid(f"The role '{cells['role'][:40]}' is not {known}.")
        if role not in ("", "pi", "member"):  # those two are places in a lab
            fields["role"] = role
        if "default_account" in cells:
            fields["default_account"] = self._account(cells["default_account"])
        try:
            UserSpec.model_validate({"name": name, **fields})
        except ValidationError as error:
            raise invalid(error.errors()) from None
        return fields, mark in _YES or role == "pi"

    def _listed(self, text: str) -> list[str]:
        if text in self._closed:
            return [text]
        return [name for each in re.split("[,;|]", text) if (name := each.strip())]

    def _account(self, typed: str) -> str:
        name = typed if typed in self._closed else self._accounts.get(typed.casefold())
        if name is None:
            raise Invalid(f"There is no lab {typed[:80]}.{suggest(typed[:80], self._closed)}")
        if self._closed[name]:
            raise Invalid(f"The lab {name} is closed.")
        return name


def _take(tx: Tx, caller: Caller, steps: list[_Step], sign_in: Provider | None) -> dict[int, str]:
    """Returns, by line, why a step can no longer be taken: someone else got there first."""
    tx.lock("identity")
    labs = {row.name: row.id for row in tx.run(select(accounts.c.name, accounts.c.id))}
    present = _ids(tx, steps)
    causes = {
        s.line: f"{s.name} was added meanwhile." for s in steps if s.is_new and s.name in present
    }
    new = [step for step in steps if step.is_new and step.line not in causes]
    tx.insert_all(users, [_new_user(tx, step, labs) for step in new])
    ids = _ids(tx, steps)
    for step in new:
        audit.record(tx, caller, "user.create", step.name, **step.fields, signs_in_with=sign_in)
    if sign_in:
        kept = [ids[step.name] for step in new if step.fields.get("role") != "admin"]
        people.keep_for_namesakes(tx, sign_in, kept)
    for step in steps:
        if step.fields and not step.is_new:
            try:
                with tx.savepoint():
                    user_service.change_user(tx, caller, step.name, UserChange(**step.fields))
            except Refusal as refusal:
                tx.expire_all()
                causes[step.line] = refusal.message
    joins = [
        (s, lab, as_pi) for s in steps if s.line not in causes for lab, as_pi in s.joins.items()
    ]
    for as_pi in (False, True):
        marks = {"mapped": False} | ({"is_pi": True, "pi_mapped": False} if as_pi else {})
        rows = [
            {"account_id": labs[lab], "user_id": ids[step.name], "is_pi": as_pi}
            for step, lab, each in joins
            if each == as_pi
        ]
        if rows:
            key = ["account_id", "user_id"]
            tx.run(
                tx.upsert(memberships).on_conflict_do_update(index_elements=key, set_=marks), rows
            )
    for step, lab, as_pi in joins:
        audit.record(tx, caller, "account.member", lab, user=step.name, pi=as_pi)
    standing.changed(tx)
    return causes


def _ids(tx: Tx, steps: list[_Step]) -> dict[str, int]:
    query = select(users.c.name, users.c.id).where(users.c.name.in_([s.name for s in steps]))
    return {row.name: row.id for row in tx.run(query)}


def _new_user(tx: Tx, step: _Step, labs: dict[str, int]) -> dict[str, Any]:
    fields = UserSpec(name=step.name, **step.fields).model_dump()
    home = labs.get(fields.pop("default_account"))
    return fields | {"default_account_id": home, "created_at": tx.now}
