"""What becomes of the nodes and jobs of an agent that has gone silent.

Silence is counted only while the API was listening: the server's downtime is not a node's fault.
"""

from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select

from app.inventory import agents as agent_service
from app.inventory.models import Listening, agents, nodes
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import attempts as attempt_service
from app.jobs import remote_facts
from app.jobs.models import allocations, attempts, launches
from app.platform.database import Tx
from app.platform.settings import Settings

_MISSED_PULSES = 3
_IS_OURS = attempts.c.agent_id.is_not(None)  # a dual-boot node may be running jobs of Slurm's


def record_listening(tx: Tx, settings: Settings) -> None:
    """Called by each API process at every pulse."""
    tx.lock(QUEUE_LOCK)  # as a report does: while reports cannot get in, nobody is listening
    agent_service.redate_future_heartbeats(tx)
    stretch = tx.get(Listening, 1) or Listening(id=1, since=tx.now, until=tx.now)
    if abs(tx.now - stretch.until) > timedelta(seconds=_MISSED_PULSES * settings.pulse_s):
        stretch.since = tx.now  # an outage, or a jump of the clock
    stretch.until = tx.now
    tx.add(stretch)


def sweep(tx: Tx, settings: Settings) -> None:
    tx.lock(QUEUE_LOCK)
    stretch = tx.get(Listening, 1)
    if stretch is None:
        return

    def silent_for(seconds: float) -> ColumnElement[bool] | None:
        edge = stretch.until - timedelta(seconds=seconds)
        if stretch.since > edge:
            return None
        return or_(agents.c.last_seen_at.is_(None), agents.c.last_seen_at <= edge)

    if (silent := silent_for(settings.node_silence_s)) is not None:
        query = select(agents.c.id).join(nodes).where(silent, nodes.c.online).distinct()
        agent_service.mark_down(tx, tx.run(query).scalars().all())
    if (gone := silent_for(max(settings.node_grace_s, settings.node_silence_s))) is not None:
        for agent_id in tx.run(select(agents.c.id).where(gone, _has_work())).scalars().all():
            abandon(tx, agent_id, "stopped answering")


def abandon(tx: Tx, agent_id: int, what_happened: str) -> None:
    """Gives up every attempt that holds one of an agent's nodes."""
    heard = tx.run(select(agents.c.last_seen_at).where(agents.c.id == agent_id)).scalar()
    attempt_service.give_up(tx, agent_id, heard or tx.now, f"Its node {what_happened}.")
    # The rest run their scripts on other agents' nodes, which stay theirs until they have stopped.
    shared = select(allocations.c.attempt_id).join(nodes).join(attempts).where(_IS_OURS)
    shared = shared.where(allocations.c.live, nodes.c.agent_id == agent_id)
    attempt_service.stop(
        tx, set(tx.run(shared).scalars()), "lost", f"One of its nodes {what_happened}."
    )
    remote_facts.give_up(tx, agent_id, f"It {what_happened}.")
    agent_service.mark_down(tx, [agent_id])


def _has_work() -> ColumnElement[bool]:
    runs = select(attempts.c.id).where(attempts.c.live, attempts.c.agent_id == agents.c.id)
    hosts = (
        select(allocations.c.attempt_id)
        .join(nodes, nodes.c.id == allocations.c.node_id)
        .join(attempts, attempts.c.id == allocations.c.attempt_id)
        .where(allocations.c.live, nodes.c.agent_id == agents.c.id, attempts.c.stop_as.is_(None))
        .where(_IS_OURS)
    )
    keeps = select(launches.c.id).where(launches.c.live, launches.c.agent_id == agents.c.id)
    return or_(runs.exists(), hosts.exists(), keeps.exists())
