"""Changes the policy a part at a time, for those who would rather not write TOML."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from app.identity.caller import Caller
from app.inventory.nodes import QUEUE_LOCK
from app.pages import asking
from app.pages.access import Who
from app.pages.asking import Ask, Groups
from app.pages.forms import Form, Posted
from app.pages.policy_fields import PARTS, Part
from app.pages.rendering import link, redirect, render
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.schemas import Line
from app.policy import versions
from app.policy.schemas import Policy
from app.web.context import Db

router = APIRouter(prefix="/settings/policy")

Settings = dict[str, Any]


@router.get("")
def show_parts(request: Request, caller: Who, db: Db) -> Response:
    caller.require_admin("change the policy")
    with db.read() as tx:
        current = versions.in_force(tx)
        stated = current.policy.model_dump(mode="json", exclude_defaults=True)
        entries = {
            slug: {name: _in_brief(part, each) for name, each in _entries(stated, part).items()}
            for slug, part in PARTS.items()
            if part.table
        }
        facts = {"parts": PARTS, "entries": entries, "version": current.version}
        return render(request, tx, "settings_policy.html", None, None, **facts)


@router.api_route("/{slug}", methods=["GET", "POST"])
def edit_part(
    slug: str, request: Request, caller: Who, db: Db, form: Posted, entry: Line = ""
) -> Response:
    """`entry` is a name, or a limit's number. Without it, a part with entries gets a new one."""
    caller.require_admin("change the policy")
    if (part := PARTS.get(slug)) is None:
        raise NotFound(f"The policy has no part {slug[:40]}.")
    groups = _groups(part, is_new=not entry)
    if request.method == "POST":
        with form.checking(*asking.keys(groups)), db.write() as tx:
            _save(tx, caller, part, entry, form)
            return redirect(link(router.prefix, saved="the policy"))
    with db.read() as tx:
        current = versions.in_force(tx)
        present = _settings_of(current.policy.model_dump(mode="json"), part, entry)
        if request.method == "GET" or form["remove"]:
            form.values = asking.opened(groups, present) | {"version": str(current.version)}
        named = f"{part.noun[:1].upper()}{part.noun[1:]} {entry}" if entry else f"New {part.noun}"
        return render(
            request,
            tx,
            "settings_form.html",
            form,
            title=named if part.table else part.title,
            groups=groups,
            back=(router.prefix, "Policy"),
            note=f"What you save comes into force at once, as version {current.version + 1}.",
            removal="The policy changes at once." if part.table and entry else None,
        )


def _groups(part: Part, *, is_new: bool) -> Groups:
    if not (is_new and part.table) or part.table == ("limits",):
        return part.groups
    label = "Partition" if part.table[-1] == "partitions" else "Name"
    return {"Which": [Ask("name", label, required=True)], **part.groups}


def _entries(policy: Settings, part: Part) -> dict[str, Settings]:
    """Limits have no names, so they go by number."""
    found: Any = policy
    for step in part.table:
        found = found.get(step, {})
    return {str(n): each for n, each in enumerate(found, 1)} if isinstance(found, list) else found


def _settings_of(policy: Settings, part: Part, entry: str) -> Settings:
    if not part.table:
        return policy
    if entry and entry not in _entries(policy, part):
        raise NotFound(f"The policy has no {part.noun} {entry}.")
    return _entries(policy, part).get(entry, {})


def _in_brief(part: Part, settings: Settings) -> str:
    texts = asking.shown(part.groups, settings)
    return " · ".join(
        ask.label if ask.kind == "flag" else f"{ask.label}: {dict(ask.options).get(text, text)}"
        for ask in asking.each_ask(part.groups)
        if (text := texts[ask.key])
    )


def _save(tx: Tx, caller: Caller, part: Part, entry: str, form: Form) -> None:
    tx.lock(QUEUE_LOCK)
    current = versions.in_force(tx)
    if entry and part.table == ("limits",) and form["version"] != str(current.version):
        raise Conflict(
            f"Version {current.version} came into force while you were editing, and may number "
            "the limits differently. Open this limit again from the list."
        )
    policy = current.policy.model_dump(mode="json")
    settings = _settings_of(policy, part, entry)
    if part.table:
        _place(
            policy, part, entry or _new_name(policy, part, form), settings, keep=not form["remove"]
        )
    if not form["remove"]:
        typed = asking.entered(part.groups, form)
        for key in asking.altered(part.groups, form):
            _set(settings, key, typed.get(key))
    if (new := _validated(policy, part)) != current.policy:
        versions.adopt(tx, caller, new)


def _new_name(policy: Settings, part: Part, form: Form) -> str:
    taken = _entries(policy, part)
    if part.table == ("limits",):
        return str(len(taken) + 1)
    if not (name := form["name"].strip()):
        raise Invalid("This is required.", field="name")
    if name in taken:
        raise Conflict(f"There is already a {part.noun} {name}. Edit that one.", field="name")
    return name


def _place(policy: Settings, part: Part, name: str, settings: Settings, *, keep: bool) -> None:
    entries = _entries(policy, part) | {name: settings}
    if not keep:
        del entries[name]
    _set(
        policy, ".".join(part.table), [*entries.values()] if part.table == ("limits",) else entries
    )


def _set(settings: Settings, key: str, value: Any) -> None:
    """None takes the setting out, which leaves it to its default."""
    *tables, last = key.split(".")
    for table in tables:
        settings[table] = settings.get(table) or {}
        settings = settings[table]
    settings[last] = value
    if value is None:
        del settings[last]


def _validated(policy: Settings, part: Part) -> Policy:
    """Its errors are placed at this part's fields, or else at none."""

    def field_at(place: tuple[str | int, ...]) -> str:
        inner = place[len(part.table) + 1 :] if part.table else place
        path = ".".join(map(str, inner)) + "."
        keys = (key for key in asking.keys(part.groups) if path.startswith(f"{key}."))
        return "name" if path == "[key]." else next(keys, "")

    try:
        return Policy.model_validate(policy)
    except ValidationError as error:
        moved: list[Any] = [{**each, "loc": (field_at(each["loc"]),)} for each in error.errors()]
        raise ValidationError.from_exception_data(error.title, moved) from None
