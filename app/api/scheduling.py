from fastapi import APIRouter

from app.api.access import Cursor, Limit, Who
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.policy import versions
from app.policy.schemas import Policy, PolicyView
from app.scheduling import estimates, licenses, reservations
from app.scheduling.licenses import LicenseView
from app.scheduling.reservations import NewReservation, ReservationView
from app.scheduling.schemas import EstimateRecord
from app.web.context import Db

router = APIRouter(tags=["scheduling"])


@router.get("/policy")
def get_policy(db: Db) -> PolicyView:
    with db.read() as tx:
        return versions.in_force(tx)


@router.put("/policy")
def adopt_policy(policy: Policy, caller: Who, db: Db) -> PolicyView:
    """Makes a new version, in force from now. If it is refused, the one in force stays."""
    with db.write() as tx:
        return versions.adopt(tx, caller, policy)


@router.get("/policy/versions")
def list_policy_versions(
    db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[PolicyView]:
    """Oldest first."""
    with db.read() as tx:
        return slice_page(versions.history(tx), limit, cursor)


@router.get("/reservations")
def list_reservations(
    db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ReservationView]:
    """Reservations and maintenance windows that have not ended, soonest first."""
    with db.read() as tx:
        return slice_page(reservations.list_reservations(tx), limit, cursor)


@router.post("/reservations", status_code=201)
def create_reservation(new: NewReservation, caller: Who, db: Db) -> ReservationView:
    with db.write() as tx:
        return reservations.create(tx, caller, new)


@router.delete("/reservations/{name}", status_code=204)
def end_reservation(name: str, caller: Who, db: Db) -> None:
    with db.write() as tx:
        reservations.end(tx, caller, name)


@router.get("/licenses")
def list_licenses(db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Page[LicenseView]:
    with db.read() as tx:
        return slice_page(licenses.list_licenses(tx), limit, cursor)


@router.get("/estimates")
def get_estimate_record(db: Db) -> EstimateRecord:
    """How first estimates have compared with real starts, over the latest 10,000 jobs."""
    with db.read() as tx:
        return estimates.track_record(tx)
