"""Which folders a user is offered, and which agent opens them."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePosixPath

from sqlalchemy import select

from app.files import settings
from app.files.schemas import MAX_PATH_CHARS, Folder, Folders
from app.identity import standing
from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import catalog, site
from app.inventory.models import agents
from app.inventory.nodes import LOCAL_AGENT
from app.jobs import unix_names
from app.platform.database import Tx
from app.platform.errors import Conflict, Forbidden, Invalid, Refusal, Unavailable
from app.protocol import NOT_TEXT
from app.storage import layout

HOME = "~"

_SET_UP = (
    "No agent serves people's folders. An admin must enrol one on a machine that has them, such "
    "as a login node (fairgate agent enrol --name login), start it there as root with "
    '--serve-files, and name it in the site file: [files] agents = ["login"].'
)


@dataclass(frozen=True)
class Place:
    """A folder that an agent opens as a user."""

    agent_id: int
    user_id: int
    reader: Caller
    root: str
    """Absolute, or relative to the user's home folder."""
    confined: bool = False
    patterns: tuple[str, ...] = ()


def list_folders(tx: Tx, caller: Caller, silence_s: float) -> Folders:
    try:
        agent_for(tx, caller, silence_s)
    except Refusal as refusal:
        return Folders(items=offered(tx, caller), problem=refusal.message)
    return Folders(items=offered(tx, caller))


def offered(tx: Tx, caller: Caller) -> list[Folder]:
    found, spec = {HOME: "Home"}, settings.read(tx)
    labs = standing.accounts_of(tx, caller.id)
    if spec.agents or not catalog.load(tx).demo:  # the demo's storage is made up
        storage, today = layout.load(tx), site.today(tx)
        for lab, account_id in labs.items():
            for tier in storage.tiers.values():
                held = storage.held_by(account_id, tier, today)
                found |= {path: f"{lab} on {tier.name}" for path in held if path.startswith("/")}
    unix_name = _unix_name(tx, caller.id) or caller.name
    for pattern in spec.folders:
        for lab in labs if "{lab}" in pattern else [""]:
            path = PurePosixPath(pattern.replace("{user}", unix_name).replace("{lab}", lab))
            if ".." not in path.parts:
                found.setdefault(str(path), lab or path.name)
    return [Folder(name=name, path=path) for path, name in found.items()]


def clean(path: str) -> str:
    """With no `.`, doubled slash or last slash. Empty for the folder itself."""
    if len(path) > MAX_PATH_CHARS or NOT_TEXT.search(path):
        raise Invalid(f"A path is one line of at most {MAX_PATH_CHARS:,} characters.", field="path")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise Invalid("Give the path without '..'.", field="path")
    return "/" * path.startswith("/") + "/".join(parts)


def full(path: str) -> str:
    """As people write it: from `/`, or from `~`."""
    path = clean(path)
    return path if path.startswith("/") or is_under(path, HOME) else f"{HOME}/{path}".rstrip("/")


def is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def place_of(tx: Tx, caller: Caller, path: str, silence_s: float) -> tuple[Place, str]:
    """With the path as the agent takes it. Only the agent knows where the home folder is."""
    path = full(path)
    around = [each.path for each in offered(tx, caller) if is_under(path, each.path)]
    root = min(around, key=len, default=HOME)
    agent_id = agent_for(tx, caller, silence_s)
    place = Place(agent_id, caller.id, caller, "" if root == HOME else root)
    return place, path[len(root) + 1 :] if around else path


def agent_for(
    tx: Tx,
    owner: Caller,
    silence_s: float,
    *,
    local: bool | None = None,
    reader: Caller | None = None,
) -> int:
    """`local` says whether the files are on the server's own node, where that is known."""
    if (reader or owner).scope == "read":
        raise Forbidden("A token that can only read cannot open folders, which may hold your keys.")
    named = settings.read(tx).agents
    on_server = not named if local is None else local
    # An agent that is not root runs as one user for everybody, as the `local` node does.
    may_share = (reader or owner).is_admin or catalog.load(tx).demo
    query = select(agents).where(agents.c.name.in_([LOCAL_AGENT] if on_server else named))
    rows = tx.run(query.where(agents.c.token_digest.is_not(None)).order_by(agents.c.id)).all()
    able = [row for row in rows if row.machine and row.machine.get("serves_files")]
    if not able and named and not on_server:
        raise Conflict(
            f"No agent serves people's folders yet. An admin must enrol {' or '.join(named)}, "
            "and start it as root with --serve-files."
        )
    if not (able := [row for row in able if row.machine["as_owners"] or may_share]):
        if on_server or not named:
            raise Conflict(_SET_UP)
        raise Forbidden("Only admins may use an agent that runs with --as-self. It must be root.")
    since = tx.now - timedelta(seconds=silence_s)
    if not (heard := [row for row in able if row.last_seen_at and row.last_seen_at >= since]):
        raise Unavailable(
            f"The agent that serves people's folders, {able[0].name}, is silent. "
            "An admin must start it again."
        )
    if heard[0].machine["as_owners"] and not _unix_name(tx, owner.id):
        raise unix_names.refusal(tx, owner, "your folders need")
    return int(heard[0].id)


def user_as_caller(tx: Tx, user_id: int) -> Caller:
    return Caller(
        *tx.run(select(*users.c["id", "name", "role"]).where(users.c.id == user_id)).one()
    )


def _unix_name(tx: Tx, user_id: int) -> str | None:
    return tx.run(select(users.c.unix_name).where(users.c.id == user_id)).scalar()
