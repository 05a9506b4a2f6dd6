"""Admits a job for one of Slurm's partitions.

Slurm is the judge of what can run there. This checks only what Slurm does not know of, such as a
budget, and puts the request's own fields as flags of sbatch. The script goes as it is.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from pathlib import PurePosixPath

from sqlalchemy import select

from app.engine.model import DEFAULT_QOS, Node, Owner, Shape
from app.engine.placement import demand
from app.engine.pools import suits
from app.formats import units
from app.formats.arrays import parse_array
from app.formats.moments import parse_moment
from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import catalog, slurm_link
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.inventory.slurm_link import SLURM
from app.jobs import (
    admission,
    applications,
    lookup,
    origin,
    routing,
    shaping,
    staging,
    terms,
    unix_names,
)
from app.jobs.admission import Admitted, ForSlurm
from app.jobs.fitting import Fit
from app.jobs.reading import Reading
from app.jobs.schemas import JobNeeds, JobOptions, ResolvedJob
from app.platform.database import Tx
from app.platform.errors import NotFound
from app.policy import versions

FLAGS = {
    "qos": "--qos={}",
    "constraint": "--constraint={}",
    "tasks": "--ntasks={}",
    "tasks_per_node": "--ntasks-per-node={}",
    "cpus_per_task": "--cpus-per-task={:.0f}",
    "cpus_per_gpu": "--cpus-per-gpu={}",
    "memory_mb": "--mem={}M",
    "memory_per_cpu_mb": "--mem-per-cpu={}M",
    "memory_per_gpu_mb": "--mem-per-gpu={}M",
    "tmp_mb": "--tmp={}M",
    "nice": "--nice={}",
    "node_list": "--nodelist={}",
    "exclude_nodes": "--exclude={}",
    "licenses": "--licenses={}",
    "reservation": "--reservation={}",
    "workdir": "--chdir={}",
    "output": "--output={}",
    "error": "--error={}",
    "open_mode": "--open-mode={}",
    "signal": "--signal={}",
    "mail_type": "--mail-type={}",
    "mail_user": "--mail-user={}",
}
_GPU_FLAGS = {"gpus": "--gres=gpu:", "gpus_per_job": "--gpus=", "gpus_per_task": "--gpus-per-task="}
_PBS_LINE = re.compile(r"^#PBS\s", re.MULTILINE)
_NAMED_JOB = re.compile(r"(?<![\w+])(slurm:)?([0-9]{1,18})")
_SLURMS_IDS = (
    "In a directive for one of Slurm's partitions, a dependency names Slurm's job ids. "
    "Write afterok:slurm:42 to say so, or use the dependency field for Fairgate's ids."
)


def admit(tx: Tx, caller: Caller, reading: Reading) -> Admitted:
    """For whichever scheduler has the job's partitions."""
    applications.lay_on(tx, reading)
    site = catalog.load(tx)
    if chosen := routing.slurm_partitions(reading, site):
        return _admit(tx, caller, reading, site, chosen)
    return admission.admit(tx, caller, reading)


