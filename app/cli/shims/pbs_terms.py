"""A job's id in PBS's notation, and the statuses that PBS's commands end with."""

import re

from app.client.connection import Body

SERVER = "fairgate"
MISUSE, FINISHED, UNAUTHORIZED, UNKNOWN_JOB, UNKNOWN_QUEUE = 2, 35, 159, 153, 170

_JOB_ID = re.compile(
    r"((?:slurm:)?[0-9]{1,18})(?:\[([0-9]{0,9})\]|_([0-9]{1,9}))?(?:[.@][\w.@-]*)?"
)


def job_id(job: Body, *, whole_array: bool = False) -> str:
    if job["array_id"] is None:
        return f"{job['id']}.{SERVER}"
    return f"{job['array_id']}[{'' if whole_array else job['array_index']}].{SERVER}"


def label_of(text: str) -> str | None:
    """`15[2].server` is `15_2`. None if it is not a job's id."""
    parts = _JOB_ID.fullmatch(text)
    if parts is None:
        return None
    index = parts[2] or parts[3]
    return f"{parts[1]}_{index}" if index else parts[1]
