"""The site file's `[files]` table."""

from app.files.schemas import FilesSpec
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import staging
from app.platform import counters, saved_settings
from app.platform.database import Tx
from app.platform.errors import Invalid, suggest


def read(tx: Tx) -> FilesSpec:
    """Without partitions that have since been removed, or handed to Slurm."""
    spec = FilesSpec.model_validate(staging.stored_settings(tx))
    if spec.unshared_partitions:
        own = _own_partitions(tx)
        spec.unshared_partitions = [name for name in spec.unshared_partitions if name in own]
    return spec


def get(tx: Tx, caller: Caller) -> FilesSpec:
    caller.require_admin("see how files are served")
    return read(tx)


def save(tx: Tx, caller: Caller, spec: FilesSpec) -> None:
    caller.require_admin("change how files are served")
    own = _own_partitions(tx)
    if unknown := sorted({*spec.unshared_partitions} - {*own}):
        raise Invalid(
            f"{unknown[0]} is not one of Fairgate's own partitions.{suggest(unknown[0], own)}",
            field="unshared_partitions",
        )
    body = spec.model_dump(mode="json")
    saved_settings.save(tx, staging.SETTINGS, body)
    counters.outdate(tx, staging.SETTINGS)
    audit.record(tx, caller, "files.change", "files", **body)


def _own_partitions(tx: Tx) -> list[str]:
    return [each.name for each in catalog.load(tx).partitions_of("fairgate")]
