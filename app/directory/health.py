"""How each provider stands, by the last exchange with it."""

from collections.abc import Sequence

from sqlalchemy import select

from app.directory import settings
from app.directory.models import contacts
from app.directory.schemas import PROVIDERS, Provider
from app.formats.units import plural
from app.identity.models import identities, users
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
    for provider in filter(spec.provider, PROVIDERS):
        name, row = f"{provider.upper()} sign-in", last.get(provider)
        if row is None:
            found.append(Health(name=name, ok=True, message="It is set up, and not yet used."))
        elif row.trouble:
            message = f"{row.trouble} Local passwords and links still work."
            found.append(Health(name=name, ok=False, message=message, at=row.at))
        elif provider == "ldap" and (names := _stranded(tx, spec.issuer(provider))):
            message = (
                f"Since id_attribute changed, it cannot find {plural(len(names), 'user')}, such as "
                f"{', '.join(names[:5])}. Link each again under People, or disable them."
            )
            found.append(Health(name=name, ok=False, message=message, at=row.at))
        else:
            found.append(Health(name=name, ok=True, message="It answers.", at=row.at))
    return found


def _stranded(tx: Tx, issuer: str) -> Sequence[str]:
    outdated = (identities.c.provider == "ldap", identities.c.issuer != issuer)
    query = select(users.c.name).join(identities).where(*outdated, ~users.c.disabled)
    return tx.run(query.order_by(users.c.name)).scalars().all()
