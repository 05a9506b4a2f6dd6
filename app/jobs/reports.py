"""Takes in agents' reports, many to a transaction."""

from collections.abc import Sequence

from app.inventory import agents
from app.inventory.agents import AgentCaller
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import attempts
from app.platform.database import Tx
from app.protocol import Report


def record_reports(tx: Tx, reports: Sequence[tuple[AgentCaller, Report]]) -> None:
    tx.lock(QUEUE_LOCK)
    agents.record_heartbeats(tx, {agent.id: report.boot_id for agent, report in reports})
    attempts.record_facts(tx, [(agent.id, f) for agent, report in reports for f in report.attempts])
    for agent, report in reports:
        agents.mark_up(tx, agent, report.epoch, report.nodes)
