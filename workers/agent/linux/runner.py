"""The runner for real jobs. Its `now` must be `time.monotonic()`, which supervisors share."""

import contextlib
import logging
import math
import os
import platform
import selectors
import shutil
import time
from dataclasses import replace
from pathlib import Path

from app.protocol import AttemptFact, NodeFact, Order
from workers.agent.linux import records, state_dir, usage
from workers.agent.linux.attempt import Attempt
from workers.agent.linux.records import SHUT_DOWN_MESSAGE, NodeRules, Spec
from workers.agent.linux.spawner import Spawner
from workers.agent.runner import Observation

SAMPLE_EVERY_S = 10.0
RECHECK_ORPHANS_S = 0.1
RETRY_START_S = 1.0

log = logging.getLogger(__name__)


class LinuxRunner:
    def __init__(self, state: Path, rules: NodeRules) -> None:
        self.boot_id = state_dir.boot_id()
        self._rules = rules
        self._attempts_dir = state_dir.claim(state, as_self=rules.as_self)
        self._spawner = Spawner(self._attempts_dir)
        self._bells = selectors.DefaultSelector()
        self._supervised: dict[int, Attempt] = {}
        # Attempts whose supervisor has gone, and whose end is yet to be observed.
        self._ending: dict[int, Attempt] = {}
        # Attempts that the node cannot start yet, oldest first. They have no folder.
        self._unstarted: dict[int, Order] = {}
        self._retry_at = math.inf
        self._news: list[Observation] = []
        self._sample_at = math.inf
        self._recheck_at = math.inf

    def recover(self, now: float) -> list[int]:
        found = sorted(int(each.name) for each in self._attempts_dir.iterdir() if _is_id(each))
        for attempt_id in found:
            attempt = self._reattach(attempt_id)
            self._track(attempt, now)
            self._check(attempt, now)
        return found

    def os_of(self, node: NodeFact) -> str:
        return "macos" if platform.system() == "Darwin" else platform.system().lower()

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
            attempt.command(f"{records.LIMIT} {'' if time_limit_s is None else time_limit_s}")
        elif order := self._unstarted.get(attempt_id):
            self._unstarted[attempt_id] = replace(order, time_limit_s=time_limit_s)

    def warn(self, attempt_id: int, warning: str, grace_s: float, now: float) -> None:
        """The supervisor keeps the time, so the grace needs no agent."""
        if attempt := self._supervised.get(attempt_id):
            attempt.command(f"{records.WARN} {warning} {now + grace_s}")
        else:
            self.stop(attempt_id, now)

    def stop(self, attempt_id: int, now: float) -> None:
        if attempt := self._supervised.get(attempt_id):
            attempt.command(records.STOP)
        elif self._unstarted.pop(attempt_id, None):
            self._news.append(Observation(AttemptFact(attempt_id, None, "stopped"), now))

    def shut_down(self) -> None:
        for attempt in self._supervised.values():
            attempt.command(records.SHUT_DOWN)
        for attempt_id in self._unstarted:
            fact = AttemptFact(attempt_id, None, "lost", message=SHUT_DOWN_MESSAGE)
            self._news.append(Observation(fact, time.monotonic()))
        self._unstarted.clear()

    def forget(self, attempt_id: int) -> None:
        shutil.rmtree(self._folder(attempt_id), ignore_errors=True)

    def poll(self, now: float) -> list[Observation]:
        for key, _ in self._bells.select(0):
            key.data.alive_at = now
            self._check(key.data, now)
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
        return min(self._sample_at, self._recheck_at, self._retry_at)

    def wake_fd(self) -> int:
        return self._bells.fileno()

    def _folder(self, attempt_id: int) -> Path:
        return self._attempts_dir / str(attempt_id)

    def _try_start(self, order: Order, now: float) -> OSError | None:
        tag = os.urandom(16).hex()
        folder = self._folder(order.attempt_id)
        attempt = Attempt(order.attempt_id, folder, order.launch.millicpus, tag)
        spec = Spec(order.launch, order.time_limit_s, self._rules, self.boot_id, tag)
        try:
            self._spawn(attempt, spec)
        except OSError as error:
            if attempt.bell is not None:
                os.close(attempt.bell)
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
        folder.mkdir(0o700)
        folder.chmod(0o711)
        records.write(folder / records.SPEC, spec)
        records.reserve(folder / records.START)
        records.reserve(folder / records.RESULT)
        (folder / records.OUTPUT).touch(0o600)
        with contextlib.ExitStack() as cleanup:
            fifos = []
            for name in (records.BELL, records.CONTROL):
                os.mkfifo(folder / name, 0o600)
                # Holding both ends, the supervisor never notices that no agent holds the other.
                fifos.append(os.open(folder / name, os.O_RDWR | os.O_NONBLOCK))
                cleanup.callback(os.close, fifos[-1])
            attempt.bell = _open_bell(folder)
            self._spawner.spawn(attempt.attempt_id, *fifos)

    def _reattach(self, attempt_id: int) -> Attempt:
        folder = self._folder(attempt_id)
        spec = records.read(Spec, folder / records.SPEC)
        if spec is None:
            # A power cut is what damages a spec, so the monotonic clock cannot be trusted.
            attempt = Attempt(attempt_id, folder, 1000, None, rebooted=True)
        else:
            rebooted = spec.boot_id != self.boot_id
            attempt = Attempt(attempt_id, folder, spec.launch.millicpus, spec.tag, rebooted)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            attempt.bell = _open_bell(folder)
        return attempt

    def _track(self, attempt: Attempt, now: float) -> None:
        self._supervised[attempt.attempt_id] = attempt
        self._sample_at = min(self._sample_at, now + SAMPLE_EVERY_S)
        if attempt.bell is not None:
            self._bells.register(attempt.bell, selectors.EVENT_READ, attempt)

    def _check(self, attempt: Attempt, now: float, sample: usage.Sample | None = None) -> None:
        if attempt.is_supervised():
            if observation := attempt.observe_running(now, sample):
                self._news.append(observation)
            return
        if attempt.bell is not None:
            self._bells.unregister(attempt.bell)
            os.close(attempt.bell)
            attempt.bell = None
        self._ending[attempt.attempt_id] = self._supervised.pop(attempt.attempt_id)
        self._recheck_at = now

    def _sample(self, now: float) -> None:
        attempts = list(self._supervised.values())
        pids = [attempt.start.supervisor_pid for attempt in attempts if attempt.start]
        samples = usage.sample_trees(pids) if pids else {}
        for attempt in attempts:
            sample = samples[attempt.start.supervisor_pid] if attempt.start else None
            self._check(attempt, now, sample)
        self._sample_at = now + SAMPLE_EVERY_S if self._supervised else math.inf

    def _observe_ends(self, now: float) -> None:
        for attempt in list(self._ending.values()):
            if observation := attempt.observe_end(now):
                self._news.append(observation)
                del self._ending[attempt.attempt_id]
        self._recheck_at = now + RECHECK_ORPHANS_S if self._ending else math.inf


def _is_id(folder: Path) -> bool:
    return folder.name.isascii() and folder.name.isdigit()


def _open_bell(folder: Path) -> int:
    return os.open(folder / records.BELL, os.O_RDONLY | os.O_NONBLOCK)
