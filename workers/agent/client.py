"""The exchanges with the server, as blocking HTTP calls that any thread may make."""

import ipaddress
import json
import ssl
from pathlib import Path
from typing import Any

import httpx

from app import protocol
from app.protocol import FileOrders, FileWatch, Message, Orders, OutputReceipt, Report, Watch
from workers.agent.core import Upload
from workers.agent.errors import FatalError

WATCH_TIMEOUT = httpx.Timeout(protocol.MAX_WAIT_S + 10, connect=5)
# Shorter, because heartbeats wait behind a report that is stuck on a dead connection.
TIMEOUT = httpx.Timeout(15, connect=5)
# httpx would keep an idle connection for 5 s, and so open a new one for each heartbeat.
_LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=55)
_URGENT = ("/report", "/output")
_REFUSALS = (403, 404, 409, 413, 422)


class OutageError(Exception):
    """A request failed in a way that may pass."""


class RefusedError(OutageError):
    """The server understood a request, and will not carry it out."""


class Client:
    def __init__(self, url: str, token: str, ca_file: Path | None) -> None:
        self._url = _parse_url(url)
        self._http = httpx.Client(
            base_url=self._url,
            headers={"Authorization": f"Bearer {token}"},
            verify=_trust(self._url, ca_file),
            limits=_LIMITS,
            # A proxy would take "loopback" to mean its own machine, and would see the token.
            trust_env=not _is_loopback(self._url.host),
        )

    def watch(self, watch: Watch) -> Orders:
        return _decode(Orders, self._post(protocol.WATCH_PATH, watch))

    def report(self, report: Report) -> None:
        status = self._post(protocol.REPORT_PATH, report).status_code
        # An acknowledgement deletes results, so a proxy's "200, back soon" page must not count.
        if status != httpx.codes.NO_CONTENT:
            raise OutageError(f"the server answered {status}, not 204")

    def upload(self, upload: Upload) -> OutputReceipt:
        path = protocol.OUTPUT_PATH.format(attempt_id=upload.attempt_id)
        response = self._send(
            "PUT", f"{path}?offset={upload.offset}", upload.data, "application/octet-stream"
        )
        receipt = _decode(OutputReceipt, response)
        if receipt.size_bytes == upload.offset and not receipt.closed:
            raise OutageError("the server stored none of the output")
        return receipt

    def watch_files(self, watch: FileWatch) -> FileOrders:
        return _decode(FileOrders, self._post(protocol.FILE_WATCH_PATH, watch))

    def carry(self, method: str, path: str, offset: int | None, body: bytes) -> bytes:
        """One request of an errand's."""
        media_type = "application/json" if method == "POST" else "application/octet-stream"
        query = "" if offset is None else f"?offset={offset}"
        response = self._send(method, path + query, body, media_type)
        # A proxy's "200, back soon" page must not end up in a job's input.
        if not response.headers.get("content-type", "").startswith("application/"):
            raise OutageError("the answer is not from a Fairgate server")
        return response.content

    def _post(self, path: str, message: Any) -> httpx.Response:
        body = json.dumps(protocol.encode(message), separators=(",", ":")).encode()
        return self._send("POST", path, body, "application/json")

    def _send(self, method: str, path: str, body: bytes, media_type: str) -> httpx.Response:
        timeout = TIMEOUT if path.partition("?")[0].endswith(_URGENT) else WATCH_TIMEOUT
        try:
            response = self._http.request(
                method, path, content=body, headers={"Content-Type": media_type}, timeout=timeout
            )
        except httpx.HTTPError as error:
            raise OutageError(str(error) or type(error).__name__) from error
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise FatalError(
                f"{self._url} refused this agent's token; ask an admin for a new one. "
                "Running jobs are left running."
            )
        if not response.is_success:
            detail = " ".join(response.text[:300].split())
            kind = RefusedError if response.status_code in _REFUSALS else OutageError
            raise kind(f"the server answered {response.status_code} {detail}".strip())
        return response


def _decode(kind: type[Message], response: httpx.Response) -> Message:
    try:
        return protocol.decode(kind, response.json())
    except (ValueError, TypeError, AttributeError) as error:
        raise OutageError(f"the answer is not from a Fairgate server ({error})") from error


def _parse_url(text: str) -> httpx.URL:
    problem = f"{text!r} is not a server address; give one such as https://fairgate.example.org."
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise FatalError(problem) from error
    if url.scheme not in ("http", "https") or not url.host:
        raise FatalError(problem)
    return url


def _trust(url: httpx.URL, ca_file: Path | None) -> ssl.SSLContext:
    if url.scheme == "http" and ca_file is None:
        # Trusts nobody, and saves loading certificates that would never be used.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise FatalError(f"Cannot read certificates from {ca_file}: {error.strerror}.") from error


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
