"""People as a site file has them: with what was given by hand, and nothing that a group gave.

So a file neither makes a group's gift permanent nor takes it away.
"""

from collections.abc import Collection

from sqlalchemy import select, update

from app.directory import mapping, people, settings
from app.directory.schemas import PROVIDERS, NewLink, UserEntry
from app.identity import accounts as account_service
from app.identity import users as user_service
from app.identity.caller import Caller
from app.identity.models import User, accounts, identities, memberships, users
from app.identity.schemas import AccountChange, AccountSpec, UserChange
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid

_COPIED = ("full_name", "email", "unix_name")
_PLACES = (
    select(memberships, users.c.name.label("user"), accounts.c.name.label("account"))
    .join(users, users.c.id == memberships.c.user_id)
    .join(accounts, accounts.c.id == memberships.c.account_id)
)
_BY_GROUP = _PLACES.where(memberships.c.mapped | memberships.c.pi_mapped)


def list_users(tx: Tx) -> dict[str, UserEntry]:
    spec = settings.read(tx)
    query = select(users, accounts.c.name.label("default_account")).order_by(users.c.name)
    query = query.outerjoin(accounts, accounts.c.id == users.c.default_account_id)
    found = {row.id: row._asdict() for row in tx.run(query)}
    for link in tx.run(select(identities)):
        user = found[link.user_id]
        user["disabled"] &= not link.gone
        holds = spec.provider(link.provider) and link.issuer == spec.issuer(link.provider)
        if holds and (link.subject or user["role"] != "admin"):
            user[f"{link.provider}_subject"] = link.subject or ""
    for place in tx.run(_BY_GROUP):
        if place.mapped and found[place.user_id]["default_account"] == place.account:
            found[place.user_id]["default_account"] = None  # to state it would be to join it
    return {
        user["name"]: UserEntry.model_construct(
            **user | {"role": user["role_by_hand"] or user["role"]}
        )
        for user in found.values()
    }


def list_accounts(tx: Tx) -> dict[str, AccountSpec]:
    found = {
        view.name: AccountSpec.model_construct(**view.model_dump())
        for view in account_service.list_accounts(tx)
    }
    for place in tx.run(_BY_GROUP):
        if place.mapped:
            found[place.account].members.remove(place.user)
        if place.is_pi:
            found[place.account].pis.remove(place.user)
    return found


def as_meant(entry: UserEntry, old: UserEntry | None) -> UserEntry:
    """Leaving a key out undoes no link, and blanks no detail that a provider may have given."""
    if old is None:
        return entry
    subjects = {key: getattr(old, key) for key in (f"{each}_subject" for each in PROVIDERS)}
    kept = {
        key: was for key, was in subjects.items() if was is not None and not getattr(entry, key)
    }
    if any(subjects.values()):
        kept |= {key: getattr(old, key) for key in _COPIED if key not in entry.model_fields_set}
    return entry.model_copy(update=kept)


def change_user(tx: Tx, caller: Caller, entry: UserEntry, old: UserEntry | None) -> None:
    was = old or UserEntry(name=entry.name)
    given = {
        key: new
        for key in UserChange.model_fields
        if (new := getattr(entry, key)) != getattr(was, key)
    }
    user = user_service.require(tx, entry.name)
    if "role" in given:
        user.role, user.role_by_hand = was.role, None
    if given:
        user_service.change_user(tx, caller, entry.name, UserChange(**given))
    if given.get("default_account"):
        home = update(memberships).filter_by(user_id=user.id, account_id=user.default_account_id)
        tx.run(home.values(mapped=False))
    if "role" in given:
        _give_back(tx, [entry.name])
        if not user_service.count_admins(tx):
            raise Conflict(f"{entry.name} is the only admin. Make someone else an admin first.")


def link_user(tx: Tx, caller: Caller, entry: UserEntry, old: UserEntry | None) -> None:
    """After the sign-in settings, which say what a subject means."""
    for provider in PROVIDERS:
        key = f"{provider}_subject"
        if (subject := getattr(entry, key)) != (old and getattr(old, key)):
            try:
                people.link_user(tx, caller, entry.name, provider, NewLink(subject=subject or None))
            except (Conflict, Invalid) as refusal:
                raise Invalid(refusal.message, field=key) from None


def change_account(tx: Tx, caller: Caller, spec: AccountSpec, old: AccountSpec) -> None:
    tx.lock("identity")
    given = tx.run(_BY_GROUP.where(accounts.c.name == spec.name)).all()
    everyone = {
        "members": sorted({*spec.members, *(place.user for place in given)}),
        "pis": sorted({*spec.pis, *(place.user for place in given if place.is_pi)}),
    }
    change = AccountChange(**spec.model_dump(exclude={"name"}) | everyone)
    account_service.change_account(tx, caller, spec.name, change)
    for place in given:
        marks = {"mapped": place.user not in spec.members}
        marks["pi_mapped"] = place.is_pi and place.user not in spec.pis
        if marks != {"mapped": place.mapped, "pi_mapped": place.pi_mapped}:
            key = {"account_id": place.account_id, "user_id": place.user_id}
            tx.run(update(memberships).filter_by(**key).values(marks))
    _give_back(tx, ({*old.members} - {*spec.members}) | ({*old.pis} - {*spec.pis}))


def _give_back(tx: Tx, names: Collection[str]) -> None:
    """What the file no longer gives these users, their groups may."""
    spec = settings.read(tx)
    linked = select(users.c.id).join(identities).where(users.c.name.in_(names)).distinct()
    for user_id in tx.run(linked).scalars().all():
        mapping.apply(tx, spec, tx.get_one(User, user_id))
