"""The list of applications, which admins keep by form, REST and site file alike."""

from sqlalchemy import delete, select

from app.identity import audit
from app.identity.caller import Caller
from app.inventory import catalog
from app.platform.database import Tx
from app.platform.errors import Conflict, Invalid, NotFound, suggest
from app.policy import versions
from app.software.models import software
from app.software.schemas import MAX_APPLICATIONS, SoftwareDetails, SoftwareSpec

_LOCK = "software"


def list_specs(tx: Tx) -> list[SoftwareSpec]:
    rows = tx.run(select(software).order_by(software.c.name))
    return [SoftwareSpec.model_construct(**row._mapping) for row in rows]


def names(tx: Tx) -> list[str]:
    return list(tx.run(select(software.c.name).order_by(software.c.name)).scalars())


def find(tx: Tx, name: str) -> SoftwareSpec | None:
    query = select(software).where(software.c.name == name.lower())
    row = tx.once((_LOCK, name), lambda: tx.run(query).first())
    return SoftwareSpec.model_construct(**row._mapping) if row else None


def require(tx: Tx, name: str) -> SoftwareSpec:
    if spec := find(tx, name):
        return spec
    raise NotFound(f"There is no software {name[:64]}.{suggest(name[:64], names(tx))}")


def create(tx: Tx, caller: Caller, spec: SoftwareSpec) -> None:
    caller.require_admin("add software")
    tx.lock(_LOCK)
    if find(tx, spec.name):
        raise Conflict(f"There is already software called {spec.name}.", field="name")
    save(tx, caller, spec)


def change(tx: Tx, caller: Caller, name: str, wanted: SoftwareDetails) -> None:
    caller.require_admin("change software")
    tx.lock(_LOCK)
    save(tx, caller, require(tx, name).model_copy(update=wanted.model_dump(exclude_unset=True)))


def save(tx: Tx, caller: Caller, spec: SoftwareSpec) -> None:
    """Jobs that were submitted earlier keep what it set for them."""
    caller.require_admin("change the list of software")
    tx.lock(_LOCK)
    check_license(tx, spec)
    if not find(tx, spec.name) and len(names(tx)) >= MAX_APPLICATIONS:
        raise Invalid(f"A site may list {MAX_APPLICATIONS:,} applications. Remove one first.")
    tx.put(software, "name", spec.model_dump())
    audit.record(tx, caller, "software.save", spec.name, **spec.model_dump(exclude={"name"}))


def remove(tx: Tx, caller: Caller, name: str) -> None:
    caller.require_admin("remove software")
    tx.lock(_LOCK)
    name = require(tx, name).name
    tx.run(delete(software).where(software.c.name == name))
    audit.record(tx, caller, "software.remove", name)


def check_license(tx: Tx, spec: SoftwareSpec) -> None:
    counted = versions.in_force(tx).policy.licenses
    owned = counted.get(spec.license or "")
    # An attached Slurm counts licences of its own.
    if spec.license and not owned and not catalog.load(tx).attached:
        hint = suggest(spec.license, counted) or " Add it to the policy first."
        raise Invalid(f"There is no licence {spec.license}.{hint}", field="license")
    if owned and owned.os not in (None, spec.os):
        message = f"The {spec.license} licence is good only on {str(owned.os).title()}."
        raise Invalid(message, field="os")
    if owned and spec.seats > max(owned.count, 1):
        raise Invalid(f"The site has only {owned.count} of {spec.license}.", field="seats")
