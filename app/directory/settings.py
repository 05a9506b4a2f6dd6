"""The providers, and what their groups give."""

from sqlalchemy import delete, update

from app.directory import mapping
from app.directory.models import contacts
from app.directory.schemas import PROVIDERS, SignInSpec
from app.identity import accounts, audit
from app.identity.caller import Caller
from app.identity.models import identities
from app.platform import saved_settings
from app.platform.database import Tx


def read(tx: Tx) -> SignInSpec:
    return SignInSpec.model_validate(saved_settings.read(tx, "sign_in"))


def save(tx: Tx, caller: Caller, spec: SignInSpec) -> None:
    """A change of rules holds at once, by the groups that each user was last seen in."""
    require_keeper(caller)
    tx.lock("identity")
    for name in sorted({rule.account for rule in spec.groups if rule.account}):
        accounts.named_in(tx, name, "groups")
    old, stored = read(tx), spec.model_dump(mode="json", exclude_defaults=True)
    saved_settings.save(tx, "sign_in", stored)
    changed = [name for name in PROVIDERS if spec.provider(name) != old.provider(name)]
    tx.run(delete(contacts).where(contacts.c.provider.in_(changed)))
    kept_for_names = update(identities).filter_by(provider="ldap", subject=None)
    tx.run(kept_for_names.values(issuer=spec.issuer("ldap")))
    audit.record(tx, caller, "sign_in.change", "settings", **stored)
    mapping.apply_changed_rules(tx, old, spec)


def require_keeper(caller: Caller) -> None:
    caller.require_admin("manage sign-in")
    caller.require_lasting("manage sign-in")
