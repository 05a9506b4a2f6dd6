"""Decides whether a request becomes a job, and fills in what it left out. Stores nothing."""

from dataclasses import replace
from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from app.engine.model import Demand, Node, Owner, Shape, total
from app.engine.placement import demand
from app.formats import units
from app.formats.arrays import ArraySpec, parse_array
from app.formats.dependencies import Dependency, parse_dependency
from app.formats.moments import parse_moment
from app.formats.signals import parse_early_warning
from app.formats.windows_scripts import CMD, POWERSHELL
from app.identity import accounts as account_service
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import dependencies, origin, routing, shaping, staging, terms, unix_names
from app.jobs.fitting import Fit
from app.jobs.reading import Reading
from app.jobs.schemas import JobNeeds, ResolvedJob
from app.platform.database import Tx
from app.platform.errors import Forbidden, suggest
from app.policy import versions
from app.policy.grants import Surcharge
from app.policy.schemas import Limit

_NOT_ACTED_ON = {
    "tmp_mb": "Temporary disk space is not checked or reserved.",
}
# The rest live in `resolved` alone: a time such as "now+1hour" must not be read a second time.
_REMEMBERED = {*JobNeeds.model_fields, "time_min_s", "interpreter"} - {
    "dependency",
    "begin",
    "deadline",
    "comment",
}
_DEFAULT_NAMES = {None: "job.sh", CMD: "job.bat", POWERSHELL: "job.ps1"}


class ForSlurm(NamedTuple):
    flags: list[str]
    """For sbatch."""
    output_folders: list[str]


class Admitted(NamedTuple):
    caller: Caller
    account_id: int
    owner: Owner
    queue_limits: list[Limit]
    """Those on queued jobs that cover it. They are counted when it is stored."""
    options: dict[str, Any]
    script: str
    resolved: ResolvedJob
    shape: Shape
    node_kinds: tuple[Node, ...]
    units_per_s: float
    """Of one task, on the nodes that it would get in its first partition."""
    held: tuple[int, int, int, str | None]
    """The millicpus, memory, GPUs and GPU type that this rate is for."""
    surcharge: Surcharge | None
    """Of an emergency that it could start under."""
    array: ArraySpec | None
    dependency: Dependency | None
    environment: dict[str, str]
    login: bool
    requested_time_s: int | None
    warnings: list[str]
    for_slurm: ForSlurm | None = None


def admit(
    tx: Tx, caller: Caller, reading: Reading, *, may_hurry: bool = False, tasks: int = 1
) -> Admitted:
    """With `may_hurry`, a negative nice stands although the job's owner is no admin.
    `tasks` is how many jobs of an array that is already queued the request stands for."""
    site = catalog.load(tx).keeping_back(versions.rules_in_force(tx).gpu_reserve)
    options, request = reading.options, reading.request
    asked = options.model_dump(include=_REMEMBERED, exclude_none=True)
    account, account_id = account_for(tx, caller, reading)
    if (options.nice or 0) < 0 and not (caller.is_admin or may_hurry):
        options.nice = asked["nice"] = 0
        reading.warn("nice", "Only an admin may raise a job's priority, so nice is 0.")
    shaping.settle_os(reading)
    granted = terms.settle(tx, caller, reading, site, account)
    shaping.settle_counts(reading)
    needs = shaping.needs_of(reading, site, may_use_local=caller.is_admin or site.demo)
    needs = granted.laid_on(needs)
    fits = routing.partitions_for(reading, site, needs, granted)
    shape = shaping.shape_of(needs, options, [partition for partition, _ in fits])
    fit = replace(fits[0][1], kinds=tuple(node for _, each in fits for node in each.kinds))
    if shape.gpus_per_job and not (options.nodes or options.max_nodes):
        # A script sees only its first node's GPUs, so spread them no wider than is needed.
        widths = [len(each.placement) for _, each in fits]
        most, fewest = max(shape.tasks or 1, *widths), max(shape.min_nodes, min(widths))
        shape = replace(shape, min_nodes=fewest, max_nodes=min(shape.max_nodes, most))

    array = reading.parse("array", parse_array)
    dependency = reading.parse("dependency", parse_dependency)
    for label in dependencies.unknown_jobs(tx, dependency)[:5]:
        reading.warn("dependency", f"There is no job {label}, so waiting for it can never end.")
    held = (*total(fit.placement), site.nodes[fit.placement[0].node].gpu_type)
    rate = versions.in_force(tx).policy.units_per_s(shape.partitions[0], granted.owner.qos, *held)
    tasks = len(array.indexes) if array else tasks
    terms.check_budgets(
        tx, reading, granted.account, rate and rate * (shape.time_limit_s or inf) * tasks
    )
    terms.warn(reading, granted, site, shape, tx.now)
    surcharge = terms.warn_of_emergencies(tx, reading, granted, shape, Demand(*held[:3]))
    _warn_of_limits(reading, shape, fit)
    unix_names.check(tx, caller, reading, site, shape)
    now = tx.now.astimezone(site.zone)
    interpreter = options.interpreter or (CMD if shape.os == "windows" else None)
    mock = all(node.mock for node in fit.kinds)
    files = staging.settle(
        tx, caller, reading, shape, mock=mock, may_use_local=caller.is_admin or site.demo
    )
    submit_dir, workdir = (None, None) if files["stage"] else origin.folders(reading, shape.os)
    environment = origin.environment(reading, shape.os)
    resolved = ResolvedJob.model_validate(
        options.model_dump(exclude_none=True)
        | sizes_of(shape, fit)
        | files
        | {
            "name": options.name or request.script_name or _DEFAULT_NAMES[interpreter],
            "interpreter": interpreter,
            "software": request.software,
            "account": account,
            "qos": granted.owner.qos if granted.policy.qos else options.qos,
            "partition": ",".join(shape.partitions),
            "array": array and str(array),
            "array_size": array and len(array.indexes),
            "array_throttle": array and array.throttle,
            "dependency": dependency and str(dependency),
            "begin": _moment(reading, "begin", now),
            "deadline": _moment(reading, "deadline", now),
            "gpus_per_job": options.gpus_per_job,
            "mock": mock,
            "workdir": workdir,
            "submit_dir": submit_dir,
            "arguments": request.arguments or [],
            "environment": request.environment or {},
        }
    )
    return Admitted(
        caller=caller,
        account_id=account_id,
        owner=granted.owner,
        queue_limits=terms.queue_limits(tx, granted, shape),
        options=asked,
        script=reading.script,
        resolved=resolved,
        shape=shape,
        node_kinds=fit.kinds,
        units_per_s=rate,
        held=held,
        surcharge=surcharge,
        array=array,
        dependency=dependency,
        environment=environment,
        login=origin.starts_from_login(reading, shape.os),
        requested_time_s=shape.time_limit_s if options.time_limit_s else None,
        warnings=list(dict.fromkeys(reading.warnings)),
    )


