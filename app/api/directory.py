from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request

from app.api.access import Cursor, Limit, Who
from app.api.storage import FILE_BODY
from app.directory import joining, people, roster, settings, signing_in
from app.directory.schemas import (
    Check,
    JoinAnswer,
    JoinRequestView,
    JoinState,
    LinkView,
    NewJoinRequest,
    NewLink,
    Provider,
    RosterImport,
    SignInSpec,
)
from app.platform.schemas import DEFAULT_LIMIT, Page, slice_page
from app.platform.tables import MAX_ID
from app.web.context import Db

router = APIRouter(tags=["people"])

Id = Annotated[int, Path(ge=1, le=MAX_ID)]


@router.get("/settings/sign-in")
def get_sign_in_settings(caller: Who, db: Db) -> SignInSpec:
    """The OIDC and LDAP providers, and what their groups give. Secrets appear by name only."""
    caller.require_admin("see the sign-in settings")
    with db.read() as tx:
        return settings.read(tx)


@router.put("/settings/sign-in")
def set_sign_in_settings(spec: SignInSpec, caller: Who, db: Db) -> SignInSpec:
    """Replaces them all. Changed rules apply at once, by the groups last seen."""
    with db.write() as tx:
        settings.save(tx, caller, spec)
    return spec


@router.post("/settings/sign-in/test")
def try_sign_in_settings(caller: Who, db: Db, spec: SignInSpec | None = None) -> Page[Check]:
    """Tries each provider in the body, which is not saved. With none there, tries the saved."""
    if spec is None or not (spec.oidc or spec.ldap):
        with db.read() as tx:
            spec = settings.read(tx)
    return Page(items=signing_in.check(caller, spec))


@router.get("/users/{name}/identities")
def list_identities(
    name: str, caller: Who, db: Db, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[LinkView]:
    """Who the user is at each provider, and the groups that they were last seen in."""
    with db.read() as tx:
        return slice_page(people.list_links(tx, caller, name), limit, cursor)


@router.put("/users/{name}/identities/{provider}")
def link_identity(name: str, provider: Provider, new: NewLink, caller: Who, db: Db) -> LinkView:
    """Lets someone at a provider sign in as this existing user."""
    with db.write() as tx:
        return people.link_user(tx, caller, name, provider, new)


@router.delete("/users/{name}/identities/{provider}", status_code=204)
def unlink_identity(name: str, provider: Provider, caller: Who, db: Db) -> None:
    """Also takes back what that provider's groups gave."""
    with db.write() as tx:
        people.unlink_user(tx, caller, name, provider)


async def _roster_file(request: Request, caller: Who) -> bytes:
    caller.require_admin("import a roster")
    return await request.body()


@router.post("/roster", openapi_extra={"requestBody": FILE_BODY})
def import_roster(
    data: Annotated[bytes, Depends(_roster_file)],
    caller: Who,
    db: Db,
    dry_run: bool = False,
    sign_in: Provider | None = None,
) -> RosterImport:
    """The body is a CSV or xlsx file of people. With `sign_in`, each user that it adds is kept for
    whoever has that name at the provider."""
    return roster.import_roster(db, caller, data, dry_run=dry_run, sign_in=sign_in)


@router.get("/join-requests")
def list_join_requests(
    caller: Who,
    db: Db,
    state: JoinState | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[JoinRequestView]:
    """Your own, and those to the labs that you run, newest first."""
    with db.read() as tx:
        return joining.list_requests(tx, caller, limit, cursor, state=state)


@router.post("/join-requests", status_code=201)
def ask_to_join(new: NewJoinRequest, caller: Who, db: Db) -> JoinRequestView:
    """It goes to the inbox of the lab's PIs, of the PIs above it and of the admins."""
    with db.write() as tx:
        return joining.ask(tx, caller, new)


@router.get("/join-requests/{id}")
def get_join_request(id: Id, caller: Who, db: Db) -> JoinRequestView:
    """For whoever asked, and whoever may answer."""
    with db.read() as tx:
        return joining.get(tx, caller, id)


@router.post("/join-requests/{id}/approve")
def approve_join_request(
    id: Id, caller: Who, db: Db, given: JoinAnswer | None = None
) -> JoinRequestView:
    """Makes the user a member."""
    with db.write() as tx:
        return joining.decide(tx, caller, id, "approved", given.answer if given else "")


@router.post("/join-requests/{id}/decline")
def decline_join_request(
    id: Id, caller: Who, db: Db, given: JoinAnswer | None = None
) -> JoinRequestView:
    """The user sees the answer, and may ask again."""
    with db.write() as tx:
        return joining.decide(tx, caller, id, "declined", given.answer if given else "")


@router.post("/join-requests/{id}/withdraw")
def withdraw_join_request(id: Id, caller: Who, db: Db) -> JoinRequestView:
    """Takes back your own request."""
    with db.write() as tx:
        return joining.decide(tx, caller, id, "withdrawn")
