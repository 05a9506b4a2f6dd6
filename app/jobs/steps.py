"""Steps: commands that a job runs on its other nodes, under the job's own token."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from math import ceil
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import delete, select

from app.formats import hostlist
from app.identity.models import users
from app.identity.tokens import digest_of
from app.inventory.models import nodes
from app.inventory.nodes import QUEUE_LOCK
from app.jobs import launches as launch_service
from app.jobs.models import allocations, attempts, jobs, launches, steps
from app.jobs.output import launch_key
from app.jobs.schemas import Environment, Text
from app.platform import counters
from app.platform.blobs import Blobs
from app.platform.database import Record, Tx
from app.platform.errors import Conflict, Invalid, NotFound, Unauthenticated, Unavailable
from app.platform.schemas import Input, Name

MAX_COMMAND_CHARS = 1 << 20
MAX_NODES = 10_000
MAX_READ_BYTES = 4 << 20
SPARE_STEPS = 16
"""A node takes a step for each of the job's CPUs there, and so many more."""

_TOKEN = re.compile(r"fgj_([0-9]{1,18})_\w+")
_SWEPT_AT_ONCE = 500


class NewStep(Input):
    nodes: Annotated[list[Name], Field(min_length=1, max_length=MAX_NODES)]
    command: Annotated[str, Field(min_length=1, max_length=MAX_COMMAND_CHARS)]
    """For bash."""
    environment: Environment
    workdir: Text | None = None


class Place(Input):
    offsets: Annotated[
        dict[Name, Annotated[int, Field(ge=0, lt=2**53)]], Field(max_length=MAX_NODES)
    ]
    """For each node that the reader still follows, how much of its output it has."""


class News(BaseModel):
    node: str
    data: str
    """In base64."""
    outcome: str | None
    """Set with the last of the output."""
    exit_code: int | None
    message: str | None


def holder(tx: Tx, secret: str) -> int:
    """The attempt whose token this is, while it runs."""
    named = _TOKEN.fullmatch(secret)
    query = select(attempts).where(attempts.c.id == int(named[1] if named else 0), attempts.c.live)
    row = tx.run(query).first()
    if row and row.started_at is None:
        raise Unavailable("The job's node has not reported its start yet.")
    if row is None or row.token_digest != digest_of(secret):
        raise Unauthenticated("That is not the token of a running job.")
    _require_enabled_owner(tx, row.id)
    return int(row.id)


def _require_enabled_owner(tx: Tx, attempt_id: int) -> None:
    owner = select(users.c.disabled).join_from(attempts, jobs, attempts.c.job_id == jobs.c.id)
    owner = owner.join(users, users.c.id == jobs.c.user_id).where(attempts.c.id == attempt_id)
    if tx.run(owner).scalar():
        raise Unauthenticated("This job's owner is disabled, so its token no longer works.")


def start(tx: Tx, attempt_id: int, key: str, new: NewStep) -> None:
    """A repeat of a key starts nothing."""
    tx.lock(QUEUE_LOCK)
    if tx.run(select(steps.c.id).filter_by(attempt_id=attempt_id, key=key)).first():
        return
    attempt = tx.run(select(attempts).where(attempts.c.id == attempt_id)).one()
    if not attempt.live or attempt.ending or (attempt.stop_as and not attempt.warning):
        raise Conflict("The job is ending, so it starts nothing more.")
    hosts = _hosts(tx, attempt_id, new.nodes)
    present = tx.run(select(launches).where(launches.c.attempt_id == attempt_id)).all()
    keepers = {row.position: row for row in present if row.step_id is None}
    counts = Counter(row.position for row in present if row.step_id)
    for host in hosts:
        if counts[host.position] >= (most := ceil(host.millicpus / 1000) + SPARE_STEPS):
            raise Conflict(f"The job has {most} steps on {host.name}, the most that it may.")
        if host.position in keepers and not keepers[host.position].live:
            raise Conflict(f"The job has lost its place on {host.name}.")
    asked = new.model_dump(exclude={"nodes"})
    size_bytes = len(new.command) + sum(len(k) + len(v) for k, v in new.environment.items())
    insert = steps.insert().values(attempt_id=attempt_id, key=key, size_bytes=size_bytes, **asked)
    step_id = tx.run(insert.returning(steps.c.id)).scalar_one()
    count = len(hosts) + sum(host.position not in keepers for host in hosts)
    ids, rows = iter(counters.take(tx, "attempt", count)), []
    for host in hosts:
        there = {"attempt_id": attempt_id, "position": host.position, "agent_id": host.agent_id}
        keeper_id = keepers[host.position].id if host.position in keepers else next(ids)
        if host.position not in keepers:
            rows.append(there | {"id": keeper_id, "step_id": None, "keeper_id": None})
        rows.append(there | {"id": next(ids), "step_id": step_id, "keeper_id": keeper_id})
    launch_service.add(tx, rows)
    tx.update_all(attempts, {attempt_id: {"spread": True}})


