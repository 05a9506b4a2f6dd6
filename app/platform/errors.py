"""Refusals. Services raise them; each door shows them in its own way."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(Exception):
    """A request that was not carried out. The message names the cause and, where it can, a fix."""

    status = 400
    title = "Bad request"

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field


class Unauthenticated(Refusal):
    status = 401
    title = "Not signed in"


class Forbidden(Refusal):
    status = 403
    title = "Not allowed"


class NotFound(Refusal):
    status = 404
    title = "Not found"


class Conflict(Refusal):
    status = 409
    title = "Conflict"


class Gone(Refusal):
    status = 410
    title = "Removed"


class TooLarge(Refusal):
    status = 413
    title = "Too large"


class Invalid(Refusal):
    status = 422
    title = "Invalid request"


class Throttled(Refusal):
    status = 429
    title = "Too many attempts"

    def __init__(self, message: str, *, retry_after_s: int) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Unavailable(Refusal):
    status = 503
    title = "Not available"


class StartupError(Exception):
    """A reason not to start, in one line."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough for one line and without SQLAlchemy's copy of the query."""
    text = str(getattr(error, "orig", None) or error).strip()
    return " ".join(text.partition("\n")[0].split()).rstrip(".") or type(error).__name__


def suggest(typed: str, known: Iterable[str]) -> str:
    """A sentence to follow "there is no such thing": the nearest name, or the first few."""
    names = {name.lower(): name for name in sorted(known)}
    if near := get_close_matches(typed.lower(), names, n=1):
        return f" Did you mean {names[near[0]]}?"
    if not names:
        return ""
    shown = list(names.values())[:12]
    return f" Choose from {', '.join(shown)}{', …' if len(names) > len(shown) else '.'}"
