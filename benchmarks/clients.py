"""HTTP clients cheap enough to leave the cores to the server."""

import asyncio
import json
import os
import re
import socket
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import uvloop

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Door:
    """One user's way in: a server's address and a token, or a Unix socket's path and a uid."""

    address: str
    token: str | None = None
    uid: int | None = None

    def connect(self) -> socket.socket:
        if self.uid is None:
            url = urlsplit(self.address)
            return socket.create_connection((url.hostname, url.port or 80))
        connection, own_uid = socket.socket(socket.AF_UNIX), os.geteuid()
        os.seteuid(self.uid)  # the server asks the kernel who connected
        try:
            connection.connect(self.address)
        finally:
            os.seteuid(own_uid)
        return connection

    def call(self, method: str, path: str, body: Any = None, key: object = None) -> "Call":
        text = "" if body is None else json.dumps(body)
        headers = {
            "Host": urlsplit(self.address).netloc or "localhost",
            "Authorization": self.token and f"Bearer {self.token}",
            "Idempotency-Key": key,
            "Content-Type": text and "application/json",
            "Content-Length": len(text),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        return Call(self, f"{method} {path} HTTP/1.1\r\n{head}\r\n{text}".encode())


class Call(NamedTuple):
    door: Door
    request: bytes


def call_all(calls: Sequence[Call], clients: int) -> list[bytes]:
    """The answers' bodies, in order. Each client keeps its connections, and waits for an answer
    before it sends again."""
    turns, answers = enumerate(calls), [b""] * len(calls)

    async def client() -> None:
        streams: dict[Door, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}
        for turn, (door, request) in turns:
            if door not in streams:
                streams[door] = await asyncio.open_connection(sock=door.connect())
            reader, writer = streams[door]
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            answers[turn] = await reader.readexactly(int(_LENGTH.findall(head)[0]))
            assert head.startswith(b"HTTP/1.1 20"), head + answers[turn]
        for _, writer in streams.values():
            writer.close()

    async def run() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    uvloop.run(run())
    return answers


def submit_all(url: str, token: str, script: str, count: int, clients: int) -> float:
    """Returns the seconds that it took. `{turn}` in the script stands for the request's number."""
    door = Door(url, token)
    bodies = ({"script": script.replace("{turn}", str(turn))} for turn in range(count))
    calls = [door.call("POST", "/api/v1/jobs", body, uuid.uuid4()) for body in bodies]
    began = time.perf_counter()
    call_all(calls, clients)
    return time.perf_counter() - began
