"""What a token of each scope may ask for. A route that is not named here needs the widest."""

import re

from app.identity.caller import Caller, Scope
from app.platform.errors import Forbidden

MEANINGS: dict[Scope, str] = {
    "read": "can only read",
    "jobs": "can read, and submit and control jobs",
    "full": "can do all that you can",
}

_QUESTIONS = re.compile(
    r"/jobs/preview|/fairshare/(calculate|[^/]+/(batch|hardware))|/templates/(draft|[^/]+/fill)"
)
"""These are POSTs because they have a body. They store nothing."""
_JOB_WORK = re.compile(r"/jobs(/.*)?|/templates/[^/]+/submit|/files/uploads(/.*)?")


def require(caller: Caller, method: str, path: str) -> None:
    """`path` is that of a REST route, without the prefix."""
    if caller.scope == "full" or method in ("GET", "HEAD"):
        return
    if method == "POST" and _QUESTIONS.fullmatch(path):
        return
    if method == "DELETE" and path == f"/tokens/{caller.token_id}":
        return
    needed = "jobs" if _JOB_WORK.fullmatch(path) else "full"
    if caller.scope != needed:
        raise Forbidden(
            f"This token's scope is {caller.scope}, and this needs {needed}. "
            "Make another on your profile page."
        )
