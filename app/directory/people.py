"""Finds or makes the user whom a provider vouches for, and lets admins tie the two by hand."""

from typing import Any

from pydantic import ValidationError
from sqlalchemy import select, update

from app.directory import mapping, settings
from app.directory.mapping import DIRECTORY
from app.directory.schemas import LinkView, NewLink, Person, Provider, SignInSpec
from app.identity import audit, links, users
from app.identity.caller import Caller
from app.identity.models import Identity, User, identities
from app.identity.models import users as user_table
from app.identity.schemas import UserSpec
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, Invalid, NotFound, Refusal

_UNKNOWN = {"ldap": "has left the directory", "oidc": "has not signed in for too long"}


def admit(tx: Tx, person: Person) -> Caller | Refusal:
    """A refusal is returned, not raised, so that what was learnt of the person is committed."""
    tx.lock("identity")
    spec = settings.read(tx)
    link = _known(tx, spec.issuer(person.provider), person.subject)
    outside = Forbidden("You are in none of the groups that may use this cluster. Ask an admin.")
    if link is None:
        if not is_welcome(spec, person):
            return outside
        link = _first_link(tx, spec, person)
    user = refresh(tx, spec, link, person)
    if not is_welcome(spec, person):
        return outside
    if user.disabled:
        return Forbidden(f"The user {user.name} is disabled here. Ask an admin.")
    return Caller(user.id, user.name, user.role)


def is_welcome(spec: SignInSpec, person: Person) -> bool:
    provider = spec.provider(person.provider)
    if provider is None:
        return False
    required = provider.required_groups
    return not required or any(
        mapping.is_among(person.provider, g, person.groups) for g in required
    )


def refresh(tx: Tx, spec: SignInSpec, link: Identity, person: Person | None) -> User:
    """Takes in what the provider says now. None: it no longer knows them."""
    user = tx.get_one(User, link.user_id)
    welcome = person is not None and is_welcome(spec, person)
    seen: dict[str, Any] = {"groups": person.groups if person and welcome else []}
    if person:
        seen["seen_at"] = tx.now
    if person and welcome:
        _copy_details(tx, user, person)
    if welcome and link.gone:
        user.disabled = seen["gone"] = False
        audit.record(tx, DIRECTORY, "user.change", user.name, disabled=False)
    elif not (welcome or user.disabled or mapping.is_last_admin(tx, user)):
        users.disable(tx, user)
        seen["gone"] = True
        cause = "is in none of the required groups" if person else _UNKNOWN[link.provider]
        audit.record(tx, DIRECTORY, "user.change", user.name, disabled=True, cause=cause)
    tx.run(update(identities).filter_by(user_id=user.id, provider=link.provider).values(seen))
    mapping.apply(tx, spec, user)
    return user


def move_link(tx: Tx, spec: SignInSpec, link: Identity, person: Person) -> None:
    """To the subject that LDAP's new `id_attribute` gives, unless another user has that."""
    new = {"issuer": spec.issuer("ldap"), "subject": person.subject}
    if not _known(tx, **new):
        tx.run(update(identities).filter_by(user_id=link.user_id, provider="ldap").values(new))
        name = refresh(tx, spec, link, person).name
        audit.record(tx, DIRECTORY, "user.link", name, provider="ldap", subject=person.subject)


def details_of(person: Person) -> dict[str, str]:
    """Those that can be stored. An odd e-mail address is no reason to keep someone out."""
    given = {"full_name": person.full_name, "email": person.email, "unix_name": person.unix_name}
    return {field: text for field, text in given.items() if text and _fits(**{field: text})}


def list_links(tx: Tx, caller: Caller, name: str) -> list[LinkView]:
    if name != caller.name:
        caller.require_admin("see how another user signs in")
    return [LinkView(**each.model_dump()) for each in links.of_user(tx, users.require(tx, name).id)]


