"""Agents: their tokens, their heartbeats, and whether their nodes are up."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select, update

from app import protocol
from app.identity.tokens import digest_of, new_secret
from app.inventory import nodes as node_service
from app.inventory.models import Listening, agents, nodes
from app.platform.bulk import among
from app.platform.database import Tx, chunks
from app.platform.tables import table_of
from app.platform.wakeups import SWITCH

_BY_TOKEN = select(*agents.c["token_digest", "id", "name"]).where(among(agents.c.token_digest))
_EPOCH = select(agents.c.epoch).where(agents.c.id == bindparam("agent_id"))
_LAST_PULSE = select(table_of(Listening).c.until)


@dataclass(frozen=True, slots=True)
class AgentCaller:
    id: int
    name: str


def holders(tx: Tx, secrets: Sequence[str]) -> list[AgentCaller | None]:
    digests = [*map(digest_of, secrets)]
    found = {digest: AgentCaller(*rest) for digest, *rest in tx.run_among(_BY_TOKEN, digests)}
    return [*map(found.get, digests)]


def epoch_of(tx: Tx, agent: AgentCaller) -> int:
    epoch: int = tx.run(_EPOCH, {"agent_id": agent.id}).scalar_one()
    return epoch


def reissue_token(tx: Tx, name: str) -> str:
    """Ends the agent's old token. Its nodes are down until it reports under the new one."""
    tx.lock(node_service.QUEUE_LOCK)
    agent_id = node_service.agent_named(tx, name)
    secret = new_secret()
    tx.update_all(agents, {agent_id: {"token_digest": digest_of(secret)}})
    mark_down(tx, [agent_id])
    return secret


def nodes_of(tx: Tx, agent: AgentCaller) -> list[protocol.NodeFact]:
    query = select(nodes.c.name, nodes.c.os, nodes.c.boot_id).where(
        nodes.c.agent_id == agent.id, nodes.c.service != "retired"
    )
    return [protocol.NodeFact(*row) for row in tx.run(query)]


def record_heartbeats(tx: Tx, boot_ids: Mapping[int, str]) -> None:
    # Silence is measured back from the last pulse, and the clock may have stepped back since.
    heard = max(tx.now, tx.run(_LAST_PULSE).scalar() or tx.now)
    tx.update_all(
        agents, {key: {"boot_id": boot, "last_seen_at": heard} for key, boot in boot_ids.items()}
    )


def redate_future_heartbeats(tx: Tx) -> None:
    """After the clock steps back, or a dead agent would not look silent until it had caught up."""
    tx.run(update(agents).where(agents.c.last_seen_at > tx.now).values(last_seen_at=tx.now))


def mark_up(tx: Tx, agent: AgentCaller, report: protocol.Report) -> None:
    if not report.nodes or report.epoch != epoch_of(tx, agent):
        return
    facts = {fact.name: fact for fact in report.nodes}
    updates = {}
    for name, row in node_service.find_all(tx, facts).items():
        if row.agent_id != agent.id or row.service == "retired":
            continue
        fact = facts[name]
        boot_id = fact.boot_id or report.boot_id
        if boot_id == row.past_boot_id and (row.online or row.held_as):
            continue  # sent before a reboot, and overtaken
        said = {"online": True, "os": fact.os, "boot_id": boot_id, "may_reboot": fact.may_reboot}
        if all(getattr(row, key) == value for key, value in said.items()):
            continue
        updates[row.id] = said | {
            "past_boot_id": row.past_boot_id if boot_id == row.boot_id else row.boot_id,
            "os_since": row.os_since if fact.os == row.os else tx.now,
        }
        if len(row.bootable) > 1:
            tx.wake(SWITCH)
    node_service.set_fields(tx, updates)


def mark_down(tx: Tx, agent_ids: Collection[int]) -> None:
    for some in chunks(agent_ids):
        up = select(nodes.c.id).where(nodes.c.agent_id.in_(some), nodes.c.online)
        node_service.set_fields(tx, {row.id: {"online": False} for row in tx.run(up)})
    node_service.call_census(tx, agent_ids)
