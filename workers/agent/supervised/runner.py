"""The runner for real jobs. Its `now` must be `time.monotonic()`, which supervisors share."""

import hashlib
import logging
import math
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from app.protocol import AttemptFact, Launch, NodeFact, Order, Signal
from workers.agent.runner import Observation
from workers.agent.supervised import records
from workers.agent.supervised.attempt import Attempt
from workers.agent.supervised.host import Host
from workers.agent.supervised.records import SHUT_DOWN_MESSAGE, NodeRules, Spec
from workers.agent.supervised.sample import Sample

SAMPLE_EVERY_S = 10.0
FIRST_SAMPLE_S = 2.0
LOOK_EVERY_S = 0.5
RECHECK_ORPHANS_S = 0.1
RETRY_START_S = 1.0

log = logging.getLogger(__name__)


class Stager(Protocol):
    def attend(self, folder: Path, launch: Launch) -> None: ...

    def call_off(self, folder: Path) -> None: ...


class SupervisedRunner:
    def __init__(self, host: Host, rules: NodeRules, stager: Callable[[], Stager]) -> None:
        """`stager` is called only once a job has files to stage."""
        self._stager = stager
        self._staged: dict[int, Launch] = {}
        self.boot_id = host.boot_id
        self._host = host
        self._rules = rules
        self._attempts_dir = host.attempts_dir
        self._supervised: dict[int, Attempt] = {}
        # Attempts whose supervisor has gone, and whose end is yet to be observed.
        self._ending: dict[int, Attempt] = {}
        # Attempts that the node cannot start yet, oldest first. They have no folder.
        self._unstarted: dict[int, Order] = {}
        self._retry_at = math.inf
        self._news: list[Observation] = []
        self._sample_at = math.inf
        self._sampled_at = -math.inf
        self._recheck_at = math.inf

    def recover(self, now: float) -> list[int]:
        found = sorted(int(each.name) for each in self._attempts_dir.iterdir() if _is_id(each))
        for attempt_id in found:
            attempt = self._reattach(attempt_id)
            self._track(attempt, now)
            self._check(attempt, now)
        return found

    def os_of(self, node: NodeFact) -> str:
        return self._host.os

    def start(self, order: Order, now: float) -> None:
        """An attempt waits out a full or failing disk. Were it reported lost, this node would be
        handed the rest of the queue and lose that too."""
        if error := self._try_start(order, now):
            log.error("Cannot start attempt %d, and will keep trying: %s", order.attempt_id, error)
            self._unstarted[order.attempt_id] = order
            self._retry_at = min(self._retry_at, now + RETRY_START_S)

    def resume(self, order: Order, now: float) -> bool:
        return False

    def set_time_limit(self, attempt_id: int, time_limit_s: int | None) -> None:
        if attempt := self._supervised.get(attempt_id):
            limit = "" if time_limit_s is None else time_limit_s
            self._host.command(attempt.folder, f"{records.LIMIT} {limit}")
        elif order := self._unstarted.get(attempt_id):
            self._unstarted[attempt_id] = replace(order, time_limit_s=time_limit_s)

    def signal(self, attempt_id: int, signals: list[Signal]) -> None:
        if attempt := self._supervised.get(attempt_id):
            for each in signals:
                line = f"{records.SIGNAL} {each.number} {each.name} {each.reach} {each.pid or 0}"
                self._host.command(attempt.folder, line)

    def look(self, now: float) -> None:
        if self._supervised:
            self._sample_at = min(self._sample_at, max(now, self._sampled_at + LOOK_EVERY_S))

    def warn(self, attempt_id: int, warning: str, grace_s: float, now: float) -> None:
        """The supervisor keeps the time, so the grace needs no agent."""
        if attempt := self._supervised.get(attempt_id):
            self._host.command(attempt.folder, f"{records.WARN} {warning} {now + grace_s}")
        else:
            self.stop(attempt_id, now)

    def stop(self, attempt_id: int, now: float) -> None:
        if attempt := self._supervised.get(attempt_id):
            self._host.command(attempt.folder, records.STOP)
        elif self._unstarted.pop(attempt_id, None):
            self._news.append(Observation(AttemptFact(attempt_id, None, "stopped"), now))

    def shut_down(self) -> None:
        for attempt in self._supervised.values():
            self._host.command(attempt.folder, records.SHUT_DOWN)
        for attempt_id in self._unstarted:
            fact = AttemptFact(attempt_id, None, "lost", message=SHUT_DOWN_MESSAGE)
            self._news.append(Observation(fact, time.monotonic()))
        self._unstarted.clear()

    def forget(self, attempt_id: int) -> None:
        if self._staged.pop(attempt_id, None):
            self._stager().call_off(self._folder(attempt_id))
        shutil.rmtree(self._folder(attempt_id), ignore_errors=True)

    def poll(self, now: float) -> list[Observation]:
        for folder in self._host.with_news(now):
            attempt = self._supervised[int(folder.name)]
            attempt.alive_at = now
            self._check(attempt, now)
        if now >= self._sample_at:
            self._sample(now)
        if now >= self._recheck_at:
            self._observe_ends(now)
        if now >= self._retry_at:
            self._retry_starts(now)
        news, self._news = self._news, []
        return news

    def read_output(self, attempt_id: int, offset: int, limit_bytes: int) -> bytes:
        try:
            with (self._folder(attempt_id) / records.OUTPUT).open("rb") as spool:
                spool.seek(offset)
                return spool.read(limit_bytes)
        except OSError as error:
            log.error("Cannot read the output of attempt %d: %s", attempt_id, error)
            return b""

    def wake_at(self) -> float:
        if self._news:
            return self._news[0].at
        return min(self._sample_at, self._recheck_at, self._retry_at, self._host.wake_at())

    def wake_fd(self) -> int | None:
        return self._host.wake_fd()

    def _folder(self, attempt_id: int) -> Path:
        return self._attempts_dir / str(attempt_id)

    def _try_start(self, order: Order, now: float) -> OSError | None:
        tag = os.urandom(16).hex()
        folder = self._folder(order.attempt_id)
        launch, token = order.launch, None
        if launch.node_count > 1 and launch.part_of is None:
            token = f"fgj_{order.attempt_id}_{os.urandom(32).hex()}"
        fence = self._host.fence(launch, tag)
        spec = Spec(launch, order.time_limit_s, self._rules, self.boot_id, tag, fence, token)
        attempt = self._attempt_of(folder, spec)
        try:
            self._spawn(attempt, spec)
        except OSError as error:
            self.forget(order.attempt_id)  # or the next agent would take it to have started
            return error
        self._track(attempt, now)
        return None

    def _retry_starts(self, now: float) -> None:
        for order in list(self._unstarted.values()):
            if self._try_start(order, now) is None:
                del self._unstarted[order.attempt_id]
        self._retry_at = now + RETRY_START_S if self._unstarted else math.inf

    def _spawn(self, attempt: Attempt, spec: Spec) -> None:
        folder = attempt.folder
        folder.mkdir(0o711)
        folder.chmod(0o711)  # whatever the umask
        records.write(folder / records.SPEC, spec)
        records.reserve(folder / records.START)
        records.reserve(folder / records.RESULT)
        records.reserve(folder / records.SCRATCH)
        (folder / records.OUTPUT).touch(0o600)
        self._host.spawn(folder, spec)

    def _reattach(self, attempt_id: int) -> Attempt:
        folder = self._folder(attempt_id)
        spec = records.read(Spec, folder / records.SPEC)
        self._host.attach(folder, spec)
        if spec is None:
            # A power cut is what damages a spec, so the monotonic clock cannot be trusted.
            return Attempt(attempt_id, folder, 1000, None, rebooted=True)
        return self._attempt_of(folder, spec)

    def _attempt_of(self, folder: Path, spec: Spec) -> Attempt:
        digest = spec.token and hashlib.sha256(spec.token.encode()).hexdigest()
        rebooted = spec.boot_id != self.boot_id
        if spec.launch.staged:
            self._staged[int(folder.name)] = spec.launch
        return Attempt(int(folder.name), folder, spec.launch.millicpus, spec.tag, rebooted, digest)

    def _track(self, attempt: Attempt, now: float) -> None:
        self._supervised[attempt.attempt_id] = attempt
        self._sample_at = min(self._sample_at, now + FIRST_SAMPLE_S)

    def _check(self, attempt: Attempt, now: float, sample: Sample | None = None) -> None:
        if self._host.is_supervised(attempt.folder):
            if launch := self._staged.get(attempt.attempt_id):
                self._stager().attend(attempt.folder, launch)
            if observation := attempt.observe_running(now, sample):
                self._news.append(observation)
            return
        self._ending[attempt.attempt_id] = self._supervised.pop(attempt.attempt_id)
        self._recheck_at = now

    def _sample(self, now: float) -> None:
        attempts = list(self._supervised.values())
        starts = {attempt.folder: attempt.start for attempt in attempts if attempt.start}
        samples = self._host.sample(starts) if starts else {}
        for attempt in attempts:
            self._check(attempt, now, samples.get(attempt.folder))
        self._sampled_at = now
        self._sample_at = now + SAMPLE_EVERY_S if self._supervised else math.inf

    def _observe_ends(self, now: float) -> None:
        for attempt in list(self._ending.values()):
            if observation := attempt.observe_end(self._host, now):
                self._news.append(observation)
                del self._ending[attempt.attempt_id]
        self._recheck_at = now + RECHECK_ORPHANS_S if self._ending else math.inf


def _is_id(folder: Path) -> bool:
    return folder.name.isascii() and folder.name.isdigit() and folder.name[0] != "0"
