"""Whether a job submitted now would run."""

from datetime import timedelta

from sqlalchemy import func, select, update

from app.formats import units
from app.inventory.models import agents, nodes
from app.inventory.nodes import LOCAL_AGENT, MOCK_AGENT
from app.jobs.models import last_pass
from app.platform.database import Tx
from app.platform.settings import Settings

_STALE_PASS = timedelta(seconds=30)


def problems(tx: Tx, settings: Settings) -> list[str]:
    found = []
    passed_at = tx.run(select(last_pass.c.at)).scalar()
    if passed_at is None or tx.now - passed_at > _STALE_PASS:
        found.append("The scheduler is not running.")
    if settings.embedded:
        built_in = select(agents.c.id).where(agents.c.name.in_((MOCK_AGENT, LOCAL_AGENT)))
        own = (nodes.c.agent_id.in_(built_in), nodes.c.service != "retired", ~nodes.c.online)
        if count := tx.run(select(func.count()).where(*own)).scalar():
            found.append(f"The built-in agents have not reported {units.plural(count, 'node')}.")
    return found


def forget_last_pass(tx: Tx) -> None:
    """At a start, so that the run before it does not pass for health."""
    tx.run(update(last_pass).values(at=None))
