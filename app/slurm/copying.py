"""Copies a job's output from its file, read as its owner, to where pages and routes read it."""

import base64
import re
from pathlib import PurePosixPath

from app import as_owner
from app.formats import hostlist
from app.formats.patterns import expand_pattern
from app.jobs import output, states
from app.jobs import slurm_orders as order_service
from app.jobs.models import Attempt
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Record
from app.platform.runtime import Runtime
from app.slurm.commands import Commands, SlurmError

_USUAL_NAME = re.compile(r"slurm-[0-9]+\.out")


def copy(runtime: Runtime, commands: Commands, order: Record, job: Record) -> None:
    """A separate error file goes after the output, once the job has ended."""
    with runtime.database.read() as tx:
        node_list = tx.get_one(Attempt, job.attempt_id).node_list or ""
    key, has_ended = output.key_of(job.attempt_id), job.state in states.ENDED
    node, problem = next(iter(hostlist.expand(node_list)), ""), None

    def append(pattern: str | None, start: int) -> int:
        """The file begins at `start` of the copy. Returns where it ends."""
        while True:
            at = runtime.blobs.size(key)
            path = _path(job, pattern, node)
            read = commands.as_owner(job.unix_name, "read", path=path, offset=at - start)
            data = base64.b64decode(read.out)
            is_full = data and output.append(runtime.blobs, key, at, data).closed
            if is_full or len(data) < as_owner.MAX_READ_BYTES:
                return start + read.size

    try:
        end = append(job.details.get("output"), 0)
        if has_ended and (errors := job.details.get("error")) and end < output.MAX_OUTPUT_BYTES:
            heading = f"\n==> {_path(job, errors, node)} <==\n".encode()
            output.append(runtime.blobs, key, end, heading)
            append(errors, end + len(heading))
    except SlurmError as error:
        problem = str(error)
    with runtime.database.write() as tx:
        whole_of = job.attempt_id if has_ended and not problem else None
        found = {"output_at": tx.now, "output_problem": problem, "output_whole_of": whole_of}
        tx.update_all(slurm_jobs, {job.id: found})
        order_service.close(tx, order.id)


def _path(job: Record, pattern: str | None, node: str) -> str:
    """The accounting does not have the pattern, so for a job that only it saw, the usual one."""
    is_task = job.array_index is not None
    # For a task, squeue gives the usual name as if the job were no array.
    if not pattern or (is_task and _USUAL_NAME.fullmatch(PurePosixPath(pattern).name)):
        pattern = "slurm-%A_%a.out" if is_task else "slurm-%j.out"
    name = expand_pattern(
        pattern,
        job_id=job.raw_id,
        array_id=job.number,
        array_index=job.array_index,
        name=job.name,
        user=job.unix_name,
        node=node,
        restarts=job.restarts,
    )
    return str(PurePosixPath(job.details.get("workdir", "/"), name))
