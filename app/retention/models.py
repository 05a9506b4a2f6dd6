from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.platform.tables import big, document, serial, table_of

LOCK = "retention"


class RetentionSettings(SQLModel, table=True):
    """One row, once an admin has saved any."""

    __tablename__ = "retention_settings"

    id: int = serial()
    spec: dict[str, Any] = document()


class RetentionMark(SQLModel, table=True):
    """How far the removal of one kind has got, through the jobs in the order of their ends."""

    __tablename__ = "retention_marks"

    kind: str = Field(primary_key=True)
    ended_at: datetime
    job_id: int = big()


retention_settings = table_of(RetentionSettings)
retention_marks = table_of(RetentionMark)
