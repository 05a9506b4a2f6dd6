"""Stores submissions and answers them, without reading back the rows that were just written."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

from app.identity.caller import Caller
from app.jobs import submitting, views
from app.jobs.models import jobs, submissions
from app.jobs.schemas import JobView
from app.jobs.submitting import Judged, NewJob
from app.platform import bulk
from app.platform.database import Record, Tx
from app.platform.errors import Refusal

_UNSET = {**dict.fromkeys(views.ROW_COLUMNS), **bulk.defaults(jobs)}
_UNSET_ASKED = dict(bulk.defaults(submissions))


def store_and_answer(tx: Tx, judged: Judged) -> list[JobView | Refusal]:
    results, new = submitting.store_with_rows(tx, judged)
    readers = {
        job_id: submit.caller
        for job_id, (submit, _) in zip(results, judged, strict=True)
        if isinstance(job_id, int)
    }
    made = _views_of_new(tx, new, readers)
    # The job of a repeated key may have moved on since it was stored.
    if repeated := {job_id: each for job_id, each in readers.items() if job_id not in made}:
        made |= views.views_by_id(tx, repeated)
    views.count_tasks(tx, list(made.values()))
    return [each if isinstance(each, Refusal) else made[each] for each in results]


def _views_of_new(tx: Tx, new: list[NewJob], readers: Mapping[int, Caller]) -> dict[int, JobView]:
    """Jobs that were admitted as one differ only in their numbers."""
    models = {id(each.admitted.resolved): each for each in new}.values()
    asked = {each.submission["id"]: _record(_UNSET_ASKED | each.submission) for each in models}
    shown = {view.id: view for view in views.views_of(tx, [*map(_row, models)], readers, asked)}
    alike = {id(each.admitted.resolved): shown[each.job["id"]] for each in models}
    made = {}
    for admitted, _, job in new:
        array_id = job["id"] if admitted.array else None
        numbers = {"id": job["id"], "label": job["label"], "array_id": array_id}
        made[job["id"]] = alike[id(admitted.resolved)].model_copy(update=numbers)
    return made


def _row(new: NewJob) -> Record:
    names = {"user": new.admitted.caller.name, "account": new.admitted.resolved.account}
    return _record(_UNSET | new.job | names)


def _record(columns: dict[str, Any]) -> Record:
    return cast(Record, SimpleNamespace(**columns, _mapping=columns))
