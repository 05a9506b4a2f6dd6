"""Which kinds go to a user by which way."""

from collections.abc import Collection

from sqlalchemy import delete, select

from app.identity.caller import Caller
from app.identity.models import users
from app.notifications import settings
from app.notifications.kinds import KINDS, WAYS, Kind, Way
from app.notifications.models import LOCK, choices
from app.notifications.schemas import Choices, NewChoices
from app.platform.bulk import among
from app.platform.database import Tx

Ways = dict[Kind, list[Way]]

_OF_USERS = select(choices).where(among(choices.c.user_id))


def of_users(tx: Tx, user_ids: Collection[int]) -> dict[int, Ways]:
    usual = {kind: list(about.ways) for kind, about in KINDS.items()}
    found = {user_id: dict(usual) for user_id in user_ids}
    for row in tx.run_among(_OF_USERS, user_ids):
        found[row.user_id][row.kind] = row.ways
    return found


def get(tx: Tx, caller: Caller) -> Choices:
    spec = settings.read(tx)
    email = tx.run(select(users.c.email).where(users.c.id == caller.id)).scalar()
    return Choices(
        ways=of_users(tx, [caller.id])[caller.id],
        email=email,
        mail_problem=settings.mail_problem(spec, email),
        webhook_hosts=spec.webhook_hosts,
    )


def change(tx: Tx, caller: Caller, new: NewChoices) -> Choices:
    tx.lock(LOCK)
    tx.run(delete(choices).where(choices.c.user_id == caller.id, choices.c.kind.in_(new.ways)))
    rows = [
        {"user_id": caller.id, "kind": kind, "ways": [way for way in WAYS if way in ways]}
        for kind, ways in new.ways.items()
    ]
    tx.insert_all(choices, rows)
    return get(tx, caller)
