"""Gives new runs their ids, and writes them into the tables of jobs and the ledger."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import select

from app.accounting import rollups
from app.accounting.models import ledger
from app.imports.drafts import Draft
from app.imports.matching import Matched
from app.imports.models import aliases
from app.jobs.models import attempts, jobs
from app.platform import counters
from app.platform.bulk import among
from app.platform.columns import Columns, as_rows, pick
from app.platform.database import Tx
from app.platform.wakeups import CHARGE

_OF_ITS_RUN = ("attempt_id", "started_at")


class Rows(NamedTuple):
    jobs: Columns
    attempts: Columns
    aliases: Columns
    entries: Columns
    changes: dict[int, dict[str, Any]]
    """By id, to the jobs that have more than one run or are dated at last."""


def number(
    tx: Tx,
    source: str,
    matched: Matched,
    draft: Draft,
    user_ids: Mapping[str, int],
    account_ids: Mapping[str, int],
    *,
    fairshare: bool,
) -> Rows:
    """The draft is of the new runs. The caller holds the ledger's lock."""
    runs = draft.runs
    firsts, others = _give_ids(tx, matched)
    started = [n for n, run in enumerate(runs) if run.times.start_s]
    attempt_ids = dict(zip(started, counters.take(tx, "attempt", len(started)), strict=True))
    job_ids, numbers = [new[1].id for new in matched.new], [new[2] for new in matched.new]
    owners = {
        "user_id": [user_ids[run.user] for run in runs],
        "account_id": [account_ids[run.account] for run in runs],
    }
    news = {
        **draft.jobs,
        **owners,
        "attempt_count": numbers,
        "attempt_id": [attempt_ids.get(n) for n in range(len(runs))],
        "started_at": [run.times.start_s for run in runs],
    }
    added = news | {"id": job_ids, "source": source, "label": [f"{source}:{r.job}" for r in runs]}
    named = [n for n in firsts if runs[n].raw_id not in ("", runs[n].job)]
    ran = pick({"job_id": job_ids, "number": numbers, **owners}, started)
    charged = [started[n] for n in draft.attempt_places]
    entries = pick({"job_id": job_ids, "attempt_id": news["attempt_id"], **owners}, charged)
    entries |= {"origin": source, "counts_for_fairshare": fairshare}
    return Rows(
        pick(added, firsts) if others else added,
        draft.attempts | ran | {"id": list(attempt_ids.values())},
        {
            "label": [f"{source}:{runs[n].raw_id}" for n in named],
            "job_id": [job_ids[n] for n in named],
        },
        draft.entries | entries | {"recorded_at": tx.now.timestamp()},
        _changes(matched, news, others),
    )


def store(tx: Tx, rows: Rows) -> None:
    tx.insert_columns(jobs, rows.jobs)
    tx.insert_columns(attempts, rows.attempts)
    tx.insert_columns(aliases, rows.aliases)
    tx.update_all(jobs, rows.changes)
    rollups.append_use(tx, rows.entries)
    if rows.entries["counts_for_fairshare"]:
        tx.wake(CHARGE)


def _give_ids(tx: Tx, matched: Matched) -> tuple[list[int], list[int]]:
    """Returns the places of the runs that bring a new job, and those of the others."""
    unstored = len({id(job) for _, job, _, _ in matched.new if job.id is None})
    ids, firsts, others = iter(counters.take(tx, "job", unstored)), [], []
    for place, (_, job, _, _) in enumerate(matched.new):
        if job.id is None:
            job.id = next(ids)
            firsts.append(place)
        else:
            others.append(place)
    return firsts, others


def _changes(matched: Matched, news: Columns, places: list[int]) -> dict[int, dict[str, Any]]:
    changes: dict[Any, dict[str, Any]] = defaultdict(dict)
    for place, row in zip(places, as_rows(jobs, pick(news, places)), strict=True):
        run, job, count, latest = matched.new[place]
        its_run = {name: row.pop(name) for name in _OF_ITS_RUN}
        changes[job.id] |= row if latest else {"attempt_count": count}
        if run.times.start_s and (latest or count == 1):
            changes[job.id] |= its_run
    return changes


def count_for_fairshare(tx: Tx, job_ids: Collection[int]) -> int:
    """Takes back what does not count yet, and writes it again. Returns how many runs that was."""
    rows = tx.run_among(select(ledger).where(among(ledger.c.job_id)), job_ids).mappings().all()
    uses = [row for row in rows if row["kind"] == "use"]
    counted = {row["attempt_id"] for row in uses if row["counts_for_fairshare"]}
    news = {"recorded_at": tx.now, "reason": "Imported again, to count for fairshare."}
    entries = [
        {name: value for name, value in row.items() if name != "id"} | news | change
        for row in uses
        if row["attempt_id"] not in counted
        for change in ({"sign": -1}, {"counts_for_fairshare": True})
    ]
    rollups.append(tx, entries)
    tx.wake(CHARGE)
    return len({each["attempt_id"] for each in entries})
