"""How each provider stands, by the last exchange with it."""

from sqlalchemy import select

from app.directory import settings
from app.directory.models import contacts
from app.directory.schemas import Provider
from app.platform.database import Tx
from app.platform.health import Health


def record(tx: Tx, provider: Provider, trouble: str | None) -> None:
    values = {"at": tx.now, "trouble": trouble}
    new = tx.upsert(contacts).values(provider=provider, **values)
    tx.run(new.on_conflict_do_update(index_elements=["provider"], set_=values))


def report(tx: Tx) -> list[Health]:
    spec = settings.read(tx)
    last = {row.provider: row for row in tx.run(select(contacts))}
    found = []
    for provider in filter(spec.provider, ("oidc", "ldap")):
        name, row = f"{provider.upper()} sign-in", last.get(provider)
        if row is None:
            found.append(Health(name=name, ok=True, message="It is set up, and not yet used."))
        elif row.trouble:
            message = f"{row.trouble} Local passwords and links still work."
            found.append(Health(name=name, ok=False, message=message, at=row.at))
        else:
            found.append(Health(name=name, ok=True, message="It answers.", at=row.at))
    return found
