"""Turns a user's groups into memberships and a role."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select

from app.directory.schemas import GroupRule, SignInSpec
from app.identity import audit, links, users
from app.identity.caller import RANKS, Caller
from app.identity.models import User, accounts, identities, memberships
from app.identity.models import users as user_table
from app.platform.database import Tx

DIRECTORY = Caller(id=0, name="(directory)", role="admin")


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
        if spec.trusts(link.provider, link.issuer)
        for rule in _matching(spec.groups, link.provider, link.groups)
    ]
    member_of = {rule.account for rule in rules if rule.account}
    pi_of = {rule.account for rule in rules if rule.account and rule.pi}
    changes = links.give_memberships(tx, user, member_of, pi_of)
    own = user.role_by_hand or user.role
    role = max([own, *(rule.role for rule in rules if rule.role)], key=RANKS.index)
    if role != user.role and not is_last_admin(tx, user):
        user.role, user.role_by_hand = role, own if role != own else None
        changes.append(f"has the role {role}")
    if changes:
        audit.record(tx, DIRECTORY, "user.groups", user.name, changes=changes)


def short_of_groups(tx: Tx, spec: SignInSpec, provider: str) -> set[int]:
    """The users from whom something that their groups give has been taken by hand."""
    fold, rules = _folded if provider == "ldap" else str, defaultdict(list)
    for rule in spec.groups:
        if rule.provider in (None, provider):
            rules[fold(rule.group)].append(rule)
    places = select(*memberships.c["user_id", "is_pi"], accounts.c.name).join(accounts)
    is_pi = {(row.user_id, row.name): row.is_pi for row in tx.run(places)}
    linked = select(*identities.c["user_id", "groups"], user_table.c.role).join(user_table)
    return {
        row.user_id
        for row in tx.run(linked.where(identities.c.provider == provider))
        for group in row.groups
        for rule in rules.get(fold(group), ())
        if (rule.role and RANKS.index(rule.role) > RANKS.index(row.role))
        or (rule.account and is_pi.get((row.user_id, rule.account)) not in (True, rule.pi))
    }


def is_last_admin(tx: Tx, user: User) -> bool:
    return user.role == "admin" and not user.disabled and users.count_admins(tx) == 1


def apply_changed_rules(tx: Tx, old: SignInSpec, new: SignInSpec) -> None:
    """Only to those whom the change bears on, since a site may have thousands."""
    before, after = ({r.model_dump_json(): r for r in spec.groups} for spec in (old, new))
    differing = [(before | after)[key] for key in before.keys() ^ after.keys()]
    for link in tx.run(select(identities)).all():
        moved = old.trusts(link.provider, link.issuer) != new.trusts(link.provider, link.issuer)
        rules = old.groups + new.groups if moved else differing
        if rules and _matching(rules, link.provider, link.groups):
            apply(tx, new, tx.get_one(User, link.user_id))