def read(tx: Tx, blobs: Blobs, attempt_id: int, key: str, place: Place) -> list[News]:
    """Of the nodes that have any."""
    _require_enabled_owner(tx, attempt_id)  # again, since a reader waits
    rows = [row for row in _launches_of(tx, attempt_id, key) if row.name in place.offsets]
    news = []
    for row in rows:
        # The row is read before the size, and an agent reports the end after the last byte.
        offset, size = place.offsets[row.name], blobs.size(launch_key(row.id))
        end = min(size, offset + MAX_READ_BYTES // len(rows))
        data = b"".join(blobs.read(launch_key(row.id), offset, end))
        outcome = row.outcome if end >= size else None
        if data or outcome:
            ending = {"outcome": outcome, "exit_code": row.exit_code, "message": row.message}
            news.append(News(node=row.name, data=base64.b64encode(data).decode(), **ending))
    return news


def signal(tx: Tx, attempt_id: int, key: str, name: str) -> None:
    tx.lock(QUEUE_LOCK)
    live = [row for row in _launches_of(tx, attempt_id, key) if row.live]
    if name in ("TERM", "KILL"):  # a stop also reaches one that has yet to start
        launch_service.stop(tx, live)
    else:
        launch_service.signal(tx, live, name)


def forget(tx: Tx, attempt_id: int, key: str) -> list[str]:
    """Stops what still runs, and drops the rest. Returns the blobs to delete after the commit."""
    tx.lock(QUEUE_LOCK)
    rows = _launches_of(tx, attempt_id, key)
    launch_service.stop(tx, [row for row in rows if row.live])
    return _drop(tx, [row for row in rows if not row.live])


def sweep(tx: Tx) -> list[str]:
    """Drops what ended attempts have left. Returns the blobs to delete after the commit."""
    running = select(attempts.c.id).where(attempts.c.id == launches.c.attempt_id, attempts.c.live)
    rows = tx.run(select(launches).where(~running.exists()).limit(_SWEPT_AT_ONCE)).all()
    if untold := {row.attempt_id for row in rows if row.live and not row.stop}:
        tx.lock(QUEUE_LOCK)  # of an attempt that was written off
        launch_service.stop(tx, launch_service.live_of(tx, untold))
    return _drop(tx, [row for row in rows if not row.live])


def _drop(tx: Tx, rows: Sequence[Record]) -> list[str]:
    if rows:
        tx.run(delete(launches).where(launches.c.id.in_([row.id for row in rows])))
        used = select(launches.c.id).where(launches.c.step_id == steps.c.id)
        tx.run(delete(steps).where(steps.c.id.in_({row.step_id for row in rows}), ~used.exists()))
    return [launch_key(row.id) for row in rows]


def _hosts(tx: Tx, attempt_id: int, names: Sequence[str]) -> list[Record]:
    query = select(allocations, *nodes.c["name", "agent_id", "mock", "os"]).join(nodes)
    others = query.where(allocations.c.attempt_id == attempt_id, allocations.c.position > 0)
    held = {row.name: row for row in tx.run(others)}
    for name in names:
        if name not in held:
            message = f"{name} is not among the job's other nodes, {hostlist.fold(held)[:200]}."
            raise Invalid(message, field="nodes")
        if held[name].mock or held[name].os != "linux" or held[name].agent_id is None:
            raise Invalid(f"{name} is not a real Linux node, so it runs no step.", field="nodes")
    return [held[name] for name in dict.fromkeys(names)]


def _launches_of(tx: Tx, attempt_id: int, key: str) -> Sequence[Record]:
    held = (allocations.c.attempt_id == attempt_id) & (
        allocations.c.position == launches.c.position
    )
    query = (
        select(launches, nodes.c.name)
        .select_from(steps.join(launches).join(allocations, held).join(nodes))
        .where(steps.c.attempt_id == attempt_id, steps.c.key == key)
    )
    if rows := tx.run(query).all():
        return rows
    raise NotFound("The job has no such step.")
