"""Finds the users and accounts that a file names. Those that it makes can do nothing."""

import re
import zlib
from collections.abc import Iterable

from sqlalchemy import Table, select

from app.identity import standing
from app.identity.models import Parentage, accounts, users
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import TooLarge
from app.platform.tables import table_of

UNKNOWN = "unknown"
FROM_HISTORY = "From imported history"
MAX_NAMES = {users: 50_000, accounts: 10_000}
"""In one file. More is a sign of columns that are mixed up."""

_UNFIT = {
    users: re.compile(r"^[^A-Za-z0-9_]|[^A-Za-z0-9_.@-]"),
    accounts: re.compile(r"^\.+$|[/,\x00-\x1f\x7f-\x9f\u2028\u2029]"),
}
_MAX_CHARS = 64


class Directory:
    """Of users, or of accounts."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.ids: dict[str, int] = {}
        """By the name in the file."""

    def look_up(self, tx: Tx, written: Iterable[str]) -> set[str]:
        """Returns those that the site does not have."""
        wanted = {each: fitted(self._table, each) for each in set(written) - self.ids.keys()}
        if not wanted:
            return set()
        if len(self.ids) + len(wanted) > (most := MAX_NAMES[self._table]):
            raise TooLarge(f"The file names over {most:,} {self._table.name}. Check its columns.")
        query = select(*self._table.c["name", "id"]).where(among(self._table.c.name))
        found = dict(tx.run_among(query, wanted.values()).all())
        self.ids |= {each: found[name] for each, name in wanted.items() if name in found}
        return wanted.keys() - self.ids.keys()

    def add(self, tx: Tx, written: Iterable[str]) -> int:
        """Returns how many it made."""
        tx.lock("identity")
        missing = self.look_up(tx, written)
        names = sorted({fitted(self._table, each) for each in missing})
        inactive = (
            {"disabled": True}
            if self._table is users
            else {"closed": True, "shares": 1, "description": FROM_HISTORY}
        )
        tx.insert_all(self._table, [{"name": n, "created_at": tx.now, **inactive} for n in names])
        self.look_up(tx, missing)
        if names and self._table is accounts:
            made = {self.ids[each] for each in missing}
            dated = [{"account_id": each, "parent_id": None, "since": tx.now} for each in made]
            tx.insert_all(table_of(Parentage), dated)
            standing.changed(tx)
        return len(names)


def fitted(table: Table, written: str) -> str:
    """A name that has to be changed gains a checksum, which keeps it apart from others."""
    name = written.strip() or UNKNOWN
    fit = _UNFIT[table].sub("_", name)
    if fit == name and len(name) <= _MAX_CHARS:
        return name
    return f"{fit[: _MAX_CHARS - 9]}-{zlib.crc32(name.encode()):08x}"
