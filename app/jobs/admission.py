"""Decides whether a request becomes a job, and fills in what it left out. Stores nothing."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, select

from app.engine.model import Shape
from app.engine.placement import demand
from app.formats import units
from app.formats.arrays import ArraySpec, parse_array
from app.formats.dependencies import Dependency, parse_dependency
from app.formats.exports import exported
from app.formats.moments import parse_moment
from app.identity import accounts as account_service
from app.identity.caller import Caller
from app.identity.models import accounts, memberships, users
from app.inventory import catalog
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.jobs import dependencies, fitting, shaping
from app.jobs.fitting import Fit
from app.jobs.reading import Reading
from app.jobs.schemas import ResolvedJob
from app.platform.database import Tx
from app.platform.errors import Forbidden, suggest
from app.policy import versions

_NOT_ACTED_ON = {
    "qos": "This site has no QOS levels, so the job runs at ordinary priority.",
    "deadline": "The deadline is recorded, but does not change when the job starts.",
    "signal": "The early warning signal is not sent. At its time limit the job gets TERM.",
    "mail_type": "This site sends no mail. Follow the job on its page.",
    "mail_user": "This site sends no mail. Follow the job on its page.",
    "licenses": "Licences are not counted, so the job may start while none is free.",
    "reservation": "This site has no reservations, so the job waits in the ordinary queue.",
    "tmp_mb": "Temporary disk space is not checked or reserved.",
}
# A job that submits another must not hand down what describes itself.
_DESCRIBES_A_JOB = re.compile("SLURMD?_|PBS_|FAIRGATE_(?!URL$)|CUDA_VISIBLE_DEVICES$")

_ACCOUNTS_OF = (
    select(accounts.c.name, accounts.c.id)
    .join(memberships, memberships.c.account_id == accounts.c.id)
    .join(users, users.c.id == memberships.c.user_id)
    .where(users.c.id == bindparam("user_id"))
    .order_by(users.c.default_account_id.is_distinct_from(accounts.c.id), accounts.c.name)
)


@dataclass(frozen=True)
class Admitted:
    caller: Caller
    account_id: int
    script: str
    resolved: ResolvedJob
    shape: Shape
    fit: Fit
    array: ArraySpec | None
    dependency: Dependency | None
    environment: dict[str, str]
    requested_time_s: int | None
    warnings: list[str]


def admit(tx: Tx, caller: Caller, reading: Reading) -> Admitted:
    site = catalog.load(tx)
    options, request = reading.options, reading.request
    account, account_id = _account(tx, caller, reading)
    if (options.nice or 0) < 0 and not caller.is_admin:
        options.nice = 0
        reading.warn("nice", "Only an admin may raise a job's priority, so nice is 0.")
    if options.nice and not versions.in_force(tx).policy.for_engine().honours_nice:
        reading.warn("nice", "This site runs jobs in the order of arrival, so nice has no effect.")
    shaping.settle_counts(reading)
    needs = shaping.needs_of(reading, site, may_use_local=caller.is_admin or site.demo)
    fits = _partitions(reading, site, needs)
    shape = shaping.shape_of(needs, options, [partition for partition, _ in fits])
    fit = Fit(fits[0][1].placement, tuple(node for _, each in fits for node in each.kinds))
    if shape.gpus_per_job and not (options.nodes or options.max_nodes):
        # A script sees only its first node's GPUs, so spread them no wider than is needed.
        widths = [len(each.placement) for _, each in fits]
        most, fewest = max(shape.tasks or 1, *widths), max(shape.min_nodes, min(widths))
        shape = replace(shape, min_nodes=fewest, max_nodes=min(shape.max_nodes, most))

    array = reading.parse("array", parse_array)
    dependency = reading.parse("dependency", parse_dependency)
    for label in dependencies.unknown_jobs(tx, dependency)[:5]:
        reading.warn("dependency", f"There is no job {label}, so waiting for it can never end.")
    _warn_of_limits(reading, shape, fit)
    now = tx.now.astimezone(site.zone)
    resolved = ResolvedJob.model_validate(
        options.model_dump(exclude_none=True)
        | _sizes(shape, fit)
        | {
            "name": options.name or request.script_name or "job.sh",
            "account": account,
            "partition": ",".join(shape.partitions),
            "array": array and str(array),
            "array_size": array and len(array.indexes),
            "array_throttle": array and array.throttle,
            "dependency": dependency and str(dependency),
            "begin": _moment(reading, "begin", now),
            "deadline": _moment(reading, "deadline", now),
            "gpus_per_job": options.gpus_per_job,
            "mock": all(node.mock for node in fit.kinds),
            "workdir": _workdir(options.workdir, request.submit_dir),
            "submit_dir": request.submit_dir,
            "arguments": request.arguments or [],
            "environment": request.environment or {},
        }
    )
    return Admitted(
        caller=caller,
        account_id=account_id,
        script=reading.script,
        resolved=resolved,
        shape=shape,
        fit=fit,
        array=array,
        dependency=dependency,
        environment=_environment(reading),
        requested_time_s=shape.time_limit_s if options.time_limit_s else None,
        warnings=list(dict.fromkeys(reading.warnings)),
    )


def _account(tx: Tx, caller: Caller, reading: Reading) -> tuple[str, int]:
    rows = tx.once(caller, lambda: tx.run(_ACCOUNTS_OF, {"user_id": caller.id}).all())
    own = {row.name: row.id for row in rows}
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


def _partitions(reading: Reading, site: Catalog, needs: Shape) -> list[tuple[Partition, Fit]]:
    """The named partitions that the job fits or, with none named, the first of all that it does."""
    options = reading.options
    names = [name.strip() for name in (options.partition or "").split(",") if name.strip()]
    for name in names:
        if name not in site.partitions:
            hint = suggest(name, site.partitions)
            raise reading.refuse("partition", f"There is no partition {name}.{hint}")
    if not site.partitions:
        raise reading.refuse(
            "partition", "This site has no partition yet. Ask an admin to add one."
        )
    candidates = [site.partitions[name] for name in dict.fromkeys(names or site.partitions)]
    fits: list[tuple[Partition, Fit]] = []
    for partition in candidates:
        # Several partitions share one shape, whose defaults come from the first that fits.
        together = [*(each for each, _ in fits), partition]
        if found := fitting.fit(site, shaping.shape_of(needs, options, together), partition):
            fits.append((partition, found))
            if not names:
                break
    if not fits:
        misfits = [fitting.misfit(site, needs, reading, each) for each in candidates]
        nearest = max(misfits, key=lambda misfit: misfit.nearness)
        where = (
            "This job fits no partition. " if len(candidates) > 1 else "This job can never run. "
        )
        raise reading.refuse(nearest.option, where + nearest.message)
    if names:
        for name in sorted(set(names) - {partition.name for partition, _ in fits}):
            reading.warn("partition", f"The job does not fit in {name}, so it will not wait there.")
    elif not candidates[0].default:
        if len(candidates) > 1:
            reading.warnings.append(
                f"No partition was named, so the job goes to {fits[0][0].name}."
            )
    elif fits[0][0] is not candidates[0]:
        why = fitting.misfit(site, needs, reading, candidates[0]).message.partition(". ")[0]
        reading.warnings.append(
            f"The job goes to {fits[0][0].name}, because it does not fit in the default "
            f"partition, {candidates[0].name}. {why.removesuffix('.')}."
        )
    return fits


def _warn_of_limits(reading: Reading, shape: Shape, fit: Fit) -> None:
    options = reading.options
    for option, message in _NOT_ACTED_ON.items():
        if getattr(options, option):
            reading.warn(option, message)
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
    if not any(node.os == shape.os for node in fit.kinds):
        reading.warn(
            "os", f"No suitable node is running {shape.os.title()}; the job waits for one."
        )


def _sizes(shape: Shape, fit: Fit) -> dict[str, Any]:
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


def _workdir(workdir: str | None, submit_dir: str | None) -> str | None:
    if workdir and submit_dir and not workdir.startswith("/"):
        return f"{submit_dir.rstrip('/')}/{workdir}"
    return workdir or submit_dir


def _environment(reading: Reading) -> dict[str, str]:
    shell = reading.request.submit_environment or {}
    shell = {name: value for name, value in shell.items() if not _DESCRIBES_A_JOB.match(name)}
    chosen = reading.parse("export", lambda export: exported(export, shell))
    return (shell if chosen is None else chosen) | (reading.request.environment or {})
