"""What there is to be told of, and how it goes until its reader chooses otherwise."""

from typing import Literal, NamedTuple, get_args

Way = Literal["page", "email", "webhook"]
Kind = Literal[
    "job_began",
    "job_ended",
    "job_failed",
    "job_requeued",
    "time_limit",
    "idle_gpus",
    "quota",
    "budget",
    "invoice",
    "approval_asked",
    "approval_answered",
]

WAYS: tuple[Way, ...] = get_args(Way)
DIGEST, TEST = "digest", "test"
"""The two kinds that nobody chooses."""

_NO_MAIL: tuple[Way, ...] = ("page", "webhook")


class About(NamedTuple):
    label: str
    ways: tuple[Way, ...]
    of_jobs: bool = False


KINDS: dict[Kind, About] = {
    "job_began": About("A job starts", (), of_jobs=True),
    "job_ended": About("A job completes or is cancelled", _NO_MAIL, of_jobs=True),
    "job_failed": About("A job fails", _NO_MAIL, of_jobs=True),
    "job_requeued": About("A job goes back to the queue", _NO_MAIL, of_jobs=True),
    "time_limit": About("A job nears its time limit", _NO_MAIL, of_jobs=True),
    "idle_gpus": About("A job leaves GPUs idle", WAYS, of_jobs=True),
    "quota": About("Storage is nearly or wholly full", WAYS),
    "budget": About("A budget is nearly or wholly spent", WAYS),
    "invoice": About("An invoice is issued", WAYS),
    "approval_asked": About("A request or dispute needs an answer", WAYS),
    "approval_answered": About("A request or dispute is answered", WAYS),
}
OF_JOBS = frozenset(kind for kind, about in KINDS.items() if about.of_jobs)
