"""What all of a lab's pages share: which lab is the visitor's own, and the head of the page."""

from itertools import islice
from typing import Any

from app.accounting import labs, standings
from app.identity import accounts, standing
from app.identity.caller import Caller
from app.identity.schemas import UserView
from app.platform.database import Tx

_NAMES_OFFERED = 300


def own_lab(tx: Tx, me: UserView) -> str | None:
    """The highest open one that they run, or else the one that their jobs charge."""
    known = standing.load(tx)
    return min(
        me.pi_of,
        key=lambda name: (known[name].closed, len(known[name].above), name != me.default_account),
        default=me.default_account or next(iter(me.accounts), None),
    )


def names_offered(tx: Tx) -> list[str]:
    return list(islice(standings.current(tx).roster.ids, _NAMES_OFFERED))


def facts(tx: Tx, caller: Caller, name: str) -> dict[str, Any]:
    lab, ids = labs.get_lab(tx, name), standings.current(tx).roster.ids
    runs = accounts.run_by(tx, caller.id)
    return {
        "lab": lab,
        "lab_names": names_offered(tx),
        "manages": caller.is_admin or ids[name] in runs,
        "manages_parent": caller.is_admin or ids.get(lab.parent or "") in runs,
    }
