"""One try at one e-mail or one webhook. Neither looks at the environment for a proxy."""

import base64
import hmac
import http.client
import re
import smtplib
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from email.headerregistry import Address
from email.message import EmailMessage
from functools import lru_cache
from typing import NamedTuple

from app.notifications import addresses
from app.notifications.schemas import NotificationsSpec
from app.notifications.webhooks import SECRET_PREFIX
from app.platform.errors import first_line
from app.platform.secrets import MissingSecret, read_secret

TIME_LIMIT_S = 15.0

_SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


class Undelivered(Exception):
    def __init__(self, cause: str, *, final: bool = False, unreachable: bool = False) -> None:
        super().__init__(_one_line(cause)[:400])
        self.final = final
        """Another try would fare no better."""
        self.unreachable = unreachable
        """The host is at fault, so the next in its lane would fare no better."""


class Letter(NamedTuple):
    message_id: str
    at: datetime
    site_name: str
    address: str
    subject: str
    text: str


def send_mail(spec: NotificationsSpec, letter: Letter) -> None:
    host, port = spec.smtp_host or "", spec.smtp_port or _SMTP_PORTS[spec.smtp_security]
    message, me = _compose(spec.sender or "", letter), socket.gethostname()
    with _blaming(f"{host}:{port}"):
        try:
            password = read_secret(spec.smtp_secret) if spec.smtp_secret else ""
            client: smtplib.SMTP
            if spec.smtp_security == "tls":
                trust = _trust(spec.ca_file)
                client = smtplib.SMTP_SSL(host, port, me, timeout=TIME_LIMIT_S, context=trust)
            else:
                client = smtplib.SMTP(host, port, me, timeout=TIME_LIMIT_S)
            with closing(client), _cut_off(client):
                if spec.smtp_security == "starttls":
                    client.starttls(context=_trust(spec.ca_file))
                if spec.smtp_user:
                    client.login(spec.smtp_user, password)
                client.send_message(message, spec.sender, [letter.address])
                with suppress(OSError):  # it has been accepted
                    client.quit()
        except MissingSecret as error:
            raise Undelivered(str(error), unreachable=True) from None
        except UnicodeEncodeError:
            raise Undelivered("The mail password must be ASCII.", unreachable=True) from None
        except smtplib.SMTPRecipientsRefused as error:
            code, said = error.recipients[letter.address]
            raise Undelivered(_answered(code, said), final=code >= 500) from None
        except smtplib.SMTPResponseException as error:
            its_own = isinstance(error, smtplib.SMTPDataError)
            raise Undelivered(
                _answered(error.smtp_code, error.smtp_error),
                final=its_own and error.smtp_code >= 500,
                unreachable=not its_own,
            ) from None


def call_webhook(
    spec: NotificationsSpec, url: str, secret: str, message_id: str, now: datetime, body: bytes
) -> None:
    """Signed as Standard Webhooks says. Only the answer's status is read."""
    target, stamp = addresses.target_of(url), str(int(now.timestamp()))
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{stamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Fairgate",
        "Webhook-Id": message_id,
        "Webhook-Timestamp": stamp,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    place = target.host.strip("[]"), target.port
    with _blaming(target.origin):
        client = (
            http.client.HTTPSConnection(*place, timeout=TIME_LIMIT_S, context=_trust(spec.ca_file))
            if target.scheme == "https"
            else http.client.HTTPConnection(*place, timeout=TIME_LIMIT_S)
        )
        with closing(client), _cut_off(client):
            client.request("POST", target.path, body, headers)
            with client.getresponse() as response:
                status = response.status
    if not 200 <= status < 300:
        redirect = " Redirects are not followed." if 300 <= status < 400 else ""
        raise Undelivered(f"It answered {status}.{redirect}", final=status == 410)


def _compose(sender: str, letter: Letter) -> EmailMessage:
    message = EmailMessage()
    message["From"] = Address(_header_text(letter.site_name), addr_spec=sender)
    message["To"] = letter.address
    message["Subject"] = _header_text(letter.subject)
    message["Date"] = letter.at
    message["Message-ID"] = f"<{letter.message_id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(letter.text, cte="quoted-printable")
    return message


def _one_line(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text).strip()


def _header_text(text: str) -> str:
    """The library would decode what looks like an encoded word, line breaks and all."""
    return _one_line(text).replace("=?", "= ?")


def _answered(code: int, said: bytes | str) -> str:
    text = said if isinstance(said, str) else said.decode(errors="replace")
    return f"The mail server answered {code} {text}"


def _trust(ca_file: str | None) -> ssl.SSLContext:
    if ca_file is None:
        return _system_trust()
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        cause = f"Cannot read certificates from {ca_file}: {error.strerror}."
        raise Undelivered(cause, unreachable=True) from None
    return context


_system_trust = lru_cache(maxsize=1)(ssl.create_default_context)


@contextmanager
def _blaming(host: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        cause = f"The certificate of {host} is not trusted: {error.verify_message}"
        raise Undelivered(cause, unreachable=True) from None
    except TimeoutError:
        cause = f"{host} did not answer within {TIME_LIMIT_S:g} s."
        raise Undelivered(cause, unreachable=True) from None
    except OSError as error:
        cause = f"Cannot use {host}: {(error.strerror or first_line(error)).rstrip('.')}."
        raise Undelivered(cause, unreachable=True) from None
    except http.client.HTTPException:  # whose text would pass on what the host said
        raise Undelivered(f"{host} did not answer in HTTP.", unreachable=True) from None


@contextmanager
def _cut_off(client: smtplib.SMTP | http.client.HTTPConnection) -> Iterator[None]:
    """A socket's own time limit is for each read, which a trickle never reaches."""
    done, late = threading.Event(), threading.Event()

    def watch() -> None:
        wait_s = TIME_LIMIT_S
        while not done.wait(wait_s):  # again and again, since it may still be connecting
            late.set()
            wait_s = 0.1
            if wire := client.sock:
                with suppress(OSError):
                    socket.socket.shutdown(wire, socket.SHUT_RDWR)

    threading.Thread(target=watch, name="notify-limit", daemon=True).start()
    try:
        yield
    except (OSError, http.client.HTTPException):
        if late.is_set():
            raise TimeoutError from None
        raise
    finally:
        done.set()
