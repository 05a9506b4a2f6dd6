"""The site file's `[retention]` table."""

from app.identity import audit
from app.identity.caller import Caller
from app.platform import saved_settings
from app.platform.database import Tx
from app.retention.models import LOCK
from app.retention.schemas import RetentionSpec

CHANGE = "change how long things are kept"


def read(tx: Tx) -> RetentionSpec:
    return RetentionSpec.model_validate(saved_settings.read(tx, "retention"))


def get(tx: Tx, caller: Caller) -> RetentionSpec:
    caller.require_admin("see how long things are kept")
    return read(tx)


def save(tx: Tx, caller: Caller, spec: RetentionSpec) -> None:
    caller.require_admin(CHANGE)
    tx.lock(LOCK)
    written = spec.model_dump(mode="json")
    saved_settings.save(tx, "retention", written)
    audit.record(tx, caller, "retention.change", "retention", **written)
