"""The policy as the text that its editor shows."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from app.api.access import Who
from app.inventory.nodes import QUEUE_LOCK
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.platform.schemas import Input, example
from app.platform.tables import MAX_ID
from app.policy import versions
from app.site import applying, snapshot
from app.site.document import MAX_FILE_BYTES, read_policy_file
from app.web.context import Db

router = APIRouter(prefix="/policy/file", tags=["scheduling"])


class PolicyFile(BaseModel):
    file: str
    """TOML, as in a site file."""
    version: int


class PolicyEdit(Input):
    file: Annotated[str, Field(max_length=MAX_FILE_BYTES)]
    """TOML, as in a site file."""
    version: Annotated[int, Field(ge=0, le=MAX_ID)] | None = None
    """The version that was edited. If another is in force by now, the answer is 409."""

    model_config = example(file='[policy]\npreset = "easy"\n', version=1)


@router.get("")
def get_policy_file(db: Db) -> PolicyFile:
    """The policy in force, as TOML to edit and send back."""
    with db.read() as tx:
        return _in_force(tx)


@router.put("")
def adopt_policy_file(edit: PolicyEdit, caller: Who, db: Db) -> PolicyFile:
    """For admins. Text that changes nothing makes no new version."""
    caller.require_admin("change the policy")
    file = read_policy_file(edit.file)
    with db.write() as tx:
        tx.lock(QUEUE_LOCK)
        if edit.version not in (None, latest := versions.in_force(tx).version):
            raise Conflict(f"Version {latest} is in force by now. Edit that one.", field="version")
        applying.apply_policy_file(tx, caller, file)
        return _in_force(tx)


def _in_force(tx: Tx) -> PolicyFile:
    current = versions.in_force(tx)
    return PolicyFile(file=snapshot.export_policy(current.policy), version=current.version)
