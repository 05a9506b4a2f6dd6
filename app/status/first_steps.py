"""How far a new site is from its first job on a real node. Nothing is stored: it is all read."""

from sqlalchemy import select

from app.identity.caller import Caller
from app.identity.models import users
from app.inventory.models import agents, nodes, partition_nodes, partitions
from app.jobs.models import IMPORTED_SOURCES, attempts, jobs
from app.platform.database import Record, Tx
from app.status.schemas import FirstSteps, StepName

_PARTITION = (
    select(partitions.c.name)
    .join_from(partitions, partition_nodes)
    .where(partition_nodes.c.node_id == nodes.c.id)
    .order_by(partitions.c.id)
    .limit(1)
    .scalar_subquery()
)
_FURTHEST = (
    select(nodes, agents.c.token_digest, agents.c.machine, _PARTITION.label("partition"))
    .outerjoin_from(nodes, agents)
    .where(~nodes.c.mock, nodes.c.service != "retired")
    .order_by(nodes.c.online.desc(), agents.c.token_digest.is_(None), nodes.c.id)
    .limit(1)
)
_REAL_RUN = (
    select(jobs.c.id)
    .join(attempts, attempts.c.id == jobs.c.attempt_id)
    .where(jobs.c.state == "completed", jobs.c.source.not_in(IMPORTED_SOURCES), ~attempts.c.mock)
    .limit(1)
)


def progress(tx: Tx, caller: Caller) -> FirstSteps:
    caller.require_admin("set the site up")
    node = tx.run(_FURTHEST).first()
    partition = node.partition if node else None
    finished = node is not None and tx.run(_REAL_RUN).first() is not None
    unix_name = tx.run(select(users.c.unix_name).where(users.c.id == caller.id)).scalar()
    done: dict[StepName, bool] = {
        "node": node is not None,
        "partition": partition is not None,
        "unix_name": bool(unix_name or (node and _runs_as_its_agent(node))),
        "agent": bool(node and (node.token_digest or node.local or node.slurm_state)),
        "up": bool(node and node.online),
        "job": finished,
    }
    if finished:
        done = dict.fromkeys(done, True)
    own = select(jobs.c.id).where(jobs.c.user_id == caller.id, jobs.c.partition == partition)
    return FirstSteps(
        finished=finished,
        done=done,
        next=next((step for step, is_done in done.items() if not is_done), None),
        node=node.name if node else None,
        partition=partition,
        job_id=tx.run(own.order_by(jobs.c.id.desc()).limit(1)).scalar() if partition else None,
    )


def _runs_as_its_agent(node: Record) -> bool:
    return bool(
        node.local or node.os == "windows" or (node.machine and not node.machine["as_owners"])
    )
