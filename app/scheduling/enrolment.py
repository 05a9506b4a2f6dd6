"""Enrols an agent for some nodes, and revokes it."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import func, select

from app.formats import hostlist
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import agents as agent_service
from app.inventory import catalog
from app.inventory import nodes as node_service
from app.inventory.models import agents, nodes
from app.inventory.nodes import LOCAL_AGENT, MOCK_AGENT, QUEUE_LOCK
from app.inventory.schemas import HostList
from app.jobs import holdings
from app.platform.bulk import among
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound
from app.platform.schemas import Input, Name, Page, page_of
from app.scheduling import silence

_ENROLLED = agents.c.name.not_in((MOCK_AGENT, LOCAL_AGENT))
_NODES = select(nodes.c.agent_id, nodes.c.name).where(among(nodes.c.agent_id))


class Enrolment(Input):
    nodes: HostList = ""
    """Absent: it takes no jobs, and only serves people's folders. It then needs a name."""
    name: Name | None = None
    """Absent: the first node's. Enrolling a name again replaces its token and its nodes."""


class AgentView(BaseModel):
    name: str
    nodes: str
    revoked: bool
    last_seen_at: datetime | None


class EnrolledAgent(AgentView):
    token: str
    """Shown this once. It is good for these nodes alone."""


def list_agents(tx: Tx, caller: Caller, limit: int, cursor: str | None = None) -> Page[AgentView]:
    caller.require_admin("see agents")
    query = select(agents).where(_ENROLLED, agents.c.name > (cursor or "")).order_by(agents.c.name)
    rows, following = page_of(tx.run(query.limit(limit + 1)).all(), limit, lambda row: row.name)
    return Page(items=_views(tx, rows), next=following)


def count_in_force(tx: Tx) -> int:
    return int(tx.run(select(func.count(agents.c.token_digest)).where(_ENROLLED)).scalar_one())


def _view_of(tx: Tx, name: str) -> AgentView:
    return _views(tx, tx.run(select(agents).where(agents.c.name == name)).all())[0]


def _views(tx: Tx, rows: Sequence[Record]) -> list[AgentView]:
    served: dict[int, list[str]] = {row.id: [] for row in rows}
    for agent_id, node in tx.run_among(_NODES, served):
        served[agent_id].append(node)
    return [
        AgentView(
            name=row.name,
            nodes=hostlist.fold(served[row.id]),
            revoked=row.token_digest is None,
            last_seen_at=row.last_seen_at,
        )
        for row in rows
    ]


def enrol(tx: Tx, caller: Caller, enrolment: Enrolment) -> EnrolledAgent:
    caller.require_admin("enrol agents")
    caller.require_lasting("enrol agents")
    tx.lock(QUEUE_LOCK)
    names = list(dict.fromkeys(hostlist.expand(enrolment.nodes)))
    rows = node_service.find_all(tx, names)
    if not (names or enrolment.name):
        message = "Name the nodes that the agent speaks for or, if it only serves files, the agent."
        raise Invalid(message, field="nodes")
    if missing := [name for name in names if name not in rows]:
        message = f"There is no node {hostlist.fold(missing)[:200]}. Add it first."
        raise Invalid(message, field="nodes")
    if local := [name for name in names if rows[name].local]:
        message = f"{hostlist.fold(local)[:200]} is the server's own node. Set local = false first."
        raise Invalid(message, field="nodes")
    name = enrolment.name or names[0]
    agent_id = node_service.agent_named(tx, name)
    present = tx.run(select(nodes).where(nodes.c.agent_id == agent_id)).all()
    moves: dict[int, int | None] = {row.id: None for row in present if row.name not in rows}
    moves |= {row.id: agent_id for row in rows.values() if row.agent_id != agent_id}
    slurms = {row.id for row in (*present, *rows.values()) if row.slurm_state and not row.loan}
    if busy := {held.node for _, held in holdings.on_nodes(tx, moves.keys() - slurms)}:
        raise Conflict(
            f"{hostlist.fold(busy)[:200]} has jobs, and would change agents. Drain it first, "
            "or revoke its agent.",
            field="nodes",
        )
    node_service.call_census(tx, {row.agent_id for row in rows.values()})
    node_service.set_fields(tx, {n: {"agent_id": to, "online": False} for n, to in moves.items()})
    catalog.changed(tx)  # which nodes need a Unix name
    token = agent_service.reissue_token(tx, name)
    audit.record(tx, caller, "agent.enrol", name, nodes=hostlist.fold(names))
    return EnrolledAgent(**_view_of(tx, name).model_dump(), token=token)


def revoke(tx: Tx, caller: Caller, name: str) -> AgentView:
    """Its token ends at once, its nodes go down, and their jobs are treated as lost."""
    caller.require_admin("revoke agents")
    tx.lock(QUEUE_LOCK)
    agent_id = tx.run(select(agents.c.id).where(agents.c.name == name)).scalar()
    if agent_id is None or name in (MOCK_AGENT, LOCAL_AGENT):
        raise NotFound(f"There is no enrolled agent {name}.")
    tx.update_all(agents, {agent_id: {"token_digest": None}})
    silence.abandon(tx, agent_id, "had its agent revoked")
    audit.record(tx, caller, "agent.revoke", name)
    return _view_of(tx, name)
