"""Settings of the server's processes, read from `FAIRGATE_*` environment variables."""

from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

from app.platform.wakeups import Pipes


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FAIRGATE_", env_ignore_empty=True)

    data_dir: Path
    """Holds job output and, without a `database_url`, the SQLite database."""
    database_url: str | None = None
    public_url: str | None = None
    """Where browsers reach the site. Absent: whatever address a request came to."""
    embedded: bool = False
    """Set by `fairgate up`, which runs the agents of the mock and local nodes itself."""
    wake_pipes: Pipes | None = None
    """Set by the embedded runner: the pipes that wake its worker and its API."""
    node_silence_s: float = 60
    """How long an agent may say nothing before its nodes take no new work."""
    node_grace_s: float = 300
    """How long an agent may say nothing before its jobs are given up."""

    @property
    def pulse_s(self) -> float:
        """How often the API shows that it is listening, and the worker sweeps."""
        return min(5.0, self.node_silence_s / 6)

    @property
    def effective_database_url(self) -> str:
        return self.database_url or f"sqlite:///{self.data_dir / 'fairgate.db'}"
