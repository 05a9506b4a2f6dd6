"""`fairgate serve`. It only watches the API's processes, so it does not load the application."""

import logging
import socket

import uvicorn

from app.platform import migrate as schema
from app.platform.errors import StartupError
from app.platform.logs import configure_logging
from app.platform.runtime import open_runtime
from app.platform.settings import load_settings
from app.platform.uvicorn_options import uvicorn_options

log = logging.getLogger(__name__)

# uvicorn kills a process that misses its ping, and allows 5 s: too few to start on a busy machine.
_PING_WAIT_S = 60


def serve() -> None:
    settings = load_settings()
    runtime = open_runtime(settings)
    schema.check_current(runtime.database)
    runtime.database.close()
    host, port = settings.host_and_port
    listen(host, port, "Set another FAIRGATE_LISTEN.").close()
    configure_logging(settings)
    if settings.log_format == "json":
        log.info("Fairgate is listening on %s", settings.listen)
    else:
        print(f"Fairgate is listening on {settings.listen}", flush=True)
    uvicorn.run(
        **uvicorn_options(settings),
        host=host,
        port=port,
        workers=settings.api_processes,
        timeout_worker_healthcheck=_PING_WAIT_S,
    )


def listen(host: str, port: int, fix: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise StartupError(f"Cannot listen on {host}:{port}: {cause}. {fix}") from None
