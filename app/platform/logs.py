"""How the server's processes log: lines for people, or one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

from app.platform.settings import Settings

# These narrate every task and connection at INFO, several times a second on a busy site.
_CHATTY = ("celery", "kombu", "alembic", "httpx")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = getattr(record, "fields", {})
        pairs = (f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return super().formatMessage(record) + "".join(pairs)


def configure_logging(settings: Settings) -> None:
    """A call adds its own keys with `extra={"fields": {...}}`."""
    handler = logging.StreamHandler()
    text = _TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else text)
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    if settings.log_level == "info":
        for name in _CHATTY:
            logging.getLogger(name).setLevel(logging.WARNING)
