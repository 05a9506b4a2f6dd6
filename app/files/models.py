from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.jobs.file_models import bundles as bundles
from app.jobs.file_models import job_inputs as job_inputs
from app.platform.tables import big, document, reference, table_of


class FileOrderRow(SQLModel, table=True):
    """What an agent is to do in a user's folders. It goes when whoever asked has finished."""

    __tablename__ = "file_orders"

    key: str = Field(primary_key=True)
    agent_id: int = reference("agents.id")
    user_id: int = reference("users.id")
    bundle_id: int | None = big(default=None)
    """Where the bytes go. Absent: to a request that is waiting for them."""
    expires_at: datetime
    body: dict[str, Any] = document()
    answered: bool = False
    answer: dict[str, Any] | None = document(default=None)


file_orders = table_of(FileOrderRow)
