"""Corrections: new entries, with a reason. They change billing units, and never what was held."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from app.accounting import charging, rollups
from app.accounting.models import ledger
from app.accounting.schemas import Corrected, Correction
from app.identity import accounts, audit, users
from app.identity.caller import Caller
from app.inventory import site
from app.jobs import lookup, states
from app.jobs.models import OWN_SOURCE, attempts
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.wakeups import CHARGE
from app.policy import versions

_SECOND = timedelta(seconds=1)
_NOTHING_HELD = {"millicpus": 0, "memory_mb": 0, "gpus": 0}


def correct(tx: Tx, caller: Caller, asked: Correction) -> Corrected:
    caller.require_admin("correct the ledger")
    tx.lock(versions.LEDGER_LOCK)
    entries = _for_job(tx, asked.job, asked) if asked.job else [_for_account(tx, asked)]
    stamp = {"kind": "correction", "reason": asked.reason, "recorded_by": caller.name}
    rollups.append(tx, [each | _NOTHING_HELD | stamp | {"recorded_at": tx.now} for each in entries])
    billing_units = round(sum(e["sign"] * e["units_per_s"] * e["seconds"] for e in entries), 6)
    subject = asked.job or asked.account or ""
    audit.record(
        tx, caller, "ledger.correct", subject, billing_units=billing_units, reason=asked.reason
    )
    tx.wake(CHARGE)
    return Corrected(entries=len(entries), billing_units=billing_units)


def _for_job(tx: Tx, reference: str, asked: Correction) -> list[dict[str, Any]]:
    """Spread over the times that the job was charged for, so that it fades as they do."""
    job, tasks = lookup.find_tasks(tx, reference, states.STATES)
    ids = [task.id for task in tasks]
    owing = select(attempts.c.id).where(among(attempts.c.job_id), attempts.c.unsettled).limit(1)
    if tx.run_among(owing, ids).first():
        raise Conflict(f"Job {reference} is still being charged. Correct it once it has ended.")
    its = select(ledger).where(among(ledger.c.job_id), ledger.c.counts_for_fairshare)
    # One for each interval, at the rate that is left after all earlier refunds and corrections.
    net: dict[tuple[Any, ...], dict[str, Any]] = {}
    for entry in tx.run_among(its.order_by(ledger.c.id), ids).mappings():
        key = (entry["attempt_id"], entry["started_at"], entry["ended_at"])
        net.setdefault(key, {**entry, "units_per_s": 0})["units_per_s"] += (
            entry["sign"] * entry["units_per_s"]
        )
    charged = sum(each["units_per_s"] * each["seconds"] for each in net.values())
    if charged < 1e-6:
        raise Conflict(f"Job {job.label} has no charge to correct. Correct its account instead.")
    change = -charged if asked.billing_units is None else asked.billing_units
    if change < -charged - 1e-6:
        message = (
            f"Job {reference} has been charged {charged:,.10g} billing units. Take back no more."
        )
        raise Invalid(message, field="billing_units")
    entries = []
    for each in net.values():
        if rate := each["units_per_s"] * change / charged:
            del each["id"]
            entries.append(each | {"sign": 1 if rate > 0 else -1, "units_per_s": abs(rate)})
    return entries


def _for_account(tx: Tx, asked: Correction) -> dict[str, Any]:
    """All in one second."""
    account = accounts.named_in(tx, asked.account or "", "account")
    try:
        user_id = users.require(tx, asked.user).id if asked.user else None
    except NotFound as error:
        raise Invalid(error.message, field="user") from None
    if asked.at and asked.at > tx.now:
        raise Invalid("A correction cannot be dated in the future.", field="at")
    start: datetime = min(asked.at or tx.now, tx.now - _SECOND).replace(microsecond=0)
    return {
        **dict.fromkeys(("job_id", "attempt_id", "gpu_type")),
        "account_id": account.id,
        "user_id": user_id,
        "partition": "",
        "day": charging.midnight(start, site.zone(tx), days=0),
        "started_at": start,
        "ended_at": start + _SECOND,
        "seconds": 1.0,
        "sign": 1 if (asked.billing_units or 0) > 0 else -1,
        "policy_version": versions.in_force(tx).version,
        "units_per_s": abs(asked.billing_units or 0),
        "origin": OWN_SOURCE,
        "counts_for_fairshare": True,
        "counts_for_billing": True,
    }
