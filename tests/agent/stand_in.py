"""The least server that speaks the agent protocol."""

import contextlib
import json
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

from app import protocol
from app.protocol import (
    AttemptFact,
    Census,
    Launch,
    NodeFact,
    Order,
    Orders,
    OutputReceipt,
    Report,
    Watch,
)

TOKEN = "token-of-the-test-agent"
PATIENCE_S = 60
Value = TypeVar("Value")

_LAUNCH = Launch(
    label="1",
    node="n1",
    user="ada",
    unix_name=None,
    script="#!/bin/sh\n",
    arguments=[],
    environment={},
    workdir=None,
    output_path=None,
    error_path=None,
    append=False,
    millicpus=1000,
    memory_mb=512,
    gpu_indexes=[],
    requested_time_s=None,
)


def launch(script: str = "true", **fields: Any) -> Launch:
    script = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
    return replace(_LAUNCH, script=script, **fields)


class StandIn:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.nodes = [NodeFact("n1", "windows")]
        self.nodes_up: dict[str, str] = {}
        self.boot_id: str | None = None
        self.machine: protocol.MachineFact | None = None
        self.facts: dict[int, AttemptFact] = {}
        self.output: dict[int, bytearray] = defaultdict(bytearray)
        self.output_at_end: dict[int, bytes] = {}
        self.closed_output: set[int] = set()
        self.failing_with: int | None = None
        self.failures = self.connections = 0
        self._orders: dict[int, tuple[int, Order]] = {}
        self._epoch = 1
        self._revision = 0
        self._changed = threading.Condition()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self))
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self.fail_with(503)
        self._http.shutdown()
        self._http.server_close()

    def submit(self, script: str = "true", time_limit_s: int | None = None, **fields: Any) -> int:
        with self._changed:
            order = Order(self._revision + 1, launch(script, **fields), time_limit_s)
            self._put(order)
            return order.attempt_id

    def run(self, script: str = "true", **fields: Any) -> tuple[AttemptFact, str]:
        attempt_id = self.submit(script, **fields)
        return self.end_of(attempt_id), self.output_at_end[attempt_id].decode()

    def amend(self, attempt_id: int, **changes: Any) -> None:
        with self._changed:
            self._put(replace(self._orders[attempt_id][1], **changes))

    def unchanging(self) -> threading.Condition:
        """No request is served within this context."""
        return self._changed

    def disown(self, attempt_id: int) -> None:
        """As when the node has been silent for too long."""
        with self._changed:
            del self._orders[attempt_id]
            self._epoch += 1
            self.nodes_up.clear()
            self._changed.notify_all()

    def fail_with(self, status: int | None) -> None:
        with self._changed:
            self.failing_with = status
            self._changed.notify_all()

    def until(self, condition: Callable[[], Value | None]) -> Value:
        with self._changed:
            value = self._changed.wait_for(condition, PATIENCE_S)
        assert value, "the agent never got there"
        return value

    def start_of(self, attempt_id: int) -> AttemptFact:
        return self.until(lambda: self.facts.get(attempt_id))

    def end_of(self, attempt_id: int) -> AttemptFact:
        self.until(lambda: attempt_id in self.output_at_end)
        return self.facts[attempt_id]

    def pids_from(self, attempt_id: int) -> list[int]:
        """For scripts that print process ids, and then `ready`."""
        self.until(lambda: b"ready" in self.output[attempt_id])
        return [int(word) for word in self.output[attempt_id].split() if word.isdigit()]

    def answer(self, path: str, authorization: str, body: bytes) -> tuple[int, Any]:
        with self._changed:
            self._changed.notify_all()
            if authorization != f"Bearer {TOKEN}":
                return 401, None
            if self.failing_with:
                self.failures += 1
                return self.failing_with, None
            if path == protocol.WATCH_PATH:
                orders = self._watch(protocol.decode(Watch, json.loads(body)))
                return (self.failing_with, None) if self.failing_with else (200, orders)
            if path == protocol.REPORT_PATH:
                self._report(protocol.decode(Report, json.loads(body)))
                return 204, None
            return 200, self._store(int(path.split("/")[-2]), int(path.split("=")[-1]), body)

    def _put(self, order: Order) -> None:
        self._revision += 1
        self._orders[order.attempt_id] = (self._revision, order)
        self._changed.notify_all()

    def _watch(self, watch: Watch) -> Orders:
        self._changed.wait_for(
            lambda: (
                self.failing_with or (watch.epoch, watch.revision) != (self._epoch, self._revision)
            ),
            watch.wait_s,
        )
        census = None if watch.epoch == self._epoch else Census(self.nodes, list(self._orders))
        orders = [
            replace(order, elapsed_s=self.facts[key].elapsed_s) if key in self.facts else order
            for key, (revision, order) in self._orders.items()
            if census or revision > watch.revision
        ]
        return Orders(self._epoch, self._revision, orders, census)

    def _report(self, report: Report) -> None:
        assert max(len(report.nodes), len(report.attempts)) <= protocol.MAX_FACTS
        self.boot_id = report.boot_id
        self.machine = report.machine or self.machine
        if report.epoch == self._epoch:
            self.nodes_up |= {node.name: node.os for node in report.nodes}
        for fact in report.attempts:
            if fact.attempt_id in self._orders:
                self.facts[fact.attempt_id] = fact
                if fact.outcome:
                    self.output_at_end[fact.attempt_id] = bytes(self.output[fact.attempt_id])
                    del self._orders[fact.attempt_id]

    def _store(self, attempt_id: int, offset: int, data: bytes) -> OutputReceipt:
        held = self.output[attempt_id]
        closed = attempt_id in self.closed_output
        if offset <= len(held) and not closed:
            held += data[len(held) - offset :]
        return OutputReceipt(len(held), closed)


def _handler_for(server: StandIn) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            server.connections += 1
            # Tests kill agents in mid-request.
            with contextlib.suppress(OSError, json.JSONDecodeError):
                super().handle()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, message = server.answer(self.path, self.headers["Authorization"], body)
            reply = b"" if message is None else json.dumps(protocol.encode(message)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def do_PUT(self) -> None:
            self.do_POST()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
