"""Forms that are declared as lists of settings, and drawn by `templates/parts/asking.html`."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from app.formats import units
from app.pages.forms import Form
from app.platform.errors import Invalid

_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class Ask:
    key: str
    """With dots, for a setting inside a table."""
    label: str
    hint: str | None = None
    kind: Literal["text", "flag", "list", "people", "pairs", "time", "size"] = "text"
    options: Sequence[tuple[str, str]] = ()
    required: bool = False


Groups = Mapping[str, Sequence[Ask]]
"""By heading."""


def each_ask(groups: Groups) -> Iterator[Ask]:
    return (ask for group in groups.values() for ask in group)


def keys(groups: Groups) -> list[str]:
    return [ask.key for ask in each_ask(groups)]


def shown(groups: Groups, settings: Mapping[str, Any]) -> dict[str, str]:
    """What each field holds, for these settings."""
    texts = {}
    for ask in each_ask(groups):
        value: Any = settings
        for step in ask.key.split("."):
            value = value.get(step) if value else None
        texts[ask.key] = "" if value is None else _written(ask, value)
    return texts


def entered(groups: Groups, form: Form) -> dict[str, Any]:
    """The fields that are not blank, by key. Call it inside `checking`."""
    texts = form.filled(*keys(groups))
    return {ask.key: _read(ask, texts[ask.key]) for ask in each_ask(groups) if ask.key in texts}


def opened(groups: Groups, settings: Mapping[str, Any]) -> dict[str, str]:
    """A new form's values, with a mark of each that lets `altered` tell what was touched."""
    texts = shown(groups, settings)
    return texts | {"opened": " ".join(_mark(*each) for each in texts.items())}


def altered(groups: Groups, form: Form) -> set[str]:
    """Saving only these keeps what someone else changed while the form was open."""
    marks = set(form["opened"].split())
    return {key for key in keys(groups) if _mark(key, form[key]) not in marks}


def _mark(key: str, text: str) -> str:
    return hashlib.sha256(f"{key}={text.strip()}".encode(errors="replace")).hexdigest()[:12]


def _written(ask: Ask, value: Any) -> str:
    match ask.kind:
        case "flag":
            return "true" if value else ""
        case "list" | "people":
            return ", ".join(value)
        case "pairs":
            return ", ".join(f"{name} = {_plain(each)}" for name, each in value.items())
        case "size":
            return units.format_memory(value)
        case "time":
            whole = (f"{value // s}{unit}" for unit, s in _TIME_UNITS if value and not value % s)
            return next(whole, "0")
    return _plain(value)


def _plain(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _read(ask: Ask, text: str) -> Any:
    items = [item.strip() for item in re.split("[,\n]", text) if item.strip()]
    if ask.kind == "people":
        return text.replace(",", " ").split()
    if ask.kind == "pairs":
        pairs = {name.strip(): v.strip() for name, _, v in (item.partition("=") for item in items)}
        if len(pairs) < len(items) or not all(pairs.values()):
            message = "Write each name once, with its value, as in a100 = 2, h100 = 4."
            raise Invalid(message, field=ask.key)
        return pairs
    if ask.kind == "time" and text.isdigit() and text != "0":
        # Bare digits are minutes in a partition's times, and seconds in the policy's.
        raise Invalid("Give the unit too, as in 90s, 30min, 12h or 7d.", field=ask.key)
    return items if ask.kind == "list" else text
