"""Turns a user's groups into memberships and a role."""

from collections.abc import Iterable

from sqlalchemy import select

from app.directory.schemas import GroupRule, SignInSpec
from app.identity import audit, links, users
from app.identity.caller import Caller
from app.identity.models import User, identities
from app.platform.database import Tx

DIRECTORY = Caller(id=0, name="(directory)", role="admin")

_RANKS = ("researcher", "committee", "admin")


def is_among(provider: str, group: str, groups: Iterable[str]) -> bool:
    """LDAP ignores case, and spaces around a DN's commas. OIDC's groups are exact."""
    return _folded(group) in map(_folded, groups) if provider == "ldap" else group in groups


def _folded(name: str) -> str:
    return ",".join(part.strip() for part in name.casefold().split(","))


def _matching(rules: Iterable[GroupRule], provider: str, groups: list[str]) -> list[GroupRule]:
    fold = _folded if provider == "ldap" else str
    held = set(map(fold, groups))
    return [r for r in rules if r.provider in (None, provider) and fold(r.group) in held]


def apply(tx: Tx, spec: SignInSpec, user: User) -> None:
    """By the groups last seen at each provider. The caller holds the identity lock."""
    rules = [
        rule
        for link in links.of_user(tx, user.id)
        if spec.provider(link.provider) and link.issuer == spec.issuer(link.provider)
        for rule in _matching(spec.groups, link.provider, link.groups)
    ]
    member_of = {rule.account for rule in rules if rule.account}
    pi_of = {rule.account for rule in rules if rule.account and rule.pi}
    changes = links.give_memberships(tx, user, member_of, pi_of)
    own = user.role_by_hand or user.role
    role = max([own, *(rule.role for rule in rules if rule.role)], key=_RANKS.index)
    if role != user.role and not is_last_admin(tx, user):
        user.role, user.role_by_hand = role, own if role != own else None
        changes.append(f"has the role {role}")
    if changes:
        audit.record(tx, DIRECTORY, "user.groups", user.name, changes=changes)


def is_last_admin(tx: Tx, user: User) -> bool:
    return user.role == "admin" and not user.disabled and users.count_admins(tx) == 1


def apply_changed_rules(tx: Tx, old: SignInSpec, new: SignInSpec) -> None:
    """Only to those whom the change bears on, since a site may have thousands."""
    before, after = ({r.model_dump_json(): r for r in spec.groups} for spec in (old, new))
    differing = [(before | after)[key] for key in before.keys() ^ after.keys()]
    moved = {
        name
        for name in ("oidc", "ldap")
        if (bool(old.provider(name)), old.issuer(name))
        != (bool(new.provider(name)), new.issuer(name))
    }
    for link in tx.run(select(identities)).all() if differing or moved else ():
        rules = old.groups + new.groups if link.provider in moved else differing
        if _matching(rules, link.provider, link.groups):
            apply(tx, new, tx.get_one(User, link.user_id))
