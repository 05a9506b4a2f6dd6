"""People who ask for pages and lists, over connections cheap enough to leave the cores free."""

import http.client
import random
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select

from app.identity.models import users
from app.jobs.models import jobs
from app.pages.access import SESSION_COOKIE
from app.pages.rendering import REFRESH_HEADER
from benchmarks.scale.site import LargeSite

BROWSERS = 200
_OPEN_AT = (
    *["/"] * 6,
    *["/jobs?mine=1"] * 3,
    *["/jobs/{running}"] * 3,
    *["/jobs/{pending}"] * 2,
    *("/jobs", "/jobs?state=pending", "/nodes", "/map", "/partitions", "/usage"),
)
_OPENING_S = 10
# As in static/js/live.js.
_REST_PER_WAIT, _LONGEST_WAIT_REST_S, _TIMEOUT_S = 3, 30, 15
_REFRESH = re.compile(r'data-refresh-ms="(\d+)"(?: data-refresh-url="([^"]*)")?')
_OUTPUT = re.compile(r'id="output"[^>]* data-url="([^"]*)"')


class Answer(NamedTuple):
    status: int
    body: str
    seconds: float


class Visitor:
    """Signed in to the pages, and with a token for REST."""

    def __init__(self, site: LargeSite, name: str, timeout_s: float = 120) -> None:
        self.name = name
        self._link = http.client.HTTPConnection(site.site.url.split("//")[1], timeout=timeout_s)
        self._headers = {
            "Cookie": f"{SESSION_COOKIE}={site.session_of(name)}",
            "Authorization": f"Bearer {site.tokens[name]}",
        }

    def get(self, address: str, *, refresh: bool = False) -> Answer:
        began = time.perf_counter()
        headers = self._headers | ({REFRESH_HEADER: "1"} if refresh else {})
        self._link.request("GET", address, headers=headers)
        response = self._link.getresponse()
        body = response.read().decode(errors="replace")
        return Answer(response.status, body, time.perf_counter() - began)

    def close(self) -> None:
        self._link.close()


@dataclass
class Refreshes:
    answers_s: list[float] = field(default_factory=list)
    intervals_s: list[float] = field(default_factory=list)


def jobs_of(site: LargeSite, name: str) -> dict[str, str]:
    """The label of one of a user's jobs in each state, or else of another's."""
    with site.database.read() as tx:
        user_id = tx.run(select(users).filter_by(name=name)).one().id
        own = select(jobs.c.label).order_by(jobs.c.id.desc()).limit(1)
        states = ("running", "pending", "completed")
        mine = {s: tx.run(own.filter_by(state=s, user_id=user_id)).scalar() for s in states}
        return {s: mine[s] or tx.run(own.filter_by(state=s)).scalar_one() for s in states}


@contextmanager
def open_browsers(site: LargeSite) -> Iterator[Refreshes]:
    """Each stays on one live page, and does what that page's script does. All are open on entry."""
    over, seen, chance = threading.Event(), Refreshes(), random.Random(1)
    opened = threading.Semaphore(0)

    def browse(visitor: Visitor, address: str, delay_s: float) -> None:
        with closing(visitor):
            try:
                time.sleep(delay_s)
                page = _whole(visitor.get(address)).body
            finally:
                opened.release()
            rest_ms, again = _REFRESH.findall(page)[0]
            rest_s, last = int(rest_ms) / 1000, time.monotonic()
            while not over.wait(rest_s):
                began = time.monotonic()
                fresh = _whole(visitor.get(again.replace("&amp;", "&") or address, refresh=True))
                for tail in _OUTPUT.findall(page):
                    _whole(visitor.get(f"{tail}?attempt=1&offset=0", refresh=True))
                now = time.monotonic()
                seen.answers_s.append(fresh.seconds)
                seen.intervals_s.append(now - last)
                backing_off_s, last = min(_REST_PER_WAIT * (now - began), _LONGEST_WAIT_REST_S), now
                rest_s = max(int(_REFRESH.findall(fresh.body)[0][0]) / 1000, backing_off_s)

    tabs = [
        (
            Visitor(site, name := chance.choice(site.size.users), _TIMEOUT_S),
            _OPEN_AT[number % len(_OPEN_AT)].format(**jobs_of(site, name)),
            number * _OPENING_S / BROWSERS,
        )
        for number in range(BROWSERS)
    ]
    with ThreadPoolExecutor(BROWSERS) as pool:
        browsing = [pool.submit(browse, *tab) for tab in tabs]
        try:
            for _ in tabs:
                opened.acquire()
            yield seen
        finally:
            over.set()
    for each in browsing:
        each.result()


def _whole(answer: Answer) -> Answer:
    assert answer.status == 200, answer
    return answer