def link_user(tx: Tx, caller: Caller, name: str, provider: Provider, new: NewLink) -> LinkView:
    settings.require_keeper(caller)
    tx.lock("identity")
    spec, user = settings.read(tx), users.require(tx, name)
    require_provider(spec, provider)
    if new.subject is None and user.role == "admin":
        raise Invalid("An admin is never linked by name. Give their subject.", field="subject")
    other = _known(tx, spec.issuer(provider), new.subject) if new.subject else None
    if other and other.user_id != user.id:
        holder = tx.get_one(User, other.user_id).name
        raise Conflict(f"That subject is linked to {holder}. Unlink it first.", field="subject")
    links.remove(tx, user.id, provider)
    made = other or Identity(
        user_id=user.id, provider=provider, issuer=spec.issuer(provider), subject=new.subject
    )
    tx.run(identities.insert(), made.model_dump())
    audit.record(tx, caller, "user.link", name, provider=provider, subject=new.subject)
    mapping.apply(tx, spec, user)
    return LinkView(**made.model_dump())


def keep_for_namesakes(tx: Tx, provider: Provider, user_ids: list[int]) -> None:
    """Of users who are new, and so have no link yet."""
    link = {"provider": provider, "issuer": settings.read(tx).issuer(provider), "groups": []}
    if user_ids:
        tx.run(identities.insert(), [link | {"user_id": each} for each in user_ids])


def unlink_user(tx: Tx, caller: Caller, name: str, provider: Provider) -> None:
    """What that provider's groups gave goes too."""
    settings.require_keeper(caller)
    tx.lock("identity")
    user = users.require(tx, name)
    if not links.remove(tx, user.id, provider):
        raise NotFound(f"{name} does not sign in through {provider.upper()}.")
    audit.record(tx, caller, "user.unlink", name, provider=provider)
    mapping.apply(tx, settings.read(tx), user)


def require_provider(spec: SignInSpec, provider: Provider, field: str = "provider") -> None:
    if spec.provider(provider) is None:
        raise Invalid(f"{provider.upper()} is not set up. See Settings, Sign-in.", field=field)


def _known(tx: Tx, issuer: str, subject: str) -> Identity | None:
    row = tx.run(select(identities).filter_by(issuer=issuer, subject=subject)).first()
    return Identity(**row._mapping) if row else None


def _first_link(tx: Tx, spec: SignInSpec, person: Person) -> Identity:
    issuer, name = spec.issuer(person.provider), person.name
    ask = f"Ask an admin to link your {person.provider.upper()} subject, {person.subject}"
    if not _fits(name=name):
        raise Forbidden(f"'{name[:80]}' cannot be a user name here. {ask}, to a user.")
    # Whatever the case, so that nobody passes for `admin` as `Admin`.
    alike = tx.run(select(user_table).where(user_table.c.name.ilike(_literal(name), "\\"))).all()
    if not alike:
        users.create_user(tx, DIRECTORY, UserSpec(name=name))
        user_id = users.require(tx, name).id
    else:
        kept = select(identities.c.user_id).filter_by(issuer=issuer, subject=None)
        kept = kept.where(identities.c.user_id.in_([r.id for r in alike if r.role != "admin"]))
        if not (user_id := tx.run(kept).scalar() or 0):
            raise Forbidden(f"There is already a user {name} here. If that is you: {ask}.")
        links.remove(tx, user_id, person.provider)
    link = Identity(
        user_id=user_id, provider=person.provider, issuer=issuer, subject=person.subject
    )
    tx.run(identities.insert(), link.model_dump())
    audit.record(tx, DIRECTORY, "user.link", name, provider=person.provider, subject=person.subject)
    return link


def _literal(name: str) -> str:
    return name.replace("_", "\\_")


def _copy_details(tx: Tx, user: User, person: Person) -> None:
    new = {field: v for field, v in details_of(person).items() if v != getattr(user, field)}
    if new:
        user.sqlmodel_update(new)
        audit.record(tx, DIRECTORY, "user.change", user.name, **new)


def _fits(**fields: str) -> bool:
    try:
        UserSpec.model_validate({"name": "anyone", **fields})
    except ValidationError:
        return False
    return True
