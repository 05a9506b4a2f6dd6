from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    model_validator,
)

from app.formats import sizes
from app.formats.storage_paths import clean_path
from app.formats.storage_report import Kind
from app.identity.schemas import AccountName
from app.platform.schemas import Input, Line, Name
from app.platform.secrets import SecretName

FIRST_YEAR, LAST_YEAR = 2000, 2099


def _in_cents_or_finer(price: Decimal) -> Decimal:
    """So that 5, 5.0 and 5.00 are one price."""
    cents = abs(price).quantize(Decimal("0.01"))
    return cents if cents == price else price.normalize()


def _near(day: date) -> date:
    if not FIRST_YEAR <= day.year <= LAST_YEAR:
        raise ValueError(f"must be in a year from {FIRST_YEAR} to {LAST_YEAR}")
    return day


def _size(value: Any) -> Any:
    return sizes.parse_size(str(value)) if isinstance(value, str | int | float) else value


def _unit(name: str) -> str:
    if name.lower() not in sizes.UNITS:
        raise ValueError("must be a unit, such as B, KiB, GB, TB or TiB")
    return name


def _appliance(url: str) -> str:
    parts = urlsplit(url)
    local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
    if not (parts.hostname and parts.port != 0 and (parts.scheme == "https" or local)):
        raise ValueError("must be an https address, such as https://vms.example.org")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("must hold no user, password or query; the token is a named secret")
    return url.rstrip("/")


Money = Annotated[
    Decimal, Field(ge=0, max_digits=15, decimal_places=6), AfterValidator(_in_cents_or_finer)
]
Bytes = Annotated[int, Field(ge=0, le=sizes.MAX_BYTES)]
WrittenSize = Annotated[Bytes, BeforeValidator(_size), PlainSerializer(sizes.format_size)]
Day = Annotated[date, AfterValidator(_near)]
PathName = Annotated[str, AfterValidator(clean_path)]
Unit = Annotated[str, AfterValidator(_unit)]
Basis = Literal["allocated", "used"]
Reading = Literal["read", "carried", "none"]
"""The worst among a lab's paths: read on the day, carried forward from before, or never read."""
DateOrder = Literal["dmy", "mdy"]
QuotaType = Literal["fileset", "project", "group", "user"]


class Appliance(Input):
    vast_url: Annotated[Line, AfterValidator(_appliance)] | None = None
    """Where VAST's management API answers. With it, quotas are read every hour."""
    vast_secret: SecretName | None = None
    """The name of the secret that holds its API token, or USER:PASSWORD."""
    vast_ca_file: Line | None = None
    """A file, where the workers run, of the authority that signed its certificate."""


class _TierBase(Input):
    name: Name
    price_per_tb_month: Money = Decimal("0.00")
    charge: Basis = "allocated"


class StorageTierSpec(Appliance, _TierBase):
    """As the site file has it, with the price in force today."""

    capacity: WrittenSize | None = None
    free_allowance: WrittenSize = 0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.vast_url and not self.vast_secret:
            raise ValueError("vast_url needs vast_secret, the name of the token's secret")
        return self


class TierChange(Appliance):
    capacity_bytes: Bytes | None = None


class NewTier(TierChange, _TierBase):
    free_bytes: Bytes = 0


class NewPrice(Input):
    """What is left out stays as it is on that day."""

    starts_on: Day | None = None
    """Absent: today."""
    price_per_tb_month: Money | None = None
    charge: Basis | None = None
    free_bytes: Bytes | None = None


class PriceView(BaseModel):
    starts_on: date | None
    """Null for the first, which covers all earlier days."""
    price_per_tb_month: Decimal
    charge: Basis
    free_bytes: int


class TierView(BaseModel):
    name: str
    capacity_bytes: int | None
    allocated_bytes: int
    used_bytes: int
    """With the paths of no lab."""
    oversold_bytes: int
    price_per_tb_month: Decimal
    charge: Basis
    free_bytes: int
    prices: list[PriceView]
    vast_url: str | None = None
    """This and the rest are null except to admins and the committee."""
    vast_secret: str | None = None
    vast_ca_file: str | None = None
    polled_at: datetime | None = None
    poll_error: str | None = None
    poll_failed_at: datetime | None = None


