"""A real mail server and a real web server, on loopback."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.servers import free_port

PASSWORD = "the mail server's password"


class MailServer:
    def __init__(self, **options):
        self.messages, self.logins, self.refusal, self.port = [], [], None, free_port()
        self._controller = Controller(
            self, "127.0.0.1", self.port, authenticator=self._log_in, **options
        )
        self._controller.start()
        self.settings = {"smtp_host": "127.0.0.1", "smtp_port": self.port, "smtp_security": "none"}
        self.settings["sender"] = "hpc@example.org"

    def take(self):
        """The recipient and subject of each that has come since the last call."""
        taken, self.messages = self.messages, []
        return [(*each.recipients, str(each["Subject"])) for each in taken]

    def close(self):
        self._controller.stop()

    async def handle_RCPT(self, _server, _session, envelope, address, _options):  # noqa: N802
        envelope.rcpt_tos.append(address)
        return self.refusal or "250 OK"

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        message = message_from_bytes(envelope.content, policy=policy.default)
        message.recipients = envelope.rcpt_tos
        self.messages.append(message)
        return "250 OK"

    def _log_in(self, _server, _session, _envelope, _mechanism, given):
        self.logins.append(given.login.decode())
        return AuthResult(success=given.password == PASSWORD.encode(), handled=False)


class Call(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebServer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.calls, self.status, self.location = [], 204, None
        self.is_slow, self.closing = False, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A caller that hangs up is part of the tests."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.calls.append(Call(self.path, headers, body))
        while self.server.is_slow and not self.server.closing.wait(0.02):
            self.wfile.write(b"H")  # a status line that never ends
        self.send_response(self.server.status)
        if self.server.location:
            self.send_header("Location", self.server.location)
        self.end_headers()

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass
