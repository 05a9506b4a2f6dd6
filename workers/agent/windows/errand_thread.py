"""Runs an errand in the calling thread, as the account that runs every job."""

from functools import cache
from pathlib import Path

from app.protocol import FileAnswer, printable
from workers.agent.errors import FatalError
from workers.agent.files import errands
from workers.agent.files.errands import Errand, Link
from workers.agent.supervised.records import NodeRules
from workers.agent.windows.accounts import job_account

_account = cache(job_account)  # a job's folder is on this machine, so one logon does for all


def run(rules: NodeRules, errand: Errand, link: Link) -> FileAnswer | None:
    try:
        account = _account(rules)
    except FatalError as error:
        return FileAnswer(error=printable(str(error)), cause="denied")
    with account.impersonated():
        return errands.run(errand, Path(errand.folder), link, confined=True)
