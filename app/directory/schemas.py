from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, model_validator

from app.identity.schemas import AccountName, UserSpec
from app.platform.schemas import ONE_LINE, Input, Line, example, matching
from app.platform.secrets import SecretName

Provider = Literal["oidc", "ldap"]
PROVIDERS: tuple[Provider, ...] = ("oidc", "ldap")
JoinState = Literal["waiting", "approved", "declined", "withdrawn"]

Text = Annotated[str, Field(min_length=1, max_length=1000), ONE_LINE]
Attribute = Annotated[str, matching(r"[A-Za-z][A-Za-z0-9-]{0,63}", "give an attribute's name")]
Filter = Annotated[Text, matching(r"\(.+\)", "give a filter such as (objectClass=person)")]


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checked_https(url: str) -> str:
    parts = urlsplit(url)
    safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
    if not (safe and parts.hostname) or parts.username or parts.port == 0:
        raise ValueError("must be an https:// address, with no name or password in it")
    return url


def _ldap_url(url: str) -> str:
    parts = urlsplit(url)
    extra = parts.path.strip("/") or parts.query or parts.username or parts.port == 0
    if parts.scheme not in ("ldap", "ldaps") or not parts.hostname or extra:
        raise ValueError("must be ldaps://HOST or ldap://HOST, with at most a port after it")
    return url


class _ProviderSpec(Input):
    ca_file: Text | None = None
    """A PEM file on the server. Absent: the usual authorities."""
    required_groups: Annotated[list[Text], Field(max_length=100)] = []
    """Only a member of one of these may sign in. Empty: anyone whom the provider knows."""


class OidcSpec(_ProviderSpec):
    issuer: Annotated[Text, AfterValidator(checked_https)]
    client_id: Text
    client_secret: SecretName | None = None
    """The name of a secret. Absent: a public client."""
    label: Annotated[Line, Field(min_length=1)] = "single sign-on"
    """What follows "Sign in with" on the button."""
    scopes: Text = "openid profile email"
    name_claim: Text = "preferred_username"
    groups_claim: Text = "groups"
    """Dots reach inside an object, as in realm_access.roles."""
    unix_name_claim: Text | None = None
    """Set it only if users cannot edit that claim: it chooses whom their jobs run as."""
    session_hours: Annotated[int, Field(ge=1, le=336)] = 12
    """Until a browser must ask the provider again, which is when a leaver is noticed."""
    absent_days: Annotated[int, Field(ge=1, le=3650)] | None = None
    """Without a sign-in, after which a user is disabled until their next. Absent: never."""


class LdapSpec(_ProviderSpec):
    url: Annotated[Text, AfterValidator(_ldap_url)]
    base_dn: Text
    """Where people are."""
    start_tls: bool = True
    """For ldap://. It may be off only for a server on this machine."""
    bind_dn: Text | None = None
    """The account that searches. Absent: anonymous."""
    bind_password: SecretName | None = None
    """The name of a secret."""
    user_filter: Filter = "(objectClass=person)"
    name_attribute: Attribute = "uid"
    id_attribute: Attribute = "entryUUID"
    """One that is never reused. Active Directory's is objectGUID."""
    group_base_dn: Text | None = None
    """Where groups list their members. Absent: only each person's memberOf is read."""
    unix_name_attribute: Attribute | None = None
    """Set it only if users cannot edit that attribute: it chooses whom their jobs run as."""

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.url.lower().startswith("ldap:") and not (self.start_tls or is_loopback(self.url)):
            raise ValueError("passwords would travel in the clear. Use ldaps:// or StartTLS")
        if bool(self.bind_dn) != bool(self.bind_password):
            raise ValueError("give both bind_dn and bind_password, or neither")
        return self


class GroupRule(Input):
    group: Text
    """A group's name or, in LDAP, its whole DN."""
    account: AccountName | None = None
    pi: bool = False
    role: Literal["committee", "admin"] | None = None
    provider: Provider | None = None
    """Absent: a group of that name at either."""

    @model_validator(mode="after")
    def _gives_something(self) -> Self:
        if not self.account and (self.pi or not self.role):
            raise ValueError("needs an account" if self.pi else "needs an account or a role")
        return self


class SignInSpec(Input):
    model_config = example(
        oidc={"issuer": "https://id.example.edu", "client_id": "fairgate", "client_secret": "OIDC"},
        groups=[{"group": "imaging", "account": "imaging"}, {"group": "hpc", "role": "admin"}],
    )

    oidc: OidcSpec | None = None
    ldap: LdapSpec | None = None
    groups: Annotated[list[GroupRule], Field(max_length=2000)] = []

    def provider(self, name: str) -> OidcSpec | LdapSpec | None:
        return self.oidc if name == "oidc" else self.ldap

    def issuer(self, name: str) -> str:
        """What gives subjects their meaning. An LDAP server may move, and its ids go with it."""
        if name == "ldap" and self.ldap:
            return f"ldap:{self.ldap.id_attribute.lower()}"
        return self.oidc.issuer if name == "oidc" and self.oidc else name

    def trusts(self, name: str, issuer: str) -> bool:
        """Whether a link's groups count. A new `id_attribute` leaves the directory the same."""
        return bool(self.provider(name)) and (name == "ldap" or issuer == self.issuer(name))


@dataclass(frozen=True)
class Person:
    """What a provider says of someone."""

    provider: Provider
    subject: str
    name: str
    full_name: str
    email: str
    unix_name: str
    groups: list[str]


class Trouble(Exception):
    """A provider could not be asked, or its answer will not do. The message is for an admin."""


class Check(BaseModel):
    provider: Provider
    ok: bool
    message: str


class NewLink(Input):
    model_config = example(subject="248289761001")

    subject: Annotated[Text, Field(max_length=255)] | None = None
    """The provider's id for the person. Absent: whoever next signs in there under this name."""


class UserEntry(UserSpec):
    """In a site file. A subject that is empty keeps the user for their namesake there."""

    oidc_subject: Annotated[str, Field(max_length=255), ONE_LINE] | None = None
    ldap_subject: Annotated[str, Field(max_length=255), ONE_LINE] | None = None


class LinkView(BaseModel):
    provider: str
    issuer: str
    subject: str | None
    groups: list[str]
    seen_at: datetime | None
    gone: bool


class NewJoinRequest(Input):
    model_config = example(account="imaging", note="I am a new student in the lab.")

    account: AccountName
    note: Annotated[str, Field(max_length=1000)] = ""


class JoinAnswer(Input):
    model_config = example(answer="Welcome.")

    answer: Line = ""


class JoinRequestView(BaseModel):
    id: int
    account: str
    user: str
    full_name: str
    email: str | None
    note: str
    state: str
    asked_at: datetime
    decided_at: datetime | None
    decided_by: str | None
    answer: str


class RosterChange(BaseModel):
    line: int
    user: str
    action: Literal["add", "change"]
    changes: list[str]


class RejectedLine(BaseModel):
    line: int
    cause: str


class RosterImport(BaseModel):
    dry_run: bool
    imported: int = 0
    """Lines that added or changed a user."""
    unchanged: int = 0
    rejected: list[RejectedLine] = []
    changes: list[RosterChange] = []
    notes: list[str] = []
