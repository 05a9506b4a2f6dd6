"""Brings the tables up to date with a listing of Slurm's queue and accounting."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby

from sqlalchemy import select

from app.formats.sacct_values import tres
from app.formats.slurm_jobs import Listed, Sighting, sighting_of, split_id
from app.inventory import slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.slurm_link import SLURM
from app.jobs import slurm_orders as order_service
from app.jobs import states
from app.jobs.models import attempts, jobs
from app.jobs.slurm_models import slurm_jobs, slurm_orders
from app.platform.bulk import among
from app.platform.database import Database, Record, Tx
from app.platform.isolation import isolating
from app.slurm import asking, marks, people, recording, tracking
from app.slurm.commands import Commands
from app.slurm.recording import Holdings
from app.slurm.tracking import Row, Tracked

PATIENCE = timedelta(minutes=10)
"""For the accounting's record of a job that has left the queue unseen."""

_PER_COMMIT = 2500
_KNOWN = select(
    *jobs.c["label", "state"],
    *slurm_jobs.c["id", "watched", "digest", "priority", "estimate_s", "as_of", "missing_since"],
).join_from(slurm_jobs, jobs)
_SUBMISSIONS = select(slurm_orders).where(slurm_orders.c.kind == "submit")
_IMPORTED = (
    select(jobs.c.label, attempts.c.started_at, jobs.c.ended_at)
    .select_from(jobs.outerjoin(attempts, attempts.c.job_id == jobs.c.id))
    .where(among(jobs.c.label))
)


@dataclass
class Listing:
    began: datetime
    """When Slurm was asked."""
    queue: Sequence[Listed]
    accounted: Sequence[Sighting] = ()
    is_followed: Callable[[str], bool] = lambda _: True
    """Of a job's partitions. One that was in a followed one is followed wherever it goes."""
    holdings: Holdings = field(default_factory=dict)

    changed: list[Sighting] = field(default_factory=list)
    """Of the queue. `compare` fills in this and the rest."""
    outlooks: dict[int, Row] = field(default_factory=dict)
    unmatched: dict[int, Record] = field(default_factory=dict)
    """The jobs that were being watched, and that no row of the queue has yet been found to be."""

    @cached_property
    def unended(self) -> set[tuple[str, str]]:
        """By id and submit time."""
        return {(row.JobArrayID, row.SubmitTime) for row in self.queue if not row.has_ended}


def compare(tx: Tx, listing: Listing, number: int | None = None) -> None:
    """Finds the few rows that differ. With `number`, the listing is of that job or array alone."""
    chosen = slurm_jobs.c.watched if number is None else slurm_jobs.c.number == number
    rows = tx.run(_KNOWN.where(chosen).order_by(slurm_jobs.c.id)).all()
    listing.unmatched = {row.id: row for row in rows if row.watched}
    known = {row.label: row for row in rows}
    labelled = {
        label: row
        for row in listing.queue
        if (label := f"{SLURM}:{row.JobArrayID}") in known or listing.is_followed(row.Partition)
    }
    ended = _KNOWN.where(among(jobs.c.label)).order_by(slurm_jobs.c.id)
    known |= {row.label: row for row in tx.run_among(ended, labelled.keys() - known.keys())}
    differing = []
    for label, row in labelled.items():
        was = known.get(label)
        if was is None or was.digest != row.digest or was.missing_since:
            differing.append(row)
            continue
        listing.unmatched.pop(was.id, None)
        outlook = tracking.outlook_of(row)
        if (outlook["priority"], outlook["estimate_s"]) != (was.priority, was.estimate_s):
            listing.outlooks[was.id] = {name: outlook[name] for name in ("priority", "estimate_s")}
    listing.changed, unreadable = isolating(lambda some: [*map(sighting_of, some)], differing)
    for row in unreadable:
        if was := known.get(f"{SLURM}:{row.JobArrayID}"):
            listing.unmatched.pop(was.id, None)


def in_need_of_detail(rows: Iterable[Listed]) -> list[int]:
    """By raw id. The queue gives only a job's totals, and no GPU's number."""
    running = ((row, tres(row.tres_alloc)) for row in rows if row.State == "RUNNING")
    return [int(row.JobID) for row, size in running if size.gpus or (size.nodes or 1) > 1]


