from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from app.formats.script import MAX_SCRIPT_BYTES
from app.inventory.schemas import MAX_CPUS, MAX_MEMORY_MB, MAX_TIME_S, HostList, Os, Tag
from app.jobs.states import State
from app.platform.schemas import ONE_LINE, Input, Line, matching

MAX_ENVIRONMENT_BYTES = 512 << 10
MAX_VALUE_BYTES = 100_000  # Linux refuses to start a program with a longer argument or variable
MAX_INPUTS_CHARS = 20_000


def _fits_exec(text: str) -> str:
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise ValueError(f"is longer than {MAX_VALUE_BYTES:,} bytes")
    return text


def _bounded(values: dict[str, str] | list[str]) -> dict[str, str] | list[str]:
    texts = [*values, *values.values()] if isinstance(values, dict) else values
    if sum(len(text.encode()) for text in texts) > MAX_ENVIRONMENT_BYTES:
        raise ValueError(f"comes to more than {MAX_ENVIRONMENT_BYTES >> 10} KiB")
    return values


def _fit_a_variable(paths: list[str]) -> list[str]:
    if sum(map(len, paths)) > MAX_INPUTS_CHARS:
        raise ValueError(f"is longer than {MAX_INPUTS_CHARS:,} characters; name a folder instead")
    return paths


Value = Annotated[str, AfterValidator(_fits_exec)]
Variable = Annotated[str, matching(r"[^=]{1,256}", "a variable's name has no = in it")]
Environment = Annotated[dict[Variable, Value], Field(max_length=5000), AfterValidator(_bounded)]
Arguments = Annotated[list[Value], Field(max_length=5000), AfterValidator(_bounded)]
Text = Annotated[str, Field(min_length=1, max_length=4096), ONE_LINE]
Inputs = Annotated[list[Text], Field(max_length=200), AfterValidator(_fit_a_variable)]
LongText = Annotated[str, Field(min_length=1, max_length=MAX_VALUE_BYTES), ONE_LINE]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000)]
Megabytes = Annotated[int, Field(ge=0, le=MAX_MEMORY_MB)]
Seconds = Annotated[int, Field(ge=0, le=MAX_TIME_S)]


class JobNeeds(Input):
    """The options that can still be changed while a job waits."""

    name: Annotated[Line, Field(min_length=1)] | None = None
    account: Line | None = None
    partition: Text | None = None
    """One name, or several with commas: the job runs in the first that has room."""
    qos: Line | None = None
    os: Os | None = None
    image: Line | None = None
    constraint: Text | None = None
    nodes: Count | None = None
    """Exactly this many or, with `max_nodes`, the fewest."""
    max_nodes: Count | None = None
    tasks: Count | None = None
    tasks_per_node: Count | None = None
    cpus_per_task: Annotated[float, Field(ge=0.001, le=MAX_CPUS)] | None = None
    cpus_per_gpu: Count | None = None
    memory_mb: Megabytes | None = None
    """On each node. 0 asks for all of it."""
    memory_per_cpu_mb: Megabytes | None = None
    memory_per_gpu_mb: Megabytes | None = None
    gpus: CountOrZero | None = None
    """On each node."""
    gpus_per_job: CountOrZero | None = None
    gpus_per_task: CountOrZero | None = None
    gpu_type: Tag | None = None
    time_limit_s: Seconds | None = None
    """0 asks for as long as the partition allows."""
    dependency: LongText | None = None
    begin: Text | None = None
    deadline: Text | None = None
    exclusive: bool | None = None
    requeue: bool | None = None
    nice: Annotated[int, Field(ge=-(2**31) + 1, le=2**31 - 1)] | None = None
    node_list: HostList | None = None
    exclude_nodes: HostList | None = None
    licenses: Text | None = None
    reservation: Line | None = None
    comment: Text | None = None


class JobChange(JobNeeds):
    """Fields that are left out stay as they are, and null puts one back to its default."""

    array_throttle: CountOrZero | None = None


class JobOptions(JobNeeds):
    """One field for each directive. In a request, a field overrides the script's directive."""

    interpreter: Literal["cmd", "powershell"] | None = None
    """What runs a Windows script, where its file name and its text do not tell."""
    tmp_mb: Megabytes | None = None
    time_min_s: Seconds | None = None
    array: LongText | None = None
    hold: bool | None = None
    workdir: Text | None = None
    output: Text | None = None
    error: Text | None = None
    open_mode: Literal["append", "truncate"] | None = None
    export: LongText | None = None
    signal: Line | None = None
    mail_type: Line | None = None
    mail_user: Line | None = None


