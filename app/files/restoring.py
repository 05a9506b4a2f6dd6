"""A backup has the rows of the files that the server keeps, and not their bytes."""

from sqlalchemy import select, update

from app.files import bundles as kept
from app.files.models import bundles, job_inputs
from app.jobs import states
from app.jobs.models import jobs
from app.platform.database import Tx, chunks


def forget_files(tx: Tx) -> None:
    """A job on a node carries on, and needs the list of its inputs to tell its results."""
    on_nodes = jobs.c.state.in_(states.ON_NODES)
    inputs = select(job_inputs.c.bundle_id).join(jobs, kept.SERVES_JOB).where(on_nodes)
    results = select(bundles.c.id).join(jobs, jobs.c.attempt_id == bundles.c.attempt_id)
    needed = {*tx.run(inputs).scalars(), *tx.run(results.where(on_nodes)).scalars()}
    for some in chunks([row for row in tx.run(kept.BRIEFLY) if row.id not in needed]):
        kept.remove(tx, some)
    # As a copy, one is not listed, no new job can name it, and it goes when its jobs end.
    tx.run(update(bundles).filter_by(kind="upload").values(kind="copy", expires_at=tx.now))
