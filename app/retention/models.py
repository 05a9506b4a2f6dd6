from datetime import datetime

from sqlmodel import Field, SQLModel

from app.platform.tables import big, table_of

LOCK = "retention"


class RetentionMark(SQLModel, table=True):
    """How far the removal of one kind has got, through the jobs in the order of their ends."""

    __tablename__ = "retention_marks"

    kind: str = Field(primary_key=True)
    ended_at: datetime
    job_id: int = big()


retention_marks = table_of(RetentionMark)
