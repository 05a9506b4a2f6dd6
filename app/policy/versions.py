"""The policy in force, and those before it."""

import logging
from dataclasses import replace

from pydantic import ValidationError
from sqlalchemy import select

from app.engine import rules
from app.identity import audit, standing
from app.identity.caller import Caller
from app.platform import counters, outbox
from app.platform.database import Tx
from app.platform.wakeups import CHARGE
from app.policy import presets, references
from app.policy.models import PolicyVersion, policy_versions
from app.policy.schemas import Policy, PolicyView

LEDGER_LOCK = "ledger"
"""Held while charging, so that a new policy cannot slip in behind a charge."""

log = logging.getLogger(__name__)


def history(tx: Tx) -> list[PolicyView]:
    """Oldest first. A site has one from its first start."""
    return counters.cached(tx, "policy", _read)[0]


def in_force(tx: Tx) -> PolicyView:
    return history(tx)[-1]


def rules_in_force(tx: Tx) -> rules.Policy:
    """With the caps that PIs have put on their members."""
    own, caps = counters.cached(tx, "policy", _read)[1], standing.member_limits(tx)
    known: tuple[object, object, rules.Policy] | None = tx.memo.get("rules")
    if known is None or known[0] is not own or known[1] is not caps:
        known = tx.memo["rules"] = (own, caps, replace(own, limits=own.limits + caps))
    return known[2]


def adopt(tx: Tx, caller: Caller, policy: Policy) -> PolicyView:
    caller.require_admin("change the policy")
    references.check(tx, policy)
    return put_in_force(tx, caller, policy)


def put_in_force(tx: Tx, caller: Caller, policy: Policy) -> PolicyView:
    """Unchecked, for a site whose partitions and accounts are still to be made."""
    tx.lock(LEDGER_LOCK)
    version = counters.outdate(tx, "policy")
    body = policy.model_dump(mode="json", exclude_none=True)
    tx.add(PolicyVersion(id=version, since=tx.now, body=body))
    audit.record(tx, caller, "policy.adopt", str(version), **body)
    outbox.post(tx, "site")
    tx.wake(CHARGE)
    return PolicyView(version=version, since=tx.now, policy=policy)


def _read(tx: Tx) -> tuple[list[PolicyView], rules.Policy]:
    known, policy = [], Policy()
    for row in tx.run(select(policy_versions).order_by(policy_versions.c.id)):
        try:
            policy = Policy.model_validate(row.body)
        except ValidationError:
            log.exception("Policy %d is damaged, so the one before it applies.", row.id)
        known.append(PolicyView(version=row.id, since=row.since, policy=policy))
    return known, presets.rules_of(policy)