def record(database: Database, listing: Listing) -> None:
    """In several commits, each of which is whole by itself."""
    batch: list[list[Sighting]] = []
    count = 0
    for group in _by_job(listing):
        batch.append(group)
        if (count := count + len(group)) >= _PER_COMMIT:
            with database.write() as tx:
                _record(tx, listing, batch)
            batch, count = [], 0
    if batch or listing.outlooks:
        with database.write() as tx:
            _record(tx, listing, batch)
            tx.update_all(slurm_jobs, listing.outlooks)


def list_one(database: Database, commands: Commands, number: int) -> Listing:
    listing = Listing(database.clock(), asking.queue(commands, f"--jobs={number}"))
    listing.holdings = asking.holdings(commands, in_need_of_detail(listing.queue))
    return listing


def record_one(tx: Tx, listing: Listing, number: int) -> None:
    """For a listing of one job or array, taken just after something was done to it."""
    tx.lock(QUEUE_LOCK)
    compare(tx, listing, number)
    _record(tx, listing, list(_by_job(listing)))


def settle_missing(tx: Tx, listing: Listing, *, unbroken: bool, accounted_for: bool) -> bool:
    """Returns whether any job is still missing.

    `unbroken`: no job can have ended and been forgotten since the listing before this one.
    `accounted_for`: the accounting has been read up to now, or there is none.
    """
    if not listing.unmatched:
        return False
    tx.lock(QUEUE_LOCK)
    missing = [
        each
        for each in recording.load(tx, jobs.c.id, listing.unmatched)
        if each.seen["watched"] and not _is_overtaken(tx, each, listing)
    ]
    link = slurm_link.find(tx)
    for each in missing:
        since, is_waiting = each.seen["missing_since"], each.job["state"] in states.WAITING
        # Slurm keeps no record of a task that is cancelled while it waits in its array.
        if since is None and unbroken and is_waiting and each.job["array_index"] is not None:
            tracking.give_up(each, tracking.WITHDRAWN, tx.now)
        elif since is None or not accounted_for:
            each.seen["missing_since"] = tx.now
            each.seen["last_seen_at"] = (
                each.seen["last_seen_at"] if since else link and link.seen_at
            )
        elif tx.now - since > PATIENCE:
            ending = tracking.WITHDRAWN if is_waiting else tracking.VANISHED
            tracking.give_up(each, ending, each.seen["last_seen_at"] or since)
    recording.store(tx, missing, {})
    return any(each.seen["watched"] for each in missing)


def _by_job(listing: Listing) -> Iterator[list[Sighting]]:
    """An array's together. The queue comes first, since it alone tells a requeue from a new job."""

    def order(news: Sighting) -> tuple[int, int, bool, int]:
        number, index = split_id(news.job)
        return number, -1 if index is None else index, news.listed is None, news.submit_s

    ordered = sorted([*listing.changed, *listing.accounted], key=order)
    for _, group in groupby(ordered, lambda news: split_id(news.job)[0]):
        yield list(group)


