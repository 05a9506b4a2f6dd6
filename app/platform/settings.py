"""Settings of the server's processes, read from `FAIRGATE_*` environment variables."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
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
        if parts is None or parts.scheme not in schemes or "://" not in text:
            raise ValueError(f"should be a URL such as {example}")
        return text

    return AfterValidator(check)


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
BrokerUrl = Annotated[str, _url("redis://HOST:6379/0", "redis", "rediss")]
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
    listen: Annotated[str, AfterValidator(_address)] = "127.0.0.1:8000"
    public_url: PublicUrl | None = None
    """Where browsers reach the site. Absent: whatever address a request came to."""
    api_processes: Annotated[int, Field(ge=1, le=256)] = 2
    trusted_proxies: str = "127.0.0.1"
    """Addresses or networks, with commas, whose X-Forwarded-For and -Proto are believed."""
    log_format: Annotated[Literal["text", "json"], BeforeValidator(_lower)] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = (
        "warning"
    )
    node_silence_s: Annotated[float, Field(ge=1, le=86400)] = 60
    """How long an agent may say nothing before its nodes take no new work."""
    node_grace_s: Annotated[float, Field(ge=1, le=30 * 86400)] = 300
    """How long an agent may say nothing before its jobs are given up."""

    embedded: bool = False
    """Set by the embedded runner, which runs the agents of the mock and local nodes itself."""
    wake_pipes: Pipes | None = None
    """Set by the embedded runner."""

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
