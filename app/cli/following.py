"""Reads a job's output by offset, and waits for a job's end."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from app.cli import display, waiting
from app.cli.client import Body, Client, path
from app.cli.waiting import ASK_FOR_S, OUTAGE_S

ACTIVE_STATES = ("pending", "held", "starting", "running")

_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Piece:
    data: bytes
    next_offset: int
    attempt: int
    complete: bool


def read_output(client: Client, job: str, offset: int, *, follow: bool) -> Iterator[Piece]:
    """What there is now or, with `follow`, all that there will be. At least one piece."""
    attempt, pauses = 0, _pauses()
    while True:
        asked_at = time.monotonic()
        piece = _fetch(client, job, offset, follow=follow)
        requeued = attempt not in (0, piece.attempt)
        attempt = piece.attempt
        if requeued:
            display.note(f"Job {job} was requeued. This is the output of attempt {attempt}.")
            offset = 0
            continue
        yield piece
        offset, caught_up = piece.next_offset, len(piece.data) < _PIECE_BYTES
        if piece.complete or (caught_up and not follow):
            return
        if piece.data:
            pauses = _pauses()
        if caught_up:
            time.sleep(max(asked_at + next(pauses) - time.monotonic(), 0))


def wait(client: Client, job: str, until: str = "ended", timeout_s: float = inf) -> Body:
    def ask(query: Body) -> Body:
        route = path("jobs", job, "wait")
        return client.body_of(client.send("GET", route, query=query, retry_for_s=OUTAGE_S))

    return waiting.wait(ask, until, timeout_s)


def how_it_ended(job: Body) -> str:
    """Of an array, how its tasks did."""
    if job["array_states"]:
        counts = ", ".join(f"{count:,} {state}" for state, count in job["array_states"].items())
        return f"Array {job['array_id']} ended: {counts}."
    return f"Job {job['label']} ended as {job['state']}. {job['reason'] or ''}".strip()


def _pauses() -> Iterator[float]:
    """Between requests that the server does not hold: for a job of Slurm's, or when it is full."""
    pause_s = 0.05
    while True:
        yield pause_s
        pause_s = min(pause_s * 1.2, 2)


def _fetch(client: Client, job: str, offset: int, *, follow: bool) -> Piece:
    timeout_s, retry_for_s = (ASK_FOR_S, OUTAGE_S) if follow else (None, 0)
    query = {"offset": offset, "max_bytes": _PIECE_BYTES, "timeout_s": timeout_s}
    answer = client.send("GET", path("jobs", job, "output"), query=query, retry_for_s=retry_for_s)
    try:
        return Piece(
            answer.content,
            next_offset=int(answer.headers["X-Next-Offset"]),
            attempt=int(answer.headers["X-Attempt"]),
            complete=answer.headers["X-Output-Complete"] == "true",
        )
    except (KeyError, ValueError):
        raise client.stranger(answer) from None
