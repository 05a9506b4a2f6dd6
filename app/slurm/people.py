"""Which user each of Slurm's Unix names is, and which account each of its accounts."""

from collections.abc import Collection

from sqlalchemy import or_, select

from app.identity.caller import Caller
from app.identity.models import accounts, identities, tokens, users
from app.imports.people import Directory, fitted
from app.jobs.models import OWN_SOURCE, jobs
from app.platform.bulk import among
from app.platform.database import Tx

SLURM_ITSELF = Caller(id=0, name="(slurm)", role="admin")
"""In the audit log, for what was changed here because it changed in Slurm."""

_BY_UNIX_NAME = select(*users.c["unix_name", "name"]).where(among(users.c.unix_name))
_BY_NAME = select(*users.c["name", "id"]).where(among(users.c.name))
_IS_SOMEONE = or_(
    users.c.unix_name.is_not(None),
    users.c.role != "researcher",
    users.c.password_hash.is_not(None),
    select(identities.c.user_id).where(identities.c.user_id == users.c.id).exists(),
    select(tokens.c.id).where(tokens.c.user_id == users.c.id).exists(),
    select(jobs.c.id).where(jobs.c.user_id == users.c.id, jobs.c.source == OWN_SOURCE).exists(),
)
"""And not only a name that a site file or an import has listed."""


def user_names(tx: Tx, unix_names: Collection[str]) -> dict[str, str]:
    """Some may not exist yet. A name that is someone else's here gains `.slurm`."""
    mapped = tx.run_among(_BY_UNIX_NAME.order_by(users.c.id.desc()), unix_names)
    found: dict[str, str] = {row.unix_name: row.name for row in mapped}
    plain = {each: fitted(users, each) for each in unix_names if each not in found}
    taken = set(tx.run_among(_BY_NAME.where(_IS_SOMEONE), plain.values()).scalars())
    return found | {
        unix: fitted(users, f"{unix}.slurm") if name in taken else name
        for unix, name in plain.items()
    }


def user_ids(tx: Tx, unix_names: Collection[str]) -> dict[str, int]:
    """One who is made here has no password, and so cannot sign in until an admin lets them."""
    names = user_names(tx, unix_names)

    def read() -> dict[str, int]:
        return {row.name: row.id for row in tx.run_among(_BY_NAME, names.values())}

    if len(ids := read()) < len(set(names.values())):
        tx.lock("identity")
        ids = read()
        new = {name: unix for unix, name in names.items() if name not in ids}
        rows = [{"name": name, "unix_name": unix} for name, unix in new.items()]
        tx.insert_all(users, [row | {"created_at": tx.now} for row in rows])
        ids = read()
    # Now, before that name can sign in and be taken for someone else.
    listed = _BY_NAME.where(users.c.unix_name.is_(None))
    unmapped = set(tx.run_among(listed, names.values()).scalars())
    tx.update_all(users, {ids[n]: {"unix_name": u} for u, n in names.items() if n in unmapped})
    return {unix: ids[name] for unix, name in names.items()}


def account_ids(tx: Tx, names: Collection[str]) -> dict[str, int]:
    """One that only a job names is made closed, as by an import."""
    directory = Directory(accounts)
    if missing := directory.look_up(tx, names):
        directory.add(tx, missing)
    return directory.ids