def _admit(
    tx: Tx, caller: Caller, reading: Reading, site: Catalog, partitions: list[Partition]
) -> Admitted:
    options, request = reading.options, reading.request
    asked = options.model_dump(include=set(JobNeeds.model_fields), exclude_none=True)
    slurm_link.require(tx, "jobs")
    if not tx.run(select(users.c.unix_name).where(users.c.id == caller.id)).scalar():
        raise unix_names.refusal(tx, caller, "Slurm needs")
    _refuse_what_slurm_lacks(reading)
    account, account_id = admission.account_for(tx, caller, reading)
    standing = terms.open_account(tx, reading, site, account)
    shape = shaping.shape_of(Shape(()), options, partitions)
    node = _likely_node(reading, site, shape)
    nodes, tasks = shape.min_nodes, shape.tasks or shape.min_nodes * (shape.tasks_per_node or 1)
    each = demand(shape, node, -(-tasks // nodes), -(-shape.gpus_per_job // nodes))
    held = (nodes * each.millicpus, nodes * each.memory_mb, nodes * each.gpus, node.gpu_type)
    qos = (options.qos or DEFAULT_QOS).lower()
    rate = versions.in_force(tx).policy.units_per_s(partitions[0].name, qos, *held)
    array = reading.parse("array", parse_array)
    count = len(array.indexes) if array else 1
    reading.warnings.clear()  # they are about what Fairgate would make of a directive
    if "dependency" in reading.lines and re.search(r"(?<!slurm):[0-9]", options.dependency or ""):
        reading.warnings.append(_SLURMS_IDS)
    terms.check_budgets(tx, reading, standing, rate and rate * (shape.time_limit_s or inf) * count)
    now = tx.now.astimezone(site.zone)
    submit_dir, workdir = origin.folders(reading, "linux")
    resolved = ResolvedJob.model_validate(
        options.model_dump(exclude_none=True)
        | admission.sizes_of(shape, Fit((), (node,), each))
        | {
            "name": options.name or request.script_name or "job.sh",
            "software": request.software,
            "account": account,
            "partition": ",".join(shape.partitions),
            "array": array and str(array),
            "array_size": array and count,
            "array_throttle": array and array.throttle,
            "begin": reading.parse("begin", lambda text: parse_moment(text, now)),
            "deadline": reading.parse("deadline", lambda text: parse_moment(text, now)),
            "workdir": workdir,
            "submit_dir": submit_dir,
            "arguments": request.arguments or [],
            "environment": request.environment or {},
        }
    )
    return Admitted(
        caller=caller,
        account_id=account_id,
        owner=Owner(caller.name, account, qos),
        queue_limits=[],
        options=asked,
        script=reading.script,
        resolved=staging.for_slurm(reading, resolved),
        shape=shape,
        node_kinds=(node,),
        units_per_s=rate,
        held=held,
        surcharge=None,
        array=array,
        dependency=None,
        environment=origin.environment(reading, "linux"),
        login=origin.starts_from_login(reading, "linux"),
        requested_time_s=None,
        warnings=list(reading.warnings),
        for_slurm=ForSlurm([*_flags(tx, reading, resolved)], [*_output_folders(options)]),
    )


def _refuse_what_slurm_lacks(reading: Reading) -> None:
    options = reading.options
    if options.image and (software := reading.request.software):
        needs = f"The job needs the image {options.image} for {software}, and Slurm has no images."
        raise reading.refuse("partition", f"{needs} Choose a partition that is not Slurm's.")
    if options.image:
        raise reading.refuse("image", "Slurm has no images. Ask for a feature, with --constraint.")
    if options.cpus_per_task and options.cpus_per_task % 1:
        whole = f"--cpus-per-task={int(options.cpus_per_task) + 1}"
        raise reading.refuse("cpus_per_task", f"Slurm gives only whole CPUs. Ask for {whole}.")
    counts = (options.gpus, options.gpus_per_job, options.gpus_per_task)
    if options.gpu_type and counts == (None, None, None):
        options.gpus = 1


def _likely_node(reading: Reading, site: Catalog, shape: Shape) -> Node:
    """For the quote alone."""
    name = shape.partitions[0]
    members = [node for node in site.nodes.values() if name in node.partitions]
    if not members:
        raise reading.refuse("partition", f"Slurm has reported no node in {name}.")
    return next((n for n in members if suits(shape, replace(n, slurm=False))), members[0])


def _flags(tx: Tx, reading: Reading, resolved: ResolvedJob) -> Iterator[str]:
    options = reading.options
    # sbatch knows only a part of #PBS, so it is told what was made of those lines here.
    from_pbs = bool(_PBS_LINE.search(reading.script))
    given = {name for name, value in options if value is not None}
    given -= set() if from_pbs else reading.lines.keys()
    yield from ["--ignore-pbs"] * from_pbs
    yield f"--partition={resolved.partition}"
    if options.account or resolved.account in _slurms_accounts(tx):
        yield f"--account={resolved.account}"
    yield from (FLAGS[name].format(getattr(options, name)) for name in FLAGS if name in given)
    if given & {"nodes", "max_nodes"}:
        yield f"--nodes={options.nodes or 1}-{options.max_nodes or options.nodes}"
    for name, flag in _GPU_FLAGS.items():
        if (count := getattr(options, name)) is not None and given & {name, "gpu_type"}:
            kind = f"{options.gpu_type}:" if options.gpu_type else ""
            yield f"{flag}{kind}{count}" if count else "--gres=none"
    if "time_limit_s" in given:
        yield f"--time={units.format_duration(resolved.time_limit_s or 0)}"
    if "time_min_s" in given:
        yield f"--time-min={units.format_duration(options.time_min_s or 0)}"
    if "array" in given:
        yield f"--array={resolved.array}"
    if "exclusive" in given and options.exclusive:
        yield "--exclusive"
    if "requeue" in given:
        yield "--requeue" if options.requeue else "--no-requeue"
    if options.dependency and "dependency" not in reading.lines:
        yield f"--dependency={_in_slurms_ids(tx, reading)}"
    elif options.dependency:
        yield f"--dependency={options.dependency.replace(f':{SLURM}:', ':')}"


def _slurms_accounts(tx: Tx) -> dict[str, object]:
    return dict((slurm_link.fact(tx, "terms") or {}).get("accounts", {}))


def _in_slurms_ids(tx: Tx, reading: Reading) -> str:
    """The field names jobs by Fairgate's ids, or as `slurm:42`."""

    def translated(named: re.Match[str]) -> str:
        if named[1]:
            return named[2]
        try:
            job = lookup.find(tx, named[2])
        except NotFound as error:
            hint = f" For Slurm's job of that id, write slurm:{named[2]}."
            raise reading.refuse("dependency", error.message + hint) from None
        if not job.label.startswith(f"{SLURM}:"):
            message = f"Job {job.label} is not in Slurm, so Slurm cannot wait for it."
            raise reading.refuse("dependency", message)
        label: str = job.label.removeprefix(f"{SLURM}:")
        return label.partition("_")[0] if lookup.means_whole_array(job, named[2]) else label

    return _NAMED_JOB.sub(translated, reading.options.dependency or "")


def _output_folders(options: JobOptions) -> Iterator[str]:
    """Slurm fails a job, without a word, when the folder for its output is missing."""
    for pattern in filter(None, (options.output, options.error)):
        folder = str(PurePosixPath(options.workdir or "", pattern).parent)
        if "%" not in folder and folder != (options.workdir or "."):
            yield folder
