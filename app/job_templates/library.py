"""Keeps templates, and says who may see and change each."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, case, delete, func, select, true

from app.identity import accounts, audit, standing
from app.identity.caller import Caller
from app.identity.models import accounts as account_rows
from app.job_templates import checking
from app.job_templates.models import job_templates
from app.job_templates.schemas import NewTemplate, TemplateSpec, TemplateSummary, TemplateView
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound, suggest
from app.platform.schemas import Page, number_cursor

MOST_IN_ONE_PLACE = 200

_LOCK = "templates"
_SHIPPED = "built-in."  # no name has a dot, so a copy of the same name cannot hide it
_T = job_templates.c
_OF_SITE = _T.user_id.is_(None) & _T.account_id.is_(None)
_NEARNESS = case((_T.user_id.is_not(None), 0), (_T.account_id.is_not(None), 1), else_=2)
_BRIEF = ("id", "account_id", "user_id", "name", "title", "description", "software")
_SUMMARIES = (
    select(*_T[(*_BRIEF, "saved_by", "saved_at")], account_rows.c.name.label("account"))
    .select_from(job_templates)
    .outerjoin(account_rows, account_rows.c.id == _T.account_id)
    .order_by(_NEARNESS, account_rows.c.name, _T.name)
)
_WHOLE = _SUMMARIES.add_columns(*_T["flags", "fields", "script", "script_name"])
_LABS_LAST = _WHOLE.order_by(None).order_by(_T.account_id.is_not(None), _NEARNESS, "account")


@cache
def shipped() -> dict[str, NewTemplate]:
    text = Path(__file__).with_name("shipped.toml").read_text(encoding="utf-8")
    return {t["name"]: NewTemplate(**t, level="site") for t in tomllib.loads(text)["templates"]}


def list_templates(tx: Tx, caller: Caller, limit: int, cursor: str | None) -> Page[TemplateSummary]:
    """The caller's own, their labs', the site's, and the shipped ones that the site's leave."""
    start, visible = number_cursor(cursor) if cursor else 0, _visible(tx, caller)
    stored = tx.run(select(func.count()).select_from(job_templates).where(visible)).scalar_one()
    replaced = set(tx.run(select(_T.name).where(_OF_SITE)).scalars())
    rest = [_shipped_view(name) for name in shipped() if name not in replaced]
    rows = tx.run(_SUMMARIES.where(visible).offset(start).limit(limit)).all()
    runs = accounts.run_by(tx, caller.id)
    items = [TemplateSummary(**_summary(row, caller, runs)) for row in rows]
    items += [TemplateSummary(**dict(each)) for each in rest[max(start - stored, 0) :]]
    more = start + limit < stored + len(rest)
    return Page(items=items[:limit], next=str(start + limit) if more else None)


def get(tx: Tx, caller: Caller, reference: str) -> TemplateView:
    """By id, or by name: the caller's own, then the site's, a shipped one, and last a lab's.

    A PI can add anyone to their lab, so its templates must not pass for those that all trust."""
    is_id = reference.isascii() and reference.isdecimal() and len(reference) < 19
    named = _T.id == int(reference) if is_id else _T.name == reference
    visible = _visible(tx, caller, every_lab=is_id)
    rows = tx.run(_LABS_LAST.where(named, visible).limit(2)).all()
    if reference in shipped():
        rows = [row for row in rows if not row.account]
    if len(rows) == 2 and rows[0].account and rows[1].account:
        ids = " or ".join(f"{row.id} for {row.account}'s" for row in rows)
        raise Conflict(f"Several labs have a template {reference}. Give its id: {ids}.")
    if rows:
        summary = _summary(rows[0], caller, accounts.run_by(tx, caller.id))
        place = {"level": summary["level"], "account": summary["account"]}
        return TemplateView(**summary, definition=NewTemplate(**_spec_fields(rows[0]), **place))
    if (name := reference.removeprefix(_SHIPPED)) in shipped():
        return _shipped_view(name)
    known = [*shipped(), *tx.run(select(_T.name).where(visible).limit(1000)).scalars()]
    hint = "" if is_id else suggest(reference[:64], known)
    raise NotFound(f"There is no template {reference[:64]}.{hint}")


def editable(tx: Tx, caller: Caller, reference: str) -> TemplateView:
    found = get(tx, caller, reference)
    if found.shipped:
        raise Forbidden(
            f"{found.name} comes with Fairgate, and cannot be changed. Make a copy of it. A site "
            "template of the same name takes its place."
        )
    if not found.may_edit:
        who = f"a PI of {found.account} or an admin" if found.account else "an admin"
        raise Forbidden(f"Only {who} may change {found.name}. You may make a copy of it.")
    return found


def create(tx: Tx, caller: Caller, new: NewTemplate) -> TemplateView:
    tx.lock(_LOCK)
    row = _checked_row(tx, caller, new, None)
    made = tx.run(job_templates.insert().returning(_T.id), row).scalar_one()
    _audit(tx, caller, "template.add", new)
    return get(tx, caller, str(made))


def replace(tx: Tx, caller: Caller, reference: str, new: NewTemplate) -> TemplateView:
    """It keeps its level unless `new` gives one."""
    tx.lock(_LOCK)
    old = editable(tx, caller, reference)
    if "level" not in new.model_fields_set:
        new = new.model_copy(update={"level": old.level, "account": new.account or old.account})
    tx.put(job_templates, "id", _checked_row(tx, caller, new, int(old.id)) | {"id": int(old.id)})
    _audit(tx, caller, "template.change", old.definition if new.level == "personal" else new)
    return get(tx, caller, old.id)


def remove(tx: Tx, caller: Caller, reference: str) -> None:
    tx.lock(_LOCK)
    old = editable(tx, caller, reference)
    tx.run(delete(job_templates).where(_T.id == int(old.id)))
    _audit(tx, caller, "template.remove", old.definition)


def of_site(tx: Tx) -> dict[int, TemplateSpec]:
    return {row.id: TemplateSpec(**_spec_fields(row)) for row in tx.run(_WHOLE.where(_OF_SITE))}


def labs_to_keep_for(tx: Tx, caller: Caller) -> list[str]:
    runs = true() if caller.is_admin else account_rows.c.id.in_(accounts.run_by(tx, caller.id))
    return list(tx.run(select(account_rows.c.name).where(runs).order_by("name")).scalars())


def _visible(tx: Tx, caller: Caller, *, every_lab: bool = True) -> ColumnElement[bool]:
    """A lab's templates are also for the accounts below it. To an admin, all labs' are."""
    if caller.is_admin and every_lab:
        return _T.user_id.is_(None) | (_T.user_id == caller.id)
    tree = standing.load(tx)
    own = standing.accounts_of(tx, caller.id).keys() & tree.keys()
    names = {above for name in own for above in (name, *tree[name].above)}
    labs = select(account_rows.c.id).where(account_rows.c.name.in_(names)).correlate(None)
    of_labs = _T.account_id.in_(labs) | _T.account_id.in_(accounts.run_by(tx, caller.id))
    return _OF_SITE | of_labs | (_T.user_id == caller.id)


def _checked_row(tx: Tx, caller: Caller, new: NewTemplate, own_id: int | None) -> dict[str, Any]:
    if bool(new.account) != (new.level == "lab"):
        raise Invalid("A lab's template needs its account, and no other has one.", field="account")
    place: dict[str, int | None] = {"account_id": None, "user_id": None}
    if new.account:
        account = accounts.named_in(tx, new.account, "account")
        accounts.require_pi(tx, caller, account, "keep templates for it")
        place["account_id"] = account.id
        if (
            new.name in shipped()
            or tx.run(select(_T.id).where(_OF_SITE, _T.name == new.name)).all()
        ):
            message = f"The whole site has a template called {new.name}. Choose another name."
            raise Conflict(message, field="name")
    elif new.level == "site":
        caller.require_admin("keep templates for the whole site")
    else:
        place["user_id"] = caller.id
    beside = tx.run(select(_T.id, _T.name).filter_by(**place)).all()
    others = {row.name for row in beside if row.id != own_id}
    if new.name in others:
        message = f"There is already a {new.level} template called {new.name}."
        raise Conflict(message, field="name")
    if len(others) >= MOST_IN_ONE_PLACE:
        raise Invalid(f"There are {MOST_IN_ONE_PLACE} there already, the most. Remove one first.")
    checking.check(tx, new)
    saved = {"saved_by": caller.name, "saved_at": tx.now}
    return new.model_dump(mode="json", include=set(TemplateSpec.model_fields)) | place | saved


def _audit(tx: Tx, caller: Caller, action: str, template: NewTemplate) -> None:
    """Others will run a shared one as themselves."""
    if template.level != "personal":
        audit.record(tx, caller, action, template.name, place=template.account or "the site")


def _spec_fields(row: Record) -> dict[str, Any]:
    return {name: row._mapping[name] for name in TemplateSpec.model_fields}


def _summary(row: Record, caller: Caller, runs: set[int]) -> dict[str, Any]:
    return dict(row._mapping) | {
        "id": str(row.id),
        "title": row.title or row.name,
        "level": "personal" if row.user_id else "lab" if row.account_id else "site",
        "may_edit": caller.is_admin or row.user_id == caller.id or row.account_id in runs,
    }


def _shipped_view(name: str) -> TemplateView:
    spec = shipped()[name]
    return TemplateView(**dict(spec), id=_SHIPPED + name, shipped=True, definition=spec)