class PathOnTier(Input):
    tier: Name
    path: PathName


class NewAllocation(PathOnTier):
    account: AccountName
    size_bytes: Bytes
    """0 makes the path the lab's, with no quota."""
    starts_on: Day | None = None
    """Absent: today."""


class AllocationEnd(PathOnTier):
    ends_on: Day | None = None
    """The first day that is not charged. Absent: today."""


class AllocationView(BaseModel):
    id: int
    account: str
    tier: str
    path: str
    size_bytes: int | None
    """Null: the allocation ends on `starts_on`."""
    starts_on: date
    recorded_by: str
    recorded_at: datetime
    warnings: list[str] = []


class Link(Input):
    tier: Name
    name: PathName
    """As a report has it, such as `group:cfd`."""
    path: PathName | None
    """The allocated path that its readings count for. Null undoes the link."""


class NewRequest(Input):
    account: AccountName
    tier: Name
    path: PathName | None = None
    """Absent: the lab's only path on the tier, or one that the admin chooses."""
    size_bytes: Annotated[Bytes, Field(gt=0)]
    """The whole size wanted, and not the increase."""
    reason: Line = ""


class Answer(Input):
    answer: Line = ""


class Approval(Answer):
    path: PathName | None = None
    size_bytes: Bytes | None = None
    """Absent: as asked."""
    starts_on: Day | None = None


RequestState = Literal["waiting", "approved", "refused", "withdrawn"]


class RequestView(BaseModel):
    id: int
    account: str
    tier: str
    path: str | None
    size_bytes: int
    granted_bytes: int | None
    reason: str
    state: RequestState
    asked_by: str
    asked_at: datetime
    decided_by: str | None
    decided_at: datetime | None
    answer: str
    warnings: list[str] = []


class ImportOptions(Input):
    tier: str | None = None
    day: Day | None = None
    unit: Unit | None = None
    dates: DateOrder | None = None
    under: PathName | None = None
    quota_type: QuotaType | None = None
    dry_run: bool = False


class ReadingView(BaseModel):
    tier: str
    path: str
    day: date
    used_bytes: int
    source: str


class Rejected(BaseModel):
    line: int
    cause: str


class Imported(BaseModel):
    kind: Kind
    dry_run: bool
    imported: int
    replaced: int
    """Of those imported: they correct a reading of the same path and day."""
    unchanged: int
    skipped: int
    """Sound rows that count bytes which another row counts. `notes` says why."""
    rejected: list[Rejected]
    first_day: date | None
    last_day: date | None
    linked: list[Link]
    unowned: list[str]
    """Up to 1,000 of the paths that belong to no lab. Their readings are kept."""
    sample: list[ReadingView]
    notes: list[str]


class LabStorage(BaseModel):
    """One lab on one tier, today."""

    account: str
    tier: str
    allocated_bytes: int
    used_bytes: int | None
    reading: Reading
    cost_so_far: Decimal | None
    """This month, today included. Null to one who may not see the lab's invoices."""


class PathStorage(BaseModel):
    """One allocated path today, less the allocations inside it."""

    account: str
    tier: str
    path: str
    reported_as: str | None
    size_bytes: int
    """As it was given, with the allocations inside it."""
    allocated_bytes: int
    used_bytes: int | None
    read_on: date | None
    growth_bytes_per_day: int | None
    full_on: date | None
    """At that growth. Null if it has no quota, or would take over ten years."""


class ChargeView(BaseModel):
    """Like days of one lab on one tier."""

    account: str
    tier: str
    first_day: date
    days: int
    basis: Basis
    allocated_bytes: int
    used_bytes: int | None
    reading: Reading
    charged_bytes: int
    price_per_tb_month: Decimal
    amount: Decimal
    """To six places. An invoice rounds the exact sum."""


class UnownedPath(BaseModel):
    tier: str
    path: str
    used_bytes: int
    """Less the known paths inside it."""
    read_on: date


class Portion(BaseModel):
    """What a lab, with the accounts below it, has of a tier and would have under each rule."""

    account: str
    allocated_bytes: int
    used_bytes: int
    equal_bytes: int
    by_shares_bytes: int
    by_purchase_bytes: int
