"""Stores admitted requests as jobs, many to a transaction."""

import json
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from app.engine.model import Shape
from app.inventory.slurm_link import SLURM
from app.jobs import dependencies, slurm_orders, staging, states
from app.jobs.admission import Admitted
from app.jobs.file_models import job_inputs
from app.jobs.judging import Key, Submit
from app.jobs.models import OWN_SOURCE, dependents, jobs, shapes, submissions
from app.jobs.queue_limits import SUBMIT_LOCK, QueueLimits
from app.platform import counters, outbox
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Invalid, Refusal

_BY_KEY = select(*submissions.c["idempotency_key", "id", "request_digest"]).where(
    submissions.c.user_id == bindparam("user_id"), among(submissions.c.idempotency_key)
)
_SHAPES = select(shapes).where(among(shapes.c.key))


Judged = Sequence[tuple[Submit, Admitted | Refusal]]


class NewJob(NamedTuple):
    """The rows just written for a request. Of an array's jobs, only the first."""

    admitted: Admitted
    submission: dict[str, Any]
    job: dict[str, Any]


def store(tx: Tx, judged: Judged) -> list[int | Refusal]:
    """For each request, the id of its (first) job, or why it has none.

    A repeated key gets its first answer again, even if the job would be refused today.
    """
    return store_with_rows(tx, judged)[0]


def store_with_rows(tx: Tx, judged: Judged) -> tuple[list[int | Refusal], list[NewJob]]:
    tx.lock(SUBMIT_LOCK)
    earlier = _earlier(tx, [submit.key for submit, _ in judged if submit.key])
    fresh: dict[int, tuple[Submit, Admitted]] = {}
    keys_taken, limits, judged = set(earlier), QueueLimits(tx), list(judged)
    for position, (submit, verdict) in enumerate(judged):
        if submit.key not in keys_taken and not isinstance(verdict, Refusal):
            count = verdict.resolved.array_size or 1
            if refusal := limits.let_in(verdict, count):
                judged[position] = (submit, refusal)
                continue
            fresh[position] = (submit, verdict)
            if submit.key:
                keys_taken.add(submit.key)
    ids = dict(zip(fresh, _first_ids(tx, [each for _, each in fresh.values()]), strict=True))
    results: list[int | Refusal] = []
    for position, (submit, verdict) in enumerate(judged):
        if submit.key in earlier:
            job_id, digest = earlier[submit.key]
            results.append(job_id if digest == submit.digest else _reused_key(job_id))
        elif isinstance(verdict, Refusal):
            results.append(verdict)
        else:
            results.append(ids[position])
            if submit.key:
                earlier[submit.key] = (ids[position], submit.digest)
    new = [(ids[position], *each) for position, each in fresh.items()]
    return results, _insert(tx, new) if new else []


def _first_ids(tx: Tx, admitted: Sequence[Admitted]) -> list[int]:
    sizes = [len(each.array.indexes) if each.array else 1 for each in admitted]
    if not sizes:
        return []
    return list(accumulate(sizes[:-1], initial=counters.take(tx, "job", sum(sizes)).start))


def _earlier(tx: Tx, keys: list[Key]) -> dict[Key | None, tuple[int, str]]:
    return {
        (user_id, text): (first, digest)
        for user_id in {user_id for user_id, _ in keys}
        for text, first, digest in tx.run_among(
            _BY_KEY, [text for owner, text in keys if owner == user_id], user_id=user_id
        )
    }


def _reused_key(job_id: int) -> Invalid:
    return Invalid(
        f"That Idempotency-Key made job {job_id} from a different request. Use a new key.",
        field="Idempotency-Key",
    )


