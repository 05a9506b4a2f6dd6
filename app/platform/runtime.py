"""What a server process holds for its whole life."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import event, exc

from app.platform.blobs import Blobs
from app.platform.database import Database
from app.platform.errors import StartupError, first_line
from app.platform.settings import Settings
from app.platform.wakeups import DirectWaker, PipeWaker, Waker


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    database: Database
    blobs: Blobs


def open_runtime(settings: Settings, *, alone: bool = False) -> Runtime:
    """Refuses to start without all that it needs. A command that runs `alone` needs no broker."""
    blobs = Blobs(settings.data_dir / "blobs")
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        blobs.root.mkdir(mode=0o700, exist_ok=True)
        blobs.check_writable()
    except OSError as error:
        raise StartupError(f"Cannot keep data in {settings.data_dir}: {error.strerror}.") from None
    database = Database(
        settings.effective_database_url, DirectWaker() if alone else _waker(settings)
    )
    if database.engine.name == "postgresql":
        event.listen(database.engine, "connect", _check_encoding, insert=True)
    try:
        database.engine.connect().close()
    except (exc.DBAPIError, exc.ArgumentError) as error:
        raise StartupError(
            f"Cannot open the database: {first_line(error)}. Check FAIRGATE_DATABASE_URL."
        ) from None
    return Runtime(settings, database, blobs)


def _check_encoding(connection: Any, _: object) -> None:
    """Before SQLAlchemy's first query, which fails obscurely on SQL_ASCII."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise StartupError(f"The database's encoding is {encoding}. Create it with UTF8.")


def _waker(settings: Settings) -> Waker:
    if settings.broker_url:
        from app.platform.broker import RedisWaker  # megabytes that an embedded API does without

        try:
            waker = RedisWaker(settings.broker_url)
            waker.check()
        except (TypeError, ValueError) as error:
            message = f"FAIRGATE_BROKER_URL has a wrong option: {first_line(error)}."
            raise StartupError(message) from None
        return waker
    if settings.wake_pipes:
        return PipeWaker(settings.wake_pipes)
    raise StartupError("FAIRGATE_BROKER_URL is required, such as redis://localhost:6379/0.")
