"""Everything that client commands print. Text that users wrote is shown, never obeyed."""

import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated

import typer

from app.formats.messages import plain as plain

Json = Annotated[bool, typer.Option("--json", help="Print the server's answer as JSON.")]
Preview = Annotated[
    bool, typer.Option("--preview", "--dry-run", help="Say what would happen, and change nothing.")
]

SIMULATED = "simulated"

_GAP = "  "
_NARROWEST = 10


def say(line: str = "") -> None:
    print(plain(line))


def note(line: str) -> None:
    """A line for the person and not for a pipe."""
    sys.stdout.flush()
    print(plain(line), file=sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def complain(error: object) -> None:
    sentences = re.sub(r"(?<![.?])\n", ". ", str(error))
    note("fairgate: " + sentences.replace("\n", " "))


def write_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(body: object) -> None:
    print(json.dumps(body, indent=2))


def answer(body: object, sentence: str, *, as_json: bool) -> None:
    if as_json:
        print_json(body)
    else:
        say(sentence)


def moment(text: str | None) -> str | None:
    """In this machine's zone."""
    return text and f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def brief_moment(text: str | None) -> str | None:
    """For a column: to the minute, and with no more of the date than tells it from today."""
    if not text:
        return None
    at, today = datetime.fromisoformat(text).astimezone(), datetime.now().astimezone()
    day = "" if at.date() == today.date() else "%m-%d " if at.year == today.year else "%Y-%m-%d "
    return at.strftime(f"{day}%H:%M")


def number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").removesuffix(".")


def details(fields: Mapping[str, object]) -> None:
    """One labelled value a line, leaving out those that are empty."""
    shown = {label: value for label, value in fields.items() if value not in (None, "")}
    width = max(map(len, shown))
    for label, value in shown.items():
        say(f"{label:<{width}}{_GAP}{value}")


def table(
    rows: Sequence[Mapping[str, object]],
    *,
    empty: str,
    right: Collection[str] = (),
    elastic: Collection[str] = (),
) -> None:
    """Rows are keyed by heading, and a column with nothing in it is left out.

    On a terminal, and only there, the `elastic` columns are cut to make the table fit.
    """
    if not rows:
        note(empty)
        return
    columns = {
        heading: [heading, *cells]
        for heading in rows[0]
        if any(cells := ["" if row[heading] is None else plain(str(row[heading])) for row in rows])
    }
    widths = {heading: max(map(_width, cells)) for heading, cells in columns.items()}
    if sys.stdout.isatty():
        _narrow(widths, elastic, shutil.get_terminal_size().columns)
    for line in zip(*columns.values(), strict=True):
        cells = [
            _fitted(cell, width, right=heading in right)
            for cell, (heading, width) in zip(line, widths.items(), strict=True)
        ]
        print(_GAP.join(cells).rstrip())


def _narrow(widths: dict[str, int], elastic: Collection[str], room: int) -> None:
    *_, last = widths  # tends to hold a sentence, so it keeps twice the room of a name
    for _ in range(sum(widths.values()) + len(_GAP) * (len(widths) - 1) - room):
        wide = [name for name in widths if name in elastic and widths[name] > _NARROWEST]
        if not wide:
            return
        widths[max(wide, key=lambda name: widths[name] / (2 if name == last else 1))] -= 1


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitted(text: str, width: int, *, right: bool) -> str:
    if (spare := width - _width(text)) >= 0:
        return " " * spare + text if right else text + " " * spare
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"
