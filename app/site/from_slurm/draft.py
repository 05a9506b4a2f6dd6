"""The tables of a site file while Slurm's lines are laid over those that the site has."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from app.formats import hostlist
from app.formats.errors import FormatError
from app.formats.past import Rejected
from app.formats.slurm_conf import Line
from app.platform.schemas import Input, invalid

Entry = dict[str, Any]

_LISTED = 6


class Draft:
    def __init__(self, present: Entry) -> None:
        """Takes the site's own file, which may be empty."""
        self.present: dict[str, dict[str, Entry]] = {
            table: {each["name"]: each for each in present.get(table, ())}
            for table in ("partitions", "users", "accounts")
        }
        self.present["nodes"] = {
            name: each
            for each in present.get("nodes", ())
            for name in hostlist.expand(each["names"])
        }
        self.named: dict[str, dict[str, Entry]] = {table: {} for table in self.present}
        self.policy: Entry = deepcopy(present.get("policy", {}))
        self.rejected: list[Rejected] = []
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)

    def entry(self, table: str, name: str) -> Entry:
        """What Slurm has no word for, such as a node's BMC or a user's role, is kept."""
        return self.named[table].get(name) or self.present[table].get(name, {})

    def has(self, table: str, name: str | None) -> bool:
        return name in self.named[table] or name in self.present[table]

    def known(self, table: str) -> set[str]:
        return self.named[table].keys() | self.present[table].keys()

    def put(self, table: str, kind: type[Input], name: str, settings: Entry) -> None:
        """A setting that is None is taken out."""
        entry = {"name": name} | self.entry(table, name) | settings
        entry = {key: value for key, value in entry.items() if value is not None}
        kind.model_validate(entry)
        self.named[table][name] = entry

    def rules(self, *path: str) -> Entry:
        """That table of the policy."""
        table = self.policy
        for step in path:
            table = table.setdefault(step, {})
        return table

    def note(self, sentence: str, *subjects: str) -> None:
        self._notes[sentence] |= dict.fromkeys(subjects)

    def note_unused(self, line: Line, keys: Iterable[str]) -> None:
        for key in keys:
            if line.values.get(key.lower(), "").lower() not in ("", "all", "no", "unlimited", "-1"):
                self.note(f"{key} is not carried over", line.name)

    def notes(self) -> list[str]:
        def listed(names: list[str]) -> str:
            more = f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
            return f": {', '.join(names[:_LISTED])}{more}" if names else ""

        return [f"{what}{listed([*filter(None, its)])}." for what, its in self._notes.items()]

    @contextmanager
    def reading(self, line: Line) -> Iterator[None]:
        """A fault in a line costs that line alone."""
        try:
            yield
        except FormatError as error:
            self.rejected.append(Rejected(line.number, str(error)))
        except ValidationError as error:
            self.rejected.append(Rejected(line.number, f"{invalid(error.errors()).message}."))
