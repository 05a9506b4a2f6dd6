"""One reader of job events for all the requests that wait in an API process.

It runs only while one does, so nothing that changes a job has to tell it.
"""

import asyncio
import logging
import resource
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from weakref import WeakKeyDictionary

from anyio import to_thread

from app.identity import tokens
from app.jobs import news
from app.jobs.news import JobNews
from app.platform.database import OUTAGES, Database
from app.platform.errors import Refusal, Unavailable, first_line
from app.platform.wakeups import Listeners
from app.web.context import Context, bad_token

LOOK_EVERY_S = 0.2
CHECK_TOKENS_EVERY_S = 1.0
MAX_WATCHERS = 10_000

_EVENTS_A_LOOK = 1000
_EVENTS_KEPT = 5000

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Watcher:
    user_id: int
    secret: str
    deadline: float
    """On the event loop's clock."""
    job_id: int | None = None
    """The one job whose events wake it. Absent: every job's."""
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: Refusal | None = None
    """Why it must end now."""

    @property
    def over(self) -> bool:
        return bool(self.refusal) or asyncio.get_running_loop().time() >= self.deadline

    def dismiss(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.woken.set()

    async def sleep(self, until: float | None = None) -> None:
        """Until there is news since the last sleep, or it is over."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min(self.deadline, until or self.deadline)):
                await self.woken.wait()
        self.woken.clear()


class Feed:
    def __init__(self, database: Database, listeners: Listeners) -> None:
        self._database = database
        self._listeners = listeners
        self._watchers: set[Watcher] = set()
        self._by_user: Counter[int] = Counter()
        self._reader: asyncio.Task[None] | None = None
        self._recent: deque[JobNews] = deque()
        self._kept_after = 0
        self.position: int | None = None
        """Every event up to this id has been passed on. Absent until the reader has its place."""

    @property
    def room(self) -> int:
        """Each holds a socket. Half of those are kept for other requests."""
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return MAX_WATCHERS if files < 0 else min(MAX_WATCHERS, files // 2)

    def has_room_for(self, user_id: int) -> bool:
        room = self.room
        return len(self._watchers) < room and self._by_user[user_id] < room // 2

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.add(watcher)
        self._by_user[watcher.user_id] += 1
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read())
        try:
            yield
        finally:
            self._watchers.remove(watcher)
            self._by_user[watcher.user_id] -= 1

    async def ready(self, watcher: Watcher) -> None:
        """After this, whatever commits will wake those whom it concerns."""
        while self.position is None and not watcher.over:
            await watcher.sleep()

    def since(self, event_id: int) -> list[JobNews] | None:
        """Up to `position`. Nothing if memory does not reach that far back."""
        if event_id < self._kept_after:
            return None
        return list(takewhile(lambda event: event.id > event_id, reversed(self._recent)))[::-1]

    async def _read(self) -> None:
        horizon, check_at = news.Horizon(), 0.0
        clock = asyncio.get_running_loop().time
        try:
            while self._watchers and not self._listeners.closed:
                secrets: set[str] = set()
                if clock() >= check_at:
                    secrets = {watcher.secret for watcher in self._watchers}
                    check_at = clock() + CHECK_TOKENS_EVERY_S
                events, bad, behind = await to_thread.run_sync(self._look, horizon, secrets)
                self._pass_on(horizon.id, events, bad)
                await asyncio.sleep(0 if behind else LOOK_EVERY_S)
            self._dismiss_all("The server is stopping.")
        except Exception as error:
            if isinstance(error, OUTAGES):
                log.warning("Cannot read job events: %s", first_line(error))
            else:
                log.exception("Cannot read job events.")
            # Their tokens can no longer be checked either.
            self._dismiss_all("The server cannot follow jobs.")
        finally:
            self.position = None
            self._recent.clear()

    def _look(
        self, horizon: news.Horizon, secrets: Collection[str]
    ) -> tuple[list[JobNews], set[str], bool]:
        with self._database.read() as tx:
            before = horizon.id
            behind = horizon.advance(tx, _EVENTS_A_LOOK)
            moved = before is not None and horizon.id != before
            events = news.between(tx, before or 0, horizon.id or 0) if moved else []
            bad = {secret for secret in secrets if not tokens.holder(tx, secret, "api")}
        return events, bad, behind

    def _pass_on(self, position: int | None, events: list[JobNews], bad: set[str]) -> None:
        began = self.position is None and position is not None
        if began:
            self._kept_after = position or 0
        self.position = position
        self._recent.extend(events)
        while len(self._recent) > _EVENTS_KEPT:
            self._kept_after = self._recent.popleft().id
        concerned = {None, *(event.job_id for event in events)} if events else set()
        for watcher in self._watchers if began or concerned or bad else ():
            if watcher.secret in bad:
                watcher.dismiss(bad_token())
            elif began or watcher.job_id in concerned:
                watcher.woken.set()

    def _dismiss_all(self, cause: str) -> None:
        for watcher in self._watchers:
            watcher.dismiss(Unavailable(f"{cause} Try again shortly."))


_feeds: WeakKeyDictionary[Context, Feed] = WeakKeyDictionary()


def feed_of(context: Context) -> Feed:
    if context not in _feeds:
        _feeds[context] = Feed(context.database, context.listeners)
    return _feeds[context]
