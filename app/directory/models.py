from datetime import datetime

from sqlmodel import Field, SQLModel

from app.platform.tables import reference, serial, table_of


class JoinRequest(SQLModel, table=True):
    __tablename__ = "join_requests"

    id: int = serial()
    account_id: int = reference("accounts.id")
    user_id: int = reference("users.id", index=True)
    note: str = ""
    state: str = Field(default="waiting", index=True)
    """waiting, approved, declined or withdrawn."""
    asked_at: datetime
    decided_at: datetime | None = None
    decided_by: str | None = None
    """A user's name."""
    answer: str = ""


class Contact(SQLModel, table=True):
    """How the last exchange with a provider went."""

    __tablename__ = "sign_in_contacts"

    provider: str = Field(primary_key=True)
    at: datetime
    trouble: str | None


join_requests = table_of(JoinRequest)
contacts = table_of(Contact)
