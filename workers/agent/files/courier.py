"""Runs errands in threads, and carries their requests over HTTP."""

import json
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from app import protocol
from app.protocol import FileAnswer, FileOrder, FileWatch, Launch
from workers.agent.client import Client, OutageError, RefusedError
from workers.agent.errors import FatalError
from workers.agent.files.errands import Errand, Link
from workers.agent.supervised import records
from workers.agent.supervised.records import Staged, Staging

MAX_STAGINGS = 8
MAX_ORDERS = 64
RETRY_S = 1.0

log = logging.getLogger(__name__)

AsUser = Callable[[Errand, Link], FileAnswer | None]
"""Runs an errand with its user's rights. Returns what went wrong."""


class _CalledOffError(Exception):
    pass


class Courier:
    def __init__(self, client: Client, as_user: AsUser) -> None:
        """Give it a client of its own, so that no transfer can hold up a heartbeat."""
        self._client = client
        self._as_user = as_user
        self._staging_turns = threading.Semaphore(MAX_STAGINGS)
        self._order_turns = threading.Semaphore(MAX_ORDERS)
        self._attended: dict[Path, tuple[str, threading.Event]] = {}

    def attend(self, folder: Path, launch: Launch) -> None:
        """Does what an attempt's supervisor is waiting for, unless that is in hand."""
        asked = records.read(Staging, folder / records.STAGING)
        if asked is None or self._attended.get(folder, ("",))[0] == asked.kind:
            return
        self._attended[folder] = (asked.kind, called_off := threading.Event())
        if not (folder / asked.kind).exists():
            who = (launch.user, launch.unix_name, launch.node)
            errand = Errand(asked.kind, *who, folder=asked.folder, patterns=launch.results)
            _start(self._stage, folder, errand, called_off)

    def call_off(self, folder: Path) -> None:
        if attended := self._attended.pop(folder, None):
            attended[1].set()

    def serve_folders(self) -> None:
        _start(self._watch)

    def _stage(self, folder: Path, errand: Errand, called_off: threading.Event) -> None:
        link = partial(self._call, protocol.STAGE_PATH.format(attempt_id=folder.name), called_off)
        with self._staging_turns:
            failure = self._run(errand, link)
        while not called_off.is_set():
            try:
                records.write(folder / errand.kind, Staged(failure.error if failure else None))
                return
            except OSError:  # a full disk, or the attempt has just gone
                called_off.wait(RETRY_S)

    def _watch(self) -> None:
        taken: set[str] = set()
        while True:
            try:
                answer = self._client.watch_files(FileWatch(sorted(taken)))
            except OutageError:
                time.sleep(RETRY_S)
                continue
            taken = taken.intersection(answer.open_keys) | {each.key for each in answer.orders}
            for order in answer.orders:
                _start(self._obey, order)
            if not answer.orders:  # a server that is closing down answers at once
                time.sleep(RETRY_S / 4)

    def _obey(self, order: FileOrder) -> None:
        path = protocol.FILE_ORDER_PATH.format(key=order.key)
        link = partial(self._call, path, threading.Event())
        with self._order_turns:
            failure = self._run(
                Errand("order", order.user, order.unix_name, order.node, order), link
            )
        if failure:
            link("POST", None, json.dumps(protocol.encode(failure)).encode())

    def _run(self, errand: Errand, link: Link) -> FileAnswer | None:
        try:
            return self._as_user(errand, link)
        except RefusedError as error:
            return FileAnswer(error=protocol.printable(str(error)))
        except (_CalledOffError, FatalError):
            raise
        except Exception:  # or a job would wait for its files for ever
            log.exception("Cannot move the files of %s.", errand.user)
            return FileAnswer(error=f"The agent on {errand.node} failed. Its log has the cause.")

    def _call(
        self, path: str, called_off: threading.Event, method: str, offset: int | None, body: bytes
    ) -> bytes:
        while not called_off.is_set():
            try:
                return self._client.carry(method, path, offset, body)
            except RefusedError:
                raise
            except OutageError:
                called_off.wait(RETRY_S)
        raise _CalledOffError


def _start(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        try:
            work(*arguments)
        except (_CalledOffError, RefusedError, FatalError):
            return  # nobody wants it now, or the token has gone, which the main loop reports

    threading.Thread(target=run, name="files", daemon=True).start()
