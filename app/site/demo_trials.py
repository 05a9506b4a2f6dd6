"""The demo's trial and its proposal, which the first start works out."""

from datetime import timedelta
from typing import Any

from app.inventory import site
from app.operations.running import Work
from app.platform.database import Tx
from app.site import setup
from app.trials import proposals, task, trials
from app.trials.schemas import NewProposal, NewTrial

KIND = "demo-trial"

_DAYS = 21
_NOTICE = timedelta(days=7)
_NOTE = "An example, which any admin or other member may approve."


def fill(tx: Tx) -> None:
    first_day = site.today(tx) - timedelta(days=_DAYS - 1)
    asked = NewTrial(question="max_time", values=[1, 3], first_day=first_day)
    member = setup.caller_named(tx, "committee")
    trials.start(tx, member, asked, KIND)


def run_operation(work: Work) -> dict[str, Any]:
    done = task.run_operation(work)
    if not work.checkpoint:
        with work.write() as tx:
            result = trials.result_of(trials.get_trial(tx, work.caller, done["trial"]))
            new = NewProposal(
                trial=done["trial"],
                option=result.best or len(result.options) - 1,
                takes_effect_on=site.today(tx) + _NOTICE,
                note=_NOTE,
            )
            work.checkpoint["proposal"] = proposals.propose(tx, work.caller, new).id
    return done
