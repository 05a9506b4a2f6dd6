"""Settings of the server's processes, read from `FAIRGATE_*` environment variables."""

import ipaddress
import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from app.platform.errors import StartupError
from app.platform.schemas import describe
from app.platform.wakeups import Pipes

_PREFIX = "FAIRGATE_"


def _url(example: str, *schemes: str) -> AfterValidator:
    def check(text: str) -> str:
        # The value is never quoted, since it may hold a password.
        try:
            parts = urlsplit(text)
            _ = parts.port
        except ValueError:
            parts = None
        # Or an error would name a piece of the password, taken for the host or the database.
        if "@" in text and (parts is None or (parts.netloc and "@" not in parts.netloc)):
            raise ValueError("should have each / ? # [ and ] of its password percent-encoded")
        if parts is None or parts.scheme not in schemes or "://" not in text:
            raise ValueError(f"should be a URL such as {example}")
        return text

    return AfterValidator(check)


def _with_password(url: str | None, secret: SecretStr | None) -> str | None:
    """Encodes the password in full, since each library has its own idea of what is special."""
    if url is None or url.startswith("sqlite:"):
        return url
    parts = urlsplit(url)
    password = secret.get_secret_value() if secret else unquote(parts.password or "")
    if not password:
        return url
    host = parts.netloc.rpartition("@")[2]
    netloc = f"{parts.username or ''}:{quote(password, safe='')}@{host}"
    return parts._replace(netloc=netloc).geturl()


def _numbered(text: str) -> str:
    number = urlsplit(text).path.removeprefix("/")
    if number and not number.isdecimal():
        raise ValueError("should end in a database's number, as in redis://HOST:6379/0")
    return text


def _verified(text: str) -> str:
    """Unless the URL says otherwise, Celery accepts any certificate from Redis."""
    parts = urlsplit(text)
    if parts.scheme != "rediss" or "ssl_cert_reqs=" in parts.query:
        return text
    return parts._replace(query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&")).geturl()


def _networks(text: str) -> str:
    try:
        for each in text.split(",") if text != "*" else ():
            ipaddress.ip_network(each.strip())
    except ValueError:
        raise ValueError("should be addresses or networks, such as 127.0.0.1,10.0.0.0/24") from None
    return text


def _in_a_folder(path: Path) -> Path:
    if not os.access(path.parent, os.W_OK):
        raise ValueError("should be in a folder that this user can write to")
    return path


def _origin(text: str) -> str:
    parts = urlsplit(text)
    if not parts.hostname or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError("should be a scheme and a host with no path: https://fairgate.example.org")
    return text.rstrip("/")


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError("should be a host and a port, such as 127.0.0.1:8000 or [::]:8000")
    return text


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


DatabaseUrl = Annotated[
    str,
    _url(
        "postgresql://USER:PASSWORD@HOST/DATABASE",
        *("postgresql", "postgres", "postgresql+psycopg", "sqlite"),
    ),
]
BrokerUrl = Annotated[
    str,
    _url("redis://HOST:6379/0", "redis", "rediss"),
    AfterValidator(_numbered),
    AfterValidator(_verified),
]
PublicUrl = Annotated[
    str, _url("https://fairgate.example.org", "http", "https"), AfterValidator(_origin)
]


class Settings(BaseSettings):
    """docs/deployment.md describes each of these for an operator."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
    """Holds job output and, without a `database_url`, the SQLite database."""
    database_url: DatabaseUrl | None = None
    broker_url: BrokerUrl | None = None
    database_password: SecretStr | None = None
    """Any characters, as they are. It replaces a password in the URL."""
    broker_password: SecretStr | None = None
    listen: Annotated[str, AfterValidator(_address)] = "127.0.0.1:8000"
    public_url: PublicUrl | None = None
    """Where browsers reach the site. Absent: whatever address a request came to."""
    api_processes: Annotated[int, Field(ge=1, le=256)] = 2
    trusted_proxies: Annotated[str, AfterValidator(_networks)] = "127.0.0.1"
    """Addresses or networks, with commas, whose X-Forwarded-For and -Proto are believed."""
    log_format: Annotated[Literal["text", "json"], BeforeValidator(_lower)] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = (
        "warning"
    )
    pulse_file: Annotated[Path, AfterValidator(_in_a_folder)] | None = None
    """A worker or beat touches it every few seconds while it runs and reaches the broker."""
    node_silence_s: Annotated[float, Field(ge=1, le=86400)] = 60
    """How long an agent may say nothing before its nodes take no new work."""
    node_grace_s: Annotated[float, Field(ge=1, le=30 * 86400)] = 300
    """How long an agent may say nothing before its jobs are given up."""
    slurm_poll_s: Annotated[float, Field(ge=0.2, le=3600)] = 5
    """The least time between two cycles of the mirror."""
    slurm_history_days: Annotated[int, Field(ge=0, le=10_000)] = 90
    """How far back the mirror begins."""

    embedded: bool = False
    """Set by the embedded runner, which runs the agents of the mock and local nodes itself."""
    wake_pipes: Pipes | None = None
    """Set by the embedded runner."""

    @model_validator(mode="after")
    def _fill_in_passwords(self) -> Self:
        self.database_url = _with_password(self.database_url, self.database_password)
        self.broker_url = _with_password(self.broker_url, self.broker_password)
        return self

    @property
    def pulse_s(self) -> float:
        """How often the API shows that it is listening, and the worker sweeps."""
        return min(5.0, self.heartbeat_s)

    @property
    def heartbeat_s(self) -> float:
        """How often agents are asked to report."""
        return self.node_silence_s / 6

    @property
    def host_and_port(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def effective_database_url(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir / 'fairgate.db'}"


def load_settings(**given: Any) -> Settings:
    """The environment's settings, or one line on what is wrong with them."""
    known = [name.upper() for name in Settings.model_fields]
    for variable in os.environ:
        name = variable.removeprefix(_PREFIX)
        # Only a near miss: the client, the agent and container runtimes share this prefix.
        if name != variable and name not in known:
            for near in get_close_matches(name, known, n=1, cutoff=0.85):
                raise StartupError(f"{variable} is not a setting. Did you mean {_PREFIX}{near}?")
    try:
        settings = Settings(**given)
    except ValidationError as error:
        place, message = describe(error.errors())[0]
        raise StartupError(f"{_PREFIX}{str(place[0]).upper()} {message}.") from None
    except SettingsError as error:
        raise StartupError(f"A {_PREFIX} setting cannot be read: {error}.") from None
    if settings.node_grace_s < settings.node_silence_s:
        raise StartupError(f"{_PREFIX}NODE_GRACE_S should be at least {_PREFIX}NODE_SILENCE_S.")
    return settings
