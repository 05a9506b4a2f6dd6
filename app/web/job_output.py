"""Opens a job's output for a request, after fetching what is new if the job is Slurm's."""

from math import inf

from anyio import to_thread

from app.identity.caller import Caller
from app.jobs import output
from app.jobs.output import Output
from app.platform.errors import Gone, NotFound, Refusal
from app.web import slurm
from app.web.context import Context


async def open_latest(
    context: Context, caller: Caller, reference: str, attempt: int | None, wait_s: float = inf
) -> tuple[Output, Refusal | None]:
    """With why no more of it could be fetched, if that is so."""

    def open_it() -> Output:
        with context.database.read() as tx:
            return output.open_output(tx, context.blobs, caller, reference, attempt)

    found = await to_thread.run_sync(open_it)
    if not found.is_copied:
        return found, None
    refusal = await slurm.fetch_output(context, caller, reference, wait_s)
    return await to_thread.run_sync(open_it), refusal


async def open_whole(
    context: Context, caller: Caller, reference: str, attempt: int | None
) -> Output:
    """Refuses where nothing would only look like a job that printed nothing."""
    found, refusal = await open_latest(context, caller, reference, attempt)
    if refusal:
        raise refusal
    if found.removed_at and found.complete:
        raise Gone(
            f"This output was removed on {found.removed_at:%Y-%m-%d}, since this site keeps output "
            "for a limited time. Files that the job wrote were not touched."
        )
    if found.problem and found.complete and not found.size_bytes:
        raise NotFound(found.problem)
    return found
