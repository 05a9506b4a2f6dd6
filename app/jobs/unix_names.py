"""Tells a user with no Unix name, at submission, that nodes will not run their job."""

from sqlalchemy import select

from app.engine.model import Shape
from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import machines
from app.inventory.catalog import Catalog
from app.jobs.reading import Reading
from app.platform.database import Tx
from app.platform.errors import Forbidden

_NAMED = 3


def check(tx: Tx, caller: Caller, reading: Reading, site: Catalog, shape: Shape) -> None:
    """Refuses a job that no node of its partitions would run, and warns if some would."""
    needing = machines.needing_unix_names(tx)
    if not needing or shape.os != "linux":
        return
    own = select(users.c.unix_name).where(users.c.id == caller.id)
    if tx.once(("unix name", caller.id), lambda: tx.run(own).scalar()):
        return
    needs = {n.name in needing for n in site.nodes.values() if n.partitions & {*shape.partitions}}
    if True in needs:
        where = " and ".join(shape.partitions)
        if False not in needs:
            raise refusal(tx, caller, f"the nodes of {where} need")
        reading.warnings.append(refusal(tx, caller, f"some nodes of {where} need").message)


def refusal(tx: Tx, caller: Caller, who_needs: str) -> Forbidden:
    fix = f"Ask {_admins(tx)} to run: fairgate user change {caller.name} --unix-name NAME"
    return Forbidden(f"You have no Unix account, which {who_needs}. {fix}")


def _admins(tx: Tx) -> str:
    query = select(users).where(users.c.role == "admin", ~users.c.disabled)
    rows = tx.run(query.order_by(users.c.email.is_(None), users.c.id).limit(_NAMED))
    named = [(row.full_name or row.name) + (f" <{row.email}>" if row.email else "") for row in rows]
    return f"an admin ({', '.join(named)})"
