from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.platform.tables import document, reference, serial, table_of


class JobTemplate(SQLModel, table=True):
    """A lab's, a user's or, with neither, the site's. Those that are shipped have no row."""

    __tablename__ = "job_templates"

    id: int = serial()
    account_id: int | None = reference("accounts.id", index=True)
    user_id: int | None = reference("users.id", index=True)
    name: str = Field(index=True)
    title: str
    description: str
    software: str | None
    saved_by: str
    saved_at: datetime
    flags: list[str] = document()
    fields: list[dict[str, Any]] = document()
    script: str
    script_name: str | None


job_templates = table_of(JobTemplate)
