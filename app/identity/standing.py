"""Each account as the engine sees it: its place in the tree, and whether it may run jobs."""

from sqlalchemy import select

from app.engine.model import Account
from app.identity.models import accounts
from app.platform import counters, outbox
from app.platform.database import Tx
from app.platform.isolation import readable_rows


def load(tx: Tx) -> dict[str, Account]:
    return counters.cached(tx, "accounts", _read)


def changed(tx: Tx) -> None:
    counters.outdate(tx, "accounts")
    outbox.post(tx, "site")


def _read(tx: Tx) -> dict[str, Account]:
    rows = {row.id: row for row in readable_rows(tx, select(accounts), accounts.c.id)}
    found = {}
    for row in rows.values():
        line = {row.id: row}
        while (
            parent := rows.get(next(reversed(line.values())).parent_id)
        ) and parent.id not in line:
            line[parent.id] = parent
        expiries = [each.expires_at.timestamp() for each in line.values() if each.expires_at]
        found[row.name] = Account(
            row.name,
            above=tuple(each.name for each in line.values())[1:],
            suspended=any(each.suspended for each in line.values()),
            expires_at=min(expiries, default=None),
        )
    return found
