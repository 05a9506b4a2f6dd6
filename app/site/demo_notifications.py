"""The demo's researcher is told of their last few jobs. The task finds the rest by itself."""

from dataclasses import replace

from sqlalchemy import select

from app.jobs import states
from app.jobs.models import job_events, jobs
from app.notifications import event_cursor, job_news, posting
from app.platform.database import Tx
from app.site import setup

_JOBS = 5


def fill(tx: Tx) -> None:
    own = jobs.c.user_id == setup.caller_named(tx, "researcher").id
    ends = select(job_events.c.id).join(jobs).where(own, job_events.c.state.in_(states.ENDED))
    latest = tx.run(ends.order_by(job_events.c.at.desc()).limit(_JOBS)).scalars().all()
    found = job_news.of_events(tx, latest, synthetic_too=True)
    posting.post(tx, [replace(each, data={**each.data, "synthetic": True}) for each in found])
    event_cursor.skip_to_end(tx)
