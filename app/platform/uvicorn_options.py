"""How uvicorn runs the API, in either deployment."""

from typing import Any

from app.platform.settings import Settings


def uvicorn_options(settings: Settings) -> dict[str, Any]:
    return {
        "app": "app.server:application",
        "factory": True,
        "forwarded_allow_ips": settings.trusted_proxies,
        "log_config": None,
        "access_log": False,  # it would print sign-in links; the guard logs routes instead
        "server_header": False,
        "http": "app.platform.http_protocol:HttpProtocol",
        "ws": "none",
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": 5,
    }
