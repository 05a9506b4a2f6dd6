"""The tables about files that admission reads. `app.files` does the rest with them."""

from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.platform.tables import big, document, reference, table_of


class Bundle(SQLModel, table=True):
    """Files that the server keeps for a while, as one blob of their bytes end to end."""

    __tablename__ = "bundles"

    id: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    kind: str
    """`upload`, `results`, or `copy`: of an input, from its owner's folders."""
    user_id: int = reference("users.id", index=True)
    name: str
    blob_key: str
    job_id: int | None = big(default=None, index=True)
    attempt_id: int | None = big(default=None, unique=True)
    """With `job_id`, for results."""
    size_bytes: int = big()
    file_count: int
    complete: bool
    error: str | None = None
    expires_at: datetime = Field(index=True)
    skipped: list[str] = document()
    entries: list[dict[str, Any]] = document()


class JobInput(SQLModel, table=True):
    """Keeps a bundle for as long as a submission's jobs may need it."""

    __tablename__ = "job_inputs"

    submission_id: int = reference("submissions.id", primary_key=True)
    position: int = Field(primary_key=True)
    bundle_id: int = big(primary_key=True, index=True)
    read_at: datetime | None = None
    """Of a copy. It serves the jobs that were in line by then, and not one retried since."""


bundles = table_of(Bundle)
job_inputs = table_of(JobInput)
