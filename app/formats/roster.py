"""Reads a list of people from CSV or xlsx."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.formats import delimited, workbook
from app.formats.errors import FormatError
from app.formats.lines import check_lengths
from app.formats.text import decode_text

MAX_ROWS = 20_000
MAX_TITLE_ROWS = 20

_HEADINGS = {
    "user": "user username userid login loginname loginid netid uid samaccountname",
    "name": "name",
    "full_name": "fullname displayname realname",
    "first_name": "firstname givenname forename",
    "last_name": "lastname surname familyname",
    "email": "email emailaddress mail",
    "accounts": "account accounts lab labs project projects group groups",
    "role": "role",
    "pi": "pi ispi",
    "unix_name": "unix unixname unixuser unixusername unixlogin unixaccount",
    "default_account": "defaultaccount defaultlab",
}
_FIELDS = {heading: name for name, headings in _HEADINGS.items() for heading in headings.split()}
_BLANKS = {"-", "\u2013", "\u2014", "n/a", "#n/a", "null"}
_INVISIBLE = re.compile("[\u200b\ufeff\x1a]")
_COMMENT = re.compile(r"#(?!n/a)|```", re.IGNORECASE)

_Rows = Sequence[tuple[int, list[str] | None]]


@dataclass
class Roster:
    rows: list[tuple[int, dict[str, str]]] = field(default_factory=list)
    """Each line's cells that are not blank, by field."""
    rejected: list[tuple[int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_roster(data: bytes) -> Roster:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FormatError("The file is an old or locked Excel workbook. Save it as xlsx or CSV.")
    roster = _from_xlsx(data) if data.startswith(b"PK\x03\x04") else _from_text(decode_text(data))
    if roster is None:
        raise FormatError(
            "The file has no row of headings with one for the user name, such as: "
            "user, full name, email, lab."
        )
    if not (roster.rows or roster.rejected):
        raise FormatError("The file has headings, but nobody under them.")
    return roster


def _from_xlsx(data: bytes) -> Roster | None:
    found = {}
    for title, sheet in workbook.read_sheets(data).items():
        if roster := _read([(number, [_text(c) for c in cells]) for number, cells in sheet]):
            found[title] = roster
    first = next(iter(found.values()), None)
    if first and len(found) > 1:
        read, *others = found
        first.notes.append(f"Only the sheet {read} was read, and not {', '.join(others)}.")
    return first


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _from_text(text: str) -> Roster | None:
    lines = re.split("\r\n?|\n", text, maxsplit=2 * MAX_ROWS)
    if len(lines) > 2 * MAX_ROWS:
        raise FormatError(f"The file has over {MAX_ROWS:,} people. Split it.")
    check_lengths(lines)
    opening = [line for line in lines if line.strip()][:MAX_TITLE_ROWS]

    def known(delimiter: str) -> int:
        return max((len(_columns(delimited.split(e, delimiter))) for e in opening), default=0)

    delimiter = max(",;\t|", key=known)
    width = max((len(delimited.split(line, delimiter)) for line in opening), default=0)
    joined = delimited.join_rows(enumerate(lines, 1), delimiter, lambda cells: len(cells) <= width)
    return _read([(n, None if e is None else delimited.split(e, delimiter)) for n, e in joined])


def _columns(cells: Iterable[str]) -> dict[int, str]:
    """Fields by position, or nothing if these are not a roster's headings."""
    keys = (re.sub(r"\(.*?\)|[\W_]", "", cell[:100].casefold()) for cell in cells)
    found = {n: _FIELDS[key] for n, key in enumerate(keys) if key in _FIELDS}
    # With no other column for it, `name` is the user name, as it is in REST.
    called = "full_name" if "user" in found.values() else "user"
    found = {n: called if name == "name" else name for n, name in found.items()}
    return found if "user" in found.values() else {}


def _read(all_rows: _Rows) -> Roster | None:
    rows = [(n, cells and [cell and _cleaned(cell) for cell in cells]) for n, cells in all_rows]
    rows = [(n, cells) for n, cells in rows if cells is None or any(cells)]
    # The row with the most headings, since a title may hold a word such as "Name" too.
    scores = [len(_columns(cells or ())) for _, cells in rows[:MAX_TITLE_ROWS]]
    if not any(scores):
        return None
    top = scores.index(max(scores))
    line, headings = rows[top][0], rows[top][1] or []
    if len(rows) - top > MAX_ROWS + 1:
        raise FormatError(f"The file has over {MAX_ROWS:,} people. Split it.")
    columns, roster = _columns(headings), Roster()
    for name in sorted(set(columns.values()) - {"accounts"}):
        if len(same := [headings[n] for n in columns if columns[n] == name]) > 1:
            raise FormatError(f"{' and '.join(same)} mean the same. Keep one.", line=line)
    if any(headings[n].casefold() == "name" and columns[n] == "user" for n in columns):
        roster.notes.append("The column Name was read as the user name, since no other gives one.")
    if unread := [each[:40] for n, each in enumerate(headings) if each and n not in columns]:
        roster.notes.append(f"These columns were not read: {', '.join(unread[:20])}.")
    for number, cells in rows[top + 1 :]:
        if cells is None:
            roster.rejected.append((number, delimited.UNCLOSED))
        elif _COMMENT.match(cells[0]) or cells == headings:
            continue
        elif any(cells[len(headings) :]):
            cause = "It has more cells than there are headings. Quote a cell that holds a comma."
            roster.rejected.append((number, cause))
        else:
            roster.rows.append((number, _record(columns, cells)))
    return roster


def _cleaned(cell: str) -> str:
    text = " ".join(_INVISIBLE.sub("", cell).split())
    return "" if text.casefold() in _BLANKS else text


def _record(columns: dict[int, str], cells: list[str]) -> dict[str, str]:
    record: dict[str, str] = {}
    for position, name in columns.items():
        if position < len(cells) and cells[position]:
            record[name] = ",".join(filter(None, (record.get(name), cells[position])))
    if parts := [record.pop(name) for name in ("first_name", "last_name") if name in record]:
        record.setdefault("full_name", " ".join(parts))
    return record