class JobRequest(JobOptions):
    script: Annotated[str, Field(max_length=MAX_SCRIPT_BYTES)]
    software: Tag | None = None
    """One of the site's applications, which sets the OS, image and licence."""
    arguments: Arguments | None = None
    environment: Environment | None = None
    """Set for the job, whatever `export` says."""
    ignore_pbs: bool = False
    script_name: Annotated[Line, Field(min_length=1)] | None = None
    """The script's file name, which tells its kind, and names a job that has no other name."""
    submit_dir: Text | None = None
    """Where the submitting command ran: the default working folder."""
    submit_environment: Environment | None = None
    """The submitting command's environment, of which `export` chooses what reaches the job."""
    inputs: Inputs | None = None
    """Each is a file or folder in your folders (`~/data`), or an upload (`upload:7/a.blend`)."""
    results: Annotated[list[Text], Field(max_length=50)] | None = None
    """Patterns of files in the job's folder, such as `frames/*.png`."""
    stage: bool | None = None
    """Run in a new folder on the node, with the inputs copied in and the results sent out. An
    upload implies it, and so do inputs or results on Windows."""

    model_config = Input.model_config | {
        "json_schema_extra": {"examples": [{"script": "#!/bin/bash\n#SBATCH -t 5\necho hello\n"}]}
    }


class ResolvedJob(BaseModel):
    """A request with its defaults filled in. Null where placement decides."""

    name: str
    account: str
    partition: str
    qos: str | None = None
    os: str = "linux"
    interpreter: str | None = None
    """On Windows: `cmd` or `powershell`."""
    software: str | None = None
    image: str | None = None
    constraint: str | None = None
    nodes: int | None = None
    min_nodes: int = 1
    max_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: float = 1
    cpus_per_gpu: int | None = None
    cpus: float | None = None
    """Over all its nodes."""
    memory_mb: int | None = None
    memory_per_cpu_mb: int | None = None
    memory_per_gpu_mb: int | None = None
    gpus: int | None = 0
    gpus_per_job: int | None = None
    gpus_per_task: int | None = None
    gpu_type: str | None = None
    tmp_mb: int | None = None
    time_limit_s: int | None = None
    time_min_s: int | None = None
    array: str | None = None
    array_size: int | None = None
    array_throttle: int | None = None
    dependency: str | None = None
    begin: datetime | None = None
    deadline: datetime | None = None
    hold: bool = False
    exclusive: bool = False
    requeue: bool = True
    nice: int = 0
    node_list: str | None = None
    exclude_nodes: str | None = None
    signal: str | None = None
    mail_type: str | None = None
    licenses: str | None = None
    reservation: str | None = None
    mock: bool = False
    """It runs, or can only run, on simulated nodes, which do not run its script."""

    workdir: str | None = None
    submit_dir: str | None = None
    output: str | None = None
    error: str | None = None
    open_mode: str | None = None
    export: str | None = None
    arguments: list[str] | None = None
    environment: dict[str, str] | None = None
    mail_user: str | None = None
    comment: str | None = None
    inputs: list[str] | None = None
    results: list[str] | None = None
    stage: bool = False


PRIVATE_FIELDS = frozenset(
    {"workdir", "submit_dir", "output", "error", "open_mode", "export", "arguments"}
    | {"environment", "mail_user", "comment", "inputs", "results"}
)
"""Null for everyone but the job's owner and admins."""


class JobView(ResolvedJob):
    id: int
    label: str
    source: str
    """`fairgate`, `slurm` or, for imported history, `sacct`, `pbs` or `swf`."""
    user: str
    state: State
    reason: str | None
    exit_code: int | None
    node_names: list[str]
    array_id: int | None
    array_index: int | None
    submitted_at: datetime
    estimated_start: datetime | None = None
    """For the first jobs in line, if those ahead run to their limits. `why` has it for any job."""
    first_estimate: datetime | None = None
    """The first start that was foreseen for it, to hold against `started_at`."""
    checkpoint_at: datetime | None = None
    synthetic: bool = False
    """Made up, for the demo."""
    array_states: dict[State, int] | None = None
    """Where this stands for a whole array: how many of its tasks are in each state."""
    started_at: datetime | None
    ended_at: datetime | None
    elapsed_s: float | None
    attempt_count: int
    warnings: list[str] = []


class AllocationView(BaseModel):
    node: str
    tasks: int
    cpus: float
    memory_mb: int
    gpu_indexes: list[int]


class AttemptView(BaseModel):
    number: int
    partition: str
    mock: bool
    allocations: list[AllocationView]
    assigned_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    elapsed_s: float | None
    outcome: str | None
    exit_code: int | None
    pid: int | None
    cpu_percent: float | None
    used_cpus: float | None
    peak_memory_mb: int | None
    peak_virtual_memory_mb: int | None
    output_removed_at: datetime | None = None
    """When its output was removed, because its days were up."""
    samples_removed_at: datetime | None = None
    """The same, for its use over time."""


class EventView(BaseModel):
    at: datetime
    state: State
    message: str | None
    earlier_removed_at: datetime | None = None
    """When the job's events before this one were removed, because their days were up."""


class JobFilter(BaseModel):
    states: list[State] = []
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    """Any part of it, in any case. Or the job's id, here or in Slurm."""
    array_id: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Half-open, on the time of submission."""
