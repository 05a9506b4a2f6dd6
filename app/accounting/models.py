from datetime import datetime

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from app.platform.tables import big, reference, serial, table_of


class LedgerEntry(SQLModel, table=True):
    """What one attempt held over one interval, within one day and one policy. Never changed."""

    __tablename__ = "ledger"
    __table_args__ = (UniqueConstraint("attempt_id", "started_at", "sign", "counts_for_fairshare"),)

    id: int = serial()
    attempt_id: int = reference("attempts.id")
    account_id: int = reference("accounts.id")
    user_id: int = reference("users.id")
    partition: str
    started_at: datetime
    ended_at: datetime = Field(index=True)
    seconds: float
    sign: int
    """-1 takes back time that was charged before the attempt was found to be over or lost."""
    millicpus: int = big()
    memory_mb: int = big()
    gpus: int
    gpu_type: str | None
    policy_version: int = reference("policy_versions.id")
    units_per_s: float
    origin: str
    counts_for_fairshare: bool
    counts_for_billing: bool
    recorded_at: datetime


ledger = table_of(LedgerEntry)