def account_for(tx: Tx, caller: Caller, reading: Reading) -> tuple[str, int]:
    own = standing.accounts_of(tx, caller.id)
    name = reading.options.account or next(iter(own), None)
    if name is None:
        fix = "Name one with --account." if caller.is_admin else "Ask an admin to add you to one."
        raise reading.refuse("account", f"You belong to no account that could be charged. {fix}")
    if name in own:
        return name, own[name]
    account = account_service.find(tx, name)
    if account is None:
        raise reading.refuse("account", f"There is no account {name}.{suggest(name, own)}")
    if not caller.is_admin and account.id not in account_service.run_by(tx, caller.id):
        refusal = reading.refuse("account", f"You are not a member of {name}.{suggest('', own)}")
        raise Forbidden(refusal.message, field=refusal.field)
    return name, account.id


def _warn_of_limits(reading: Reading, shape: Shape, fit: Fit) -> None:
    options = reading.options
    for option, message in _NOT_ACTED_ON.items():
        if getattr(options, option):
            reading.warn(option, message)
    if reading.parse("signal", parse_early_warning):
        if shape.os != "linux":
            reading.warn("signal", "Windows has no signals, so the early warning is not sent.")
        elif not shape.time_limit_s:
            reading.warn("signal", "The job has no time limit to be warned of. Give it --time.")
    if options.time_min_s:
        limit = units.human_duration(shape.time_limit_s) if shape.time_limit_s else "unlimited"
        reading.warn(
            "time_min_s",
            f"A minimum time only fits a job to its partition's limit. The job's is {limit}.",
        )
    if all(node.mock for node in fit.kinds):
        reading.warnings.append(
            f"The nodes of {' and '.join(shape.partitions)} are simulated: the job will be "
            "scheduled and its use counted, but its script will not run."
        )


def sizes_of(shape: Shape, fit: Fit) -> dict[str, Any]:
    """What the job gets, where that is the same wherever it is placed."""
    nodes = shape.min_nodes if shape.min_nodes == shape.max_nodes else None
    tasks = shape.tasks or shape.min_nodes * (shape.tasks_per_node or 1)
    sizes: dict[str, Any] = {
        "nodes": nodes,
        "min_nodes": shape.min_nodes,
        "max_nodes": shape.max_nodes,
        "tasks": tasks,
        "cpus_per_task": shape.millicpus_per_task / 1000,
        "cpus": None,
        "memory_mb": shape.memory_mb,
        "memory_per_cpu_mb": shape.memory_per_cpu_mb,
        "gpus": None if shape.gpus_per_job or shape.gpus_per_task else 0,
        "gpu_type": shape.gpu_type,
        "time_limit_s": shape.time_limit_s,
    }
    if shape.tasks and not (shape.exclusive or shape.millicpus_per_gpu or shape.gpus_per_job):
        sizes["cpus"] = shape.tasks * shape.millicpus_per_task / 1000
    alike = nodes == 1 or (
        nodes and not shape.gpus_per_job and tasks == nodes * (shape.tasks_per_node or 1)
    )
    if nodes and alike:
        needs = [demand(shape, node, tasks // nodes, shape.gpus_per_job) for node in fit.kinds]
        sizes["gpus"] = needs[0].gpus
        if not shape.exclusive:
            sizes["cpus"] = nodes * needs[0].millicpus / 1000
            if shape.memory_mb is None and len({need.memory_mb for need in needs}) == 1:
                sizes["memory_mb"] = needs[0].memory_mb
    return sizes | ({"gpus": shape.gpus_per_node} if shape.gpus_per_node else {})


def _moment(reading: Reading, option: str, now: datetime) -> datetime | None:
    return reading.parse(option, lambda text: parse_moment(text, now))
