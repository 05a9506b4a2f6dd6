from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, field_validator

from app.notifications import addresses
from app.notifications.kinds import KINDS, WAYS, Kind, Way
from app.platform.schemas import MAX_LIMIT, Input, Line, example, matching
from app.platform.secrets import SecretName
from app.platform.tables import MAX_ID

DeliveryState = Literal["waiting", "sent", "failed"]


def _url(text: str) -> str:
    addresses.target_of(text)
    return text


_Short = Annotated[str, Field(max_length=254)]
_Domain = Annotated[_Short, matching(addresses.DOMAIN, "give a domain, such as example.org")]
_Host = Annotated[
    _Short, matching(f"{addresses.DOMAIN}|[0-9a-f:]*:[0-9a-f]*:[0-9a-f]+", "give a host alone")
]
_Sender = Annotated[_Short, matching(addresses.MAILBOX, "give an address such as hpc@example.org")]


class NotificationsSpec(Input):
    model_config = example(
        smtp_host="smtp.example.org",
        smtp_user="hpc",
        smtp_secret="SMTP",
        sender="hpc@example.org",
        webhook_hosts=["hooks.example.org"],
    )

    smtp_host: _Host | None = None
    """Absent: the site sends no mail."""
    smtp_security: Literal["starttls", "tls", "none"] = "starttls"
    smtp_port: int | None = Field(None, ge=1, le=65535)
    """Absent: 587 for `starttls`, 465 for `tls` and 25 for `none`."""
    smtp_user: Annotated[Line, matching("[ -~]+", "use ASCII")] | None = None
    smtp_secret: SecretName | None = Field(None, validate_default=True)
    """Names the password: `SMTP` for the workers' `FAIRGATE_SECRET_SMTP`."""
    sender: _Sender | None = Field(None, validate_default=True)
    mail_domains: list[_Domain] = Field([], max_length=100)
    """If there are any, mail goes only to addresses in or under them."""
    webhook_hosts: list[Annotated[_Short, AfterValidator(addresses.origin_of)]] = Field(
        [], max_length=100
    )
    """All that webhooks may reach. Each is HTTPS on port 443 unless it says otherwise."""
    ca_file: Annotated[Line, matching("/.*", "give a full path")] | None = None
    """Certificates to trust beside the system's, where the workers run."""
    keep_days: int = Field(90, ge=2, le=3650)

    @field_validator("smtp_user")
    @classmethod
    def _only_over_tls(cls, user: str | None, info: ValidationInfo) -> str | None:
        if user and info.data.get("smtp_security") == "none":
            raise ValueError("a password is never sent in the clear. Choose STARTTLS or TLS")
        return user

    @field_validator("smtp_secret")
    @classmethod
    def _with_its_user(cls, secret: str | None, info: ValidationInfo) -> str | None:
        if "smtp_user" in info.data and bool(secret) != bool(info.data["smtp_user"]):
            raise ValueError("give both a user and the name of its password's secret, or neither")
        return secret

    @field_validator("sender")
    @classmethod
    def _needed_for_mail(cls, sender: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("smtp_host") and not sender:
            raise ValueError("is required with a mail server")
        return sender


class NotificationView(BaseModel):
    id: int
    at: datetime
    kind: str
    title: str
    text: str
    page: str
    """The path of the page that it is about."""
    data: dict[str, Any]
    unread: bool


class Reading(Input):
    """Give `ids` or `up_to`, or neither for all."""

    model_config = example(ids=[12, 15])

    ids: list[Annotated[int, Field(ge=1, le=MAX_ID)]] | None = Field(None, max_length=MAX_LIMIT)
    up_to: int | None = Field(None, ge=1, le=MAX_ID)
    """This one and all that are older."""


class Unread(BaseModel):
    unread: int
    """Counted up to 1,000."""


class NewChoices(Input):
    model_config = example(ways={"job_failed": ["page", "email"], "job_ended": []})

    ways: dict[Kind, Annotated[list[Way], Field(max_length=len(WAYS))]] = Field(max_length=100)
    """A kind that is left out stays as it is."""


class Choices(BaseModel):
    ways: dict[Kind, list[Way]]
    email: str | None
    mail_problem: str | None
    """Why no mail can reach the caller."""
    webhook_hosts: list[str]


class NewWebhook(Input):
    model_config = example(url="https://hooks.example.org/fairgate", kinds=["job_failed"])

    url: Annotated[str, Field(max_length=2000), AfterValidator(_url)]
    site_wide: bool = False
    """For admins: it hears of everyone's jobs and of every lab."""
    kinds: list[Kind] = Field([], max_length=len(KINDS))
    """If there are any, it takes no others."""


class WebhookView(BaseModel):
    id: int
    url: str
    site_wide: bool
    kinds: list[str]
    allowed: bool
    """Whether its host is still on the admin's list."""
    stopped: bool
    """It is site-wide, and whoever added it is disabled or no longer an admin."""
    created_by: str
    created_at: datetime


class IssuedWebhook(WebhookView):
    secret: str
    """It is not shown again."""


class TrialMessage(Input):
    model_config = example(webhook=3)

    webhook: int | None = Field(None, ge=1, le=MAX_ID)
    """Absent: an e-mail to the caller."""


class DeliveryView(BaseModel):
    id: int
    user: str | None
    """Null for a site-wide webhook."""
    kind: str
    title: str
    at: datetime
    way: Literal["email", "webhook"]
    to: str
    """An address, or a webhook's host. The rest of a URL may be a secret."""
    webhook: int | None
    state: DeliveryState
    tries: int
    tried_at: datetime | None
    next_try_at: datetime | None
    error: str | None