def _insert(tx: Tx, new: Sequence[tuple[int, Submit, Admitted]]) -> list[NewJob]:
    _check_shapes(tx, [admitted.shape for _, _, admitted in new])
    made, rows = [], []
    # The jobs of a sweep share one `resolved`.
    distinct = {id(each.resolved): each.resolved for _, _, each in new}
    plain = {k: each.model_dump(mode="json", exclude_defaults=True) for k, each in distinct.items()}
    for first, submit, admitted in new:
        tasks = _job_rows(tx, first, admitted)
        row = _submission_row(first, submit, admitted) | {"resolved": plain[id(admitted.resolved)]}
        made.append(NewJob(admitted, row, tasks[0]))
        rows += tasks
    waits = [
        {"subject": subject, "submission_id": first}
        for first, _, each in new
        for subject in dependencies.subjects(each.dependency, each.caller.id, each.resolved.name)
    ]
    uploads = [row for first, _, each in new for row in staging.upload_rows(first, each.resolved)]
    with tx.inserting_together():
        tx.insert_all(submissions, [each.submission for each in made])
        tx.insert_all(jobs, rows)
        tx.insert_all(dependents, waits)
        tx.insert_all(job_inputs, uploads)
        states.note(tx, [(row["id"], row["state"], "Submitted.") for row in rows])
        outbox.post(tx, "job", [row["id"] for row in rows if row["source"] == OWN_SOURCE])
    for first, _, admitted in new:
        if admitted.for_slurm:
            slurm_orders.submit(tx, first, admitted.for_slurm)
    return made


def _check_shapes(tx: Tx, some: Sequence[Shape]) -> None:
    """A lone job's is always checked, and those of a burst once a second."""
    second, keys = tx.now.replace(microsecond=0), {each.key for each in some}
    checked_at, sound = tx.memo.get("sound shapes", (second, set()))
    sound = sound if checked_at == second else set()
    if (len(some) == 1 or not keys <= sound) and not store_shapes(tx, some):
        tx.memo["sound shapes"] = (second, sound | keys)


def store_shapes(tx: Tx, some: Iterable[Shape]) -> int:
    """Returns how many were new or damaged."""
    bodies = {key: shape.to_json() for key, shape in {each.key: each for each in some}.items()}
    stored = {row.key: row.body for row in tx.run_among(_SHAPES, bodies)}
    # One key has one body, so a rewrite only mends a damaged row, which would hold the job.
    wrong = [key for key, body in bodies.items() if json.dumps(stored.get(key)) != json.dumps(body)]
    for key in wrong:
        tx.put(shapes, "key", {"key": key, "body": bodies[key]})
    return len(wrong)


def _submission_row(first_id: int, submit: Submit, admitted: Admitted) -> dict[str, Any]:
    resolved = admitted.resolved
    texts = [admitted.script, *admitted.environment.values(), *(resolved.arguments or ())]
    return {
        "id": first_id,
        "user_id": submit.caller.id,
        "idempotency_key": submit.idempotency_key,
        "request_digest": submit.digest if submit.key else None,
        "requested_time_s": admitted.requested_time_s,
        "throttle": resolved.array_throttle,
        "task_count": resolved.array_size or 1,
        "size_bytes": sum(map(len, texts)) + sum(map(len, admitted.environment)),
        "options": admitted.options,
        "warnings": admitted.warnings,
        "environment": admitted.environment,
        "login": admitted.login,
        "script": admitted.script,
    }


def job_columns(admitted: Admitted) -> dict[str, Any]:
    """Those that follow from the request, and change with it."""
    resolved = admitted.resolved
    return {
        "account_id": admitted.account_id,
        "name": resolved.name,
        "partition": resolved.partition,
        "shape_key": admitted.shape.key,
        "qos": admitted.owner.qos,
        "nice": resolved.nice,
        "time_limit_s": resolved.time_limit_s,
        "not_before": resolved.begin,
        "deadline": resolved.deadline,
        "requeue": resolved.requeue,
    }


def _job_rows(tx: Tx, first_id: int, admitted: Admitted) -> list[dict[str, Any]]:
    resolved = admitted.resolved
    shared = job_columns(admitted) | {
        "source": OWN_SOURCE,
        "submission_id": first_id,
        "user_id": admitted.caller.id,
        "state": "held" if resolved.hold else "pending",
        "reason": "Held at submission. Release it to let it run." if resolved.hold else None,
        "awaits_dependency": admitted.dependency is not None,
        "submitted_at": tx.now,
        "eligible_at": tx.now,
    }
    if admitted.for_slurm:
        shared |= {"source": SLURM, "shape_key": None, "reason": slurm_orders.ON_ITS_WAY}
    if admitted.array is None:
        return [shared | {"id": first_id, "label": str(first_id), "array_index": None}]
    return [
        shared | {"id": job_id, "label": f"{first_id}_{index}", "array_index": index}
        for job_id, index in enumerate(admitted.array.indexes, start=first_id)
    ]
