"""`fairgate serve`. It only watches the API's processes, so it does not load the application."""

import logging
import socket
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import uvicorn
from uvicorn.supervisors import Multiprocess

from app.platform import migrate as schema
from app.platform.errors import StartupError
from app.platform.logs import configure_logging
from app.platform.runtime import open_runtime
from app.platform.settings import Settings, load_settings
from app.platform.uvicorn_options import uvicorn_options

log = logging.getLogger(__name__)

# uvicorn kills a process that misses its ping, and allows 5 s: too few to start on a busy machine.
_PING_WAIT_S = 60
_FIX = "Set another FAIRGATE_LISTEN."


def serve() -> None:
    settings = load_settings()
    runtime = open_runtime(settings)
    schema.check_current(runtime.database)
    runtime.database.close()
    host, port = settings.host_and_port
    listen(host, port, _FIX).close()
    with _claim(host, port):
        _run(settings, host, port)


def _claim(host: str, port: int) -> socket.socket:
    """Or a second `serve`, started before this one's processes listen, would share their port.

    The name is in Linux's abstract namespace, so it goes when this process does.
    """
    claim = socket.socket(socket.AF_UNIX)
    if sys.platform == "linux":
        try:
            claim.bind(f"\0fairgate:{port}:{host}"[:100])
        except OSError as error:
            raise _cannot_listen(host, port, error, _FIX) from None
    return claim


def _run(settings: Settings, host: str, port: int) -> None:
    configure_logging(settings)
    if settings.log_format == "json":
        log.info("Fairgate is listening on %s", settings.listen)
    else:
        print(f"Fairgate is listening on {settings.listen}", flush=True)
    options: dict[str, Any] = uvicorn_options(settings) | {"host": host, "port": port}
    if settings.api_processes == 1:
        uvicorn.run(**options)
    else:
        config = uvicorn.Config(
            **options, workers=settings.api_processes, timeout_worker_healthcheck=_PING_WAIT_S
        )
        Multiprocess(config, [cast(socket.socket, _OwnSocket(host, port))]).run()


class _OwnSocket(NamedTuple):
    """Turns into a new socket in each process that is handed it, and the kernel deals connections
    out among those. Of processes that share one socket, the first to wake takes a whole burst."""

    host: str
    port: int

    def __reduce__(self) -> tuple[Callable[[str, int], socket.socket], tuple[str, int]]:
        return _bind_beside_others, (self.host, self.port)


def _bind_beside_others(host: str, port: int) -> socket.socket:
    """It gets no connection until its process is ready, and listens."""
    own = socket.socket(_family(host))
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        own.setsockopt(socket.SOL_SOCKET, option, 1)
    own.bind((host, port))
    return own


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int, fix: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=_family(host), backlog=2048)
    except OSError as error:
        raise _cannot_listen(host, port, error, fix) from None


def _cannot_listen(host: str, port: int, error: OSError, fix: str) -> StartupError:
    cause = str(error.strerror).partition(" (")[0]
    return StartupError(f"Cannot listen on {host}:{port}: {cause}. {fix}")
