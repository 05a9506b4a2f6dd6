"""What a server process holds for its whole life."""

from dataclasses import dataclass

from app.platform.blobs import Blobs
from app.platform.database import Database
from app.platform.settings import Settings
from app.platform.wakeups import DirectWaker, PipeWaker


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    database: Database
    blobs: Blobs


def open_runtime(settings: Settings) -> Runtime:
    waker = PipeWaker(settings.wake_pipes) if settings.wake_pipes else DirectWaker()
    database = Database(settings.effective_database_url, waker)
    return Runtime(settings, database, Blobs(settings.data_dir / "blobs"))
