from datetime import datetime
from typing import Any

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from app.platform.tables import big, document, reference, serial, table_of


class Account(SQLModel, table=True):
    __tablename__ = "accounts"

    id: int = serial()
    name: str = Field(unique=True)
    description: str = ""
    parent_id: int | None = reference("accounts.id", default=None)
    shares: int = big()
    suspended: bool = False
    expires_at: datetime | None = None
    closed: bool = False
    closed_from: int | None = big(default=None)
    """The account that one must run to reopen it. Absent: only an admin may."""
    created_at: datetime


class Parentage(SQLModel, table=True):
    """Where an account stood in the tree, from `since` until its next row."""

    __tablename__ = "account_parentage"

    id: int = serial()
    account_id: int = reference("accounts.id", index=True)
    parent_id: int | None = reference("accounts.id")
    since: datetime


class User(SQLModel, table=True):
    __tablename__ = "users"

    id: int = serial()
    name: str = Field(unique=True)
    full_name: str = ""
    email: str | None = None
    role: str = "researcher"
    role_by_hand: str | None = None
    """The role to go back to, while `role` is a higher one that a directory's group gives."""
    unix_name: str | None = None
    default_account_id: int | None = reference("accounts.id", default=None)
    password_hash: str | None = None
    disabled: bool = False
    created_at: datetime


class Identity(SQLModel, table=True):
    """Who a user is to an outside provider. A sign-in finds its user by this, and by no name."""

    __tablename__ = "identities"
    __table_args__ = (UniqueConstraint("issuer", "subject"),)

    user_id: int = reference("users.id", primary_key=True)
    provider: str = Field(primary_key=True)
    issuer: str
    subject: str | None
    """Absent: an admin has kept the user for whoever has the same name at the provider."""
    groups: list[str] = document(default_factory=list)
    """As last seen."""
    seen_at: datetime | None = None
    gone: bool = False
    """The user was disabled for leaving the directory, and is enabled again on coming back."""


class Membership(SQLModel, table=True):
    __tablename__ = "memberships"

    account_id: int = reference("accounts.id", primary_key=True)
    user_id: int = reference("users.id", primary_key=True, index=True)
    is_pi: bool = False
    mapped: bool = False
    """A directory's group gave the membership, and may take it back."""
    pi_mapped: bool = False


class MemberCap(SQLModel, table=True):
    """The most that one member's running jobs may hold, in an account and those below it."""

    __tablename__ = "member_caps"

    account_id: int = reference("accounts.id", primary_key=True)
    user_id: int = reference("users.id", primary_key=True)
    running_jobs: int | None
    cpus: float | None
    memory_mb: int | None = big()
    gpus: int | None


class Budget(SQLModel, table=True):
    __tablename__ = "budgets"

    account_id: int = reference("accounts.id", primary_key=True)
    billing_units: float
    period: str
    action: str
    set_from: int | None = reference("accounts.id")
    """The account that one must run to change it. Absent: only an admin may."""
    spent: float
    blocks: bool
    """The accounting task keeps this and `spent` up to date."""


class Token(SQLModel, table=True):
    """An API token, a browser session or a sign-in link. Only the secret's digest is kept."""

    __tablename__ = "tokens"

    id: int = serial()
    user_id: int = reference("users.id", index=True)
    kind: str
    name: str
    scope: str = "full"
    digest: str = Field(unique=True)
    created_at: datetime
    expires_at: datetime | None


class SignInTry(SQLModel, table=True):
    """A password that was wrong, or is still being checked."""

    __tablename__ = "sign_in_tries"

    id: int = serial()
    user_name: str = Field(index=True)
    address: str = Field(index=True)
    at: datetime


class AuditEntry(SQLModel, table=True):
    __tablename__ = "audit_entries"

    id: int = serial()
    at: datetime
    actor: str
    action: str
    subject: str
    detail: dict[str, Any] = document()


accounts = table_of(Account)
users = table_of(User)
identities = table_of(Identity)
memberships = table_of(Membership)
member_caps = table_of(MemberCap)
budgets = table_of(Budget)
tokens = table_of(Token)
sign_in_tries = table_of(SignInTry)
audit_entries = table_of(AuditEntry)