def _record(tx: Tx, listing: Listing, groups: Sequence[list[Sighting]]) -> None:
    tx.lock(QUEUE_LOCK)
    elsewhere = {n.job for g in groups for n in g if not listing.is_followed(n.partition)}
    labels = select(jobs.c.label).where(among(jobs.c.label))
    met = set(tx.run_among(labels, {f"{SLURM}:{job}" for job in elsewhere}).scalars())
    strangers = {job for job in elsewhere if f"{SLURM}:{job}" not in met}
    groups = [[news for news in group if news.job not in strangers] for group in groups]
    every = [news for group in groups for news in group]
    if not every:
        return
    user_ids = people.user_ids(tx, {news.user for news in every})
    account_ids = people.account_ids(tx, {news.account for news in every})
    queued = listing.unended
    is_unfinished = _unfinished_submissions(tx)
    link = slurm_link.find(tx)

    def record_some(some: Sequence[list[Sighting]]) -> list[None]:
        sightings = [news for group in some for news in group if not is_unfinished(news)]
        known: dict[str, list[Tracked]] = defaultdict(list)
        for each in recording.load(tx, jobs.c.label, {f"{SLURM}:{n.job}" for n in sightings}):
            known[each.job["label"].partition(":")[2]].append(each)
        imported = _imported(tx, [n for n in sightings if n.job not in known and n.ending])
        touched: dict[int, Tracked] = {}
        new = []
        for news in sightings:
            tracked = next((each for each in known[news.job] if each.is_the_job_of(news)), None)
            if tracked is None:
                if _is_too_soon(news) or (news.job, news.start_s or news.end_s) in imported:
                    continue
                tracked = tracking.first_seen(news, user_ids[news.user], account_ids[news.account])
                known[news.job].insert(0, tracked)
                new.append((news, tracked))
            elif tracked.stored and news.listed:
                listing.unmatched.pop(tracked.job["id"], None)
            if news.listed and _is_overtaken(tx, tracked, listing):
                continue
            account_id = account_ids[news.account] if news.account else tracked.job["account_id"]
            submits = (news.submit_s, tracked.seen["submit_s"])
            is_queued = any((news.job, str(each)) in queued for each in submits)
            tracking.take(tracked, news, account_id, tx.now, is_queued=is_queued)
            if news.listed or not tracked.stored:
                tracked.seen["as_of"] = listing.began
            touched[id(tracked)] = tracked
        for each in touched.values():
            if link and not each.stored and (each.job["ended_at"] or tx.now) < link.attached_at:
                each.events.clear()  # as for imported history
        recording.store(tx, list(touched.values()), listing.holdings)
        _cancel_strays(tx, new)
        return []

    isolating(record_some, groups, undo=tx)


def _is_too_soon(news: Sighting) -> bool:
    """A job that is between two states gets its row later. A task's must go with its array's."""
    return news.state is None and not (news.listed and split_id(news.job)[1] is not None)


def _is_overtaken(tx: Tx, tracked: Tracked, listing: Listing) -> bool:
    return bool(tracked.stored and listing.began < tracked.stored.seen["as_of"] <= tx.now)


def _unfinished_submissions(tx: Tx) -> Callable[[Sighting], bool]:
    """Their jobs have rows already, which the order will give their labels."""
    rows = tx.run(
        _SUBMISSIONS.where(slurm_orders.c.open, slurm_orders.c.sent_at.is_not(None))
    ).all()
    numbers, tokens = {row.number for row in rows}, {row.body["token"] for row in rows}
    unknown = sorted((row for row in rows if not row.number), key=lambda row: row.sent_at)
    since = {row.body["unix_name"]: row.sent_at - marks.CLOCK_SLACK for row in reversed(unknown)}

    def is_unfinished(news: Sighting) -> bool:
        if split_id(news.job)[0] in numbers:
            return True
        if news.listed:
            return marks.token_in(news.listed.Comment) in tokens
        # A record shows no mark, so any that may be of such a job is left to be read again.
        return news.user in since and news.submit_s >= since[news.user].timestamp()

    return is_unfinished if rows else lambda _: False


def _imported(tx: Tx, records: Collection[Sighting]) -> set[tuple[str, int | None]]:
    """The runs that an admin had imported from sacct, by their starts, or failing that ends."""
    rows = tx.run_among(_IMPORTED, {f"sacct:{news.job}" for news in records}) if records else ()
    return {
        (label.partition(":")[2], round((start or end).timestamp()))
        for label, start, end in rows
        if start or end
    }


def _cancel_strays(tx: Tx, new: Iterable[tuple[Sighting, Tracked]]) -> None:
    """A second copy, which Slurm took in long after it had twice denied having it."""
    marked = {
        (token, tracked.seen["number"]): tracked.job["id"]
        for news, tracked in new
        if news.listed and not news.ending and (token := marks.token_in(news.listed.Comment))
    }
    kept = {row.body["token"]: row.number for row in tx.run(_SUBMISSIONS)} if marked else {}
    for (token, number), job_id in marked.items():
        if kept.get(token, number) != number:
            order_service.add(tx, "cancel", job_id, {"whole": True})
