from datetime import datetime
from typing import Any

from sqlmodel import SQLModel

from app.platform.tables import document, serial, table_of


class PolicyVersion(SQLModel, table=True):
    """In force from `since` until the next version. Never changed."""

    __tablename__ = "policy_versions"

    id: int = serial()
    since: datetime
    body: dict[str, Any] = document()


policy_versions = table_of(PolicyVersion)
