"""Asks for trials, and shows them."""

from typing import Any

from sqlalchemy import select

from app.identity import audit
from app.identity.caller import Caller
from app.operations import queue
from app.operations.models import operations
from app.platform import paging
from app.platform.database import Database, Record, Tx
from app.platform.errors import Conflict, Forbidden, NotFound
from app.platform.schemas import Page
from app.policy import versions
from app.trials import trying
from app.trials.models import trials
from app.trials.schemas import TOPICS, NewTrial, Result, Row, TrialSummary, TrialView

KIND = "trial"

_SUMMARIES = select(*trials.c["id", "operation_id"], operations.c.params).join(operations)


def require_member(caller: Caller) -> None:
    if not caller.sees_all_usage:
        raise Forbidden("Trials and proposals are for the steering committee and admins.")


def ask(database: Database, caller: Caller, asked: NewTrial) -> TrialView:
    """The check reads the whole history, so it must not hold the turn to write."""
    require_member(caller)
    with database.read() as tx:
        trying.check(tx, asked)
    with database.write() as tx:
        return get_trial(tx, caller, start(tx, caller, asked))


def start(tx: Tx, caller: Caller, asked: NewTrial, kind: str = KIND) -> int:
    params = asked.model_dump(mode="json", exclude_unset=True)
    if asked.policy and not asked.policy_version:
        params["policy_version"] = versions.in_force(tx).version
    operation_id = queue.start(tx, caller, kind, TOPICS[asked.question].title, params)
    row = trials.insert().values(operation_id=operation_id, result={})
    made: int = tx.run(row.returning(trials.c.id)).scalar_one()
    audit.record(tx, caller, "trial.start", str(made), question=asked.question)
    return made


def get_trial(tx: Tx, caller: Caller, trial_id: int) -> TrialView:
    require_member(caller)
    row = tx.run(_SUMMARIES.add_columns(trials.c.result).where(trials.c.id == trial_id)).first()
    if row is None:
        raise NotFound(f"There is no trial {trial_id}.")
    return TrialView(**_summary(tx, row), asked=row.params, result=row.result or None)


def result_of(trial: TrialView) -> Result:
    if trial.result is None:
        state = trial.operation.state
        how = {"failed": "failed", "cancelled": "was cancelled"}.get(state, "has not finished")
        raise Conflict(f"Trial {trial.id} {how}, so it has no result.")
    return trial.result


def list_trials(tx: Tx, caller: Caller, limit: int, cursor: str | None) -> Page[TrialSummary]:
    require_member(caller)
    return paging.newest_first(
        tx, _SUMMARIES, trials.c.id, limit, cursor, lambda row: TrialSummary(**_summary(tx, row))
    )


def rows(result: Result) -> list[Row]:
    found = []
    for number, each in enumerate(result.options):
        tables = {"all": {"": each.overall}, "lab": each.labs}
        for by, table in (tables | {"size": each.sizes, "length": each.lengths}).items():
            for group, figures in table.items():
                place = {"option": number, "label": each.label, "by": by, "group": group}
                found.append(Row.model_validate(place | dict(figures)))
    return found


def _summary(tx: Tx, row: Record) -> dict[str, Any]:
    operation = queue.view(tx, row.operation_id)
    found = {"id": row.id, "question": row.params["question"], "operation": operation}
    return found | {"finding": operation.result.get("finding")}
