from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from app.identity.caller import Role, Scope
from app.platform.schemas import Input, Line, Moment, Name, example, matching

AccountName = Annotated[
    str,
    matching(
        r"(?!\.+$)[^\s/,]([^/,]{0,62}[^\s/,])?",
        "use up to 64 characters, with no slash, no comma and no space at either end",
    ),
]
UnixName = Annotated[str, matching(r"[A-Za-z0-9_][A-Za-z0-9_.@\\$-]{0,63}", "give a login name")]
Email = Annotated[str, matching(r"[^\s@]{1,64}@[^\s@]{1,190}", "give an address with one @")]
Password = Annotated[str, Field(max_length=1024)]
Shares = Annotated[int, Field(ge=0, le=2**31 - 1)]
Members = Annotated[list[Name], Field(max_length=10_000)]


class UserChange(Input):
    """Fields that are left out stay as they are."""

    model_config = example(full_name="Imaging student", default_account="imaging")

    full_name: Line = ""
    email: Email | None = None
    role: Role = "researcher"
    unix_name: UnixName | None = None
    """The Unix account that runs this user's jobs on enrolled nodes."""
    default_account: AccountName | None = None
    """Charged when a job names none. Absent: the first by name of the user's accounts."""
    disabled: bool = False


class UserSpec(UserChange):
    name: Name


class NewUser(UserSpec):
    model_config = example(name="student", accounts=["imaging"])

    accounts: Annotated[list[AccountName], Field(max_length=1000)] = []
    """Accounts to join, besides the default one."""
    password: Password | None = None


class UserView(BaseModel):
    name: str
    full_name: str
    email: str | None
    role: str
    unix_name: str | None
    default_account: str | None
    accounts: list[str]
    pi_of: list[str]
    disabled: bool
    has_password: bool
    signs_in_with: list[str] = []
    """`oidc`, `ldap`, both or neither."""


class AccountChange(Input):
    """Fields that are left out stay as they are."""

    model_config = example(shares=40)

    description: Line = ""
    parent: AccountName | None = None
    shares: Shares = 1
    members: Members = []
    pis: Members = []
    """A PI is a member too."""
    suspended: bool = False
    """Its jobs, and those of the accounts below it, are refused and do not start."""
    expires_at: Moment | None = None
    """From then on it is as if suspended."""
    closed: bool = False
    """It runs no more jobs and its shares no longer count. Its history is kept."""


class AccountSpec(AccountChange):
    model_config = example(name="imaging", shares=40, pis=["pi"])

    name: AccountName


class AccountView(BaseModel):
    name: str
    description: str
    parent: str | None
    shares: int
    members: list[str]
    pis: list[str]
    suspended: bool
    expires_at: datetime | None
    closed: bool


class Caps(Input):
    """The most that a member's running jobs may hold, in the account and those below it."""

    running_jobs: Annotated[int, Field(ge=0, le=10**8)] | None = None
    cpus: Annotated[float, Field(ge=0, le=10**9)] | None = None
    memory_mb: Annotated[int, Field(ge=0, le=10**12)] | None = None
    gpus: Annotated[int, Field(ge=0, le=10**8)] | None = None


class MemberChange(Caps):
    """Fields that are left out stay as they are, and null lifts a cap."""

    model_config = example(gpus=2)

    pi: bool = False


class MemberView(BaseModel):
    user: str
    pi: bool
    running_jobs: int | None
    cpus: float | None
    memory_mb: int | None
    gpus: int | None


class PasswordChange(Input):
    model_config = example(password="the new password", current_password="the old password")

    password: Password
    current_password: Password | None = None
    """Needed to change your own, if you have one."""


class NewToken(Input):
    model_config = example(name="CI", scope="jobs", expires_in_s=2592000)

    name: Annotated[Line, Field(min_length=1)] = "API token"
    expires_in_s: Annotated[int, Field(ge=1, le=10 * 366 * 86400)] | None = None
    """Absent: when the token that asks expires, or never."""
    scope: Scope = "full"
    """`read` changes nothing, and `jobs` changes only jobs."""


class PasswordSignIn(Input):
    model_config = example(name="student", password="their password")

    name: Line
    password: Password
    token_name: Line = "fairgate login"


class TokenView(BaseModel):
    id: int
    name: str
    scope: str
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(TokenView):
    token: str
    """Shown this once."""


class SignInLink(BaseModel):
    url: str
    expires_at: datetime | None


class AuditView(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: dict[str, Any]
