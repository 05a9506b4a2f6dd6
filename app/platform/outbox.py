"""The change rows that feed the scheduler, written in the transaction that caused them.

A row names what changed and not how. The scheduler reads that thing afresh, so rows can arrive
twice or out of order. It consumes them by deleting: a cursor over ids would miss a row whose
transaction commits late.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import delete, select
from sqlmodel import SQLModel

from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.tables import big, serial, table_of
from app.platform.wakeups import SCHEDULE

Kind = Literal["job", "node", "scores", "site"]


class ChangeRow(SQLModel, table=True):
    __tablename__ = "changes"

    id: int = serial()
    kind: str
    subject_id: int = big()


changes = table_of(ChangeRow)

_ALL = select(changes)
_ANY = _ALL.limit(1)
_ABOUT = select(changes.c.kind, changes.c.subject_id).where(
    (changes.c.kind == "site") | ((changes.c.kind == "job") & among(changes.c.subject_id))
)
_CONSUME = delete(changes).where(among(changes.c.id))


@dataclass(frozen=True)
class Changed:
    row_ids: list[int]
    subjects: dict[str, set[int]]
    damaged_ids: list[int]


def post(tx: Tx, kind: Kind, subject_ids: Iterable[int] = (0,)) -> None:
    if rows := [{"kind": kind, "subject_id": subject_id} for subject_id in subject_ids]:
        tx.insert_all(changes, rows)
        tx.wake(SCHEDULE)


def peek(tx: Tx) -> Changed:
    changed = Changed([], {kind: set() for kind in get_args(Kind)}, [])
    for row_id, kind, subject_id in tx.run(_ALL).all():
        changed.row_ids.append(row_id)
        if kind not in changed.subjects or type(subject_id) is not int:
            kind, subject_id = "site", 0  # damaged, so anything may have changed
            changed.damaged_ids.append(row_id)
        changed.subjects[kind].add(subject_id)
    return changed


def is_empty(tx: Tx) -> bool:
    return tx.run(_ANY).first() is None


def outdated(tx: Tx, job_ids: Collection[int]) -> set[int]:
    """Those of some jobs that a change not yet consumed may bear on."""
    rows = tx.run_among(_ABOUT, job_ids).all() if job_ids else []
    if any(row.kind == "site" for row in rows):
        return set(job_ids)
    return {row.subject_id for row in rows}


def consume(tx: Tx, row_ids: Iterable[int]) -> None:
    tx.run_among(_CONSUME, row_ids)
