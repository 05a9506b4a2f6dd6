from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from app.formats import bmc, hostlist
from app.platform.errors import suggest
from app.platform.schemas import Input, Line, Name, example, matching
from app.platform.secrets import SecretName

MAX_TIME_S = 10 * 366 * 86400
MAX_MEMORY_MB = 1 << 30
MAX_CPUS = 100_000
MAX_GPUS = 1024


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _joined(value: Any) -> Any:
    names = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return ",".join(value) if names else value


def _host_list(text: str) -> str:
    hostlist.count_names(text)
    return text


def _bmc(address: str) -> str:
    bmc.parse(address.replace("{name}", "node"))
    return address.strip()


def _zone(name: str) -> str:
    if name != "UTC" and name not in (known := available_timezones()):
        raise ValueError(f"there is no time zone {name}.{suggest(name, known)}")
    return name


Os = Annotated[Literal["linux", "windows"], BeforeValidator(_lower)]
Systems = Annotated[list[Os], BeforeValidator(listed), Field(min_length=1, max_length=2)]
Tag = Annotated[Name, BeforeValidator(_lower)]
Tags = Annotated[list[Tag], BeforeValidator(listed), Field(max_length=100)]
HostList = Annotated[
    str, BeforeValidator(_joined), Field(max_length=1 << 20), AfterValidator(_host_list)
]
ZoneName = Annotated[Line, AfterValidator(_zone)]
Seconds = Annotated[int, Field(ge=1, le=MAX_TIME_S)]
Megabytes = Annotated[int, Field(ge=1, le=MAX_MEMORY_MB)]
Cpus = Annotated[int, Field(ge=1, le=MAX_CPUS)]
Gpus = Annotated[int, Field(ge=0, le=MAX_GPUS)]


class SiteSpec(Input):
    model_config = example(timezone="Europe/London")

    name: Annotated[Line, Field(min_length=1)] = "Fairgate"
    timezone: ZoneName = "UTC"
    currency: Annotated[str, matching("[A-Z]{3}", "give a three-letter code such as USD")] = "USD"


Allowance = Literal["jobs", "policy", "nodes"]


class SlurmSpec(Input):
    allow: Annotated[
        list[Annotated[Allowance, BeforeValidator(_lower)]],
        BeforeValidator(listed),
        Field(max_length=10),
        AfterValidator(lambda some: [each for each in get_args(Allowance) if each in some]),
    ] = []
    """What Fairgate may do in Slurm, besides reading."""
    discover: bool = False
    """Follow all of Slurm's partitions, and not only those that the site names."""


class NodeDetails(Input):
    """What a site file and REST say of a node in the same words."""

    gpus: Gpus = 0
    gpu_type: Tag | None = None
    image: Line | None = None
    features: Tags = []
    model: Line = ""
    cpu_model: Line = ""
    network: Line = ""
    note: Line = ""
    bmc: Annotated[str, AfterValidator(_bmc)] | None = None
    """Where its power is cycled, such as `ipmi://{name}-bmc`. `{name}` stands for the node's."""
    bmc_user: Line | None = None
    bmc_secret: SecretName | None = None
    """The name of the secret that holds the BMC's password."""
    mock: bool = False
    """Simulated: its jobs are scheduled, but their scripts do not run."""
    local: bool = False
    """The server's own machine, which runs jobs as whoever started the server."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.mock and self.local:
            raise ValueError("a node cannot be both mock and local; remove one of them")
        return self


class NodeChange(NodeDetails):
    """Fields that are left out stay as they are."""

    cpus: Cpus = 1
    memory_mb: Megabytes = 1
    bootable: Systems = ["linux"]
    """What it can boot. It starts in the first."""
    reboot_time_s: Seconds | None = None


class NodeSpec(NodeChange):
    cpus: Cpus
    memory_mb: Megabytes


class NewNodes(NodeSpec):
    names: HostList
    partitions: Annotated[list[Name], Field(max_length=100)] = []
    """Partitions to add them to."""


class Reason(Input):
    reason: Annotated[Line, matching(r".*\S.*", "say why, for whoever looks at the node next")]


class OptionalReason(Input):
    reason: Line | None = None


class PartitionDetails(Input):
    description: Line = ""
    default: bool = False
    overcommit_for_gpus: bool = False
    dedicated: bool = False
    """Its nodes take no jobs from the other partitions that list them, unless those are too."""
    manager: Literal["fairgate", "slurm"] = "fairgate"


class PartitionChange(PartitionDetails):
    """Fields that are left out stay as they are."""

    nodes: HostList = ""
    max_time_s: Seconds | None = None
    default_time_s: Seconds | None = None
    default_memory_per_cpu_mb: Megabytes | None = None


class PartitionSpec(PartitionChange):
    name: Name
