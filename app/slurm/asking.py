"""Every question that is put to Slurm. Each is one call, with its fields named."""

import logging
import re
import secrets
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import lru_cache
from math import inf

from app.formats import slurm_cluster, slurm_jobs
from app.formats.slurm_cluster import Share, SlurmNode
from app.formats.slurm_conf import Line, read_lines
from app.formats.slurm_jobs import Accounted, Held, Listed, Sighting
from app.platform.database import chunks
from app.slurm.commands import Commands, SlurmError

Row = dict[str, str]

_ACCOUNTING_S = 600
_MOST_ASKED_SINGLY = 50
_LIMITS = {"grpjobs": "GrpJobs", "grpsubmitjobs": "GrpSubmit", "grptres": "GrpTRES"}
# By the keys of `sacctmgr dump`, which the builder of a site file reads.
_ASSOCIATIONS = {
    "account": "Account",
    "user": "User",
    "parent": "ParentName",
    "partition": "Partition",
    "fairshare": "Share",
    **_LIMITS,
    "maxjobs": "MaxJobs",
    "maxsubmitjobs": "MaxSubmit",
}
_QOS = {
    "name": "Name",
    "priority": "Priority",
    "usagefactor": "UsageFactor",
    **_LIMITS,
    "maxwalldurationperjob": "MaxWall",
    "maxjobsperuser": "MaxJobsPU",
    "maxsubmitjobsperuser": "MaxSubmitPU",
    "maxtresperuser": "MaxTRESPU",
}
_USERS = {
    "name": "User",
    "defaultaccount": "DefaultAccount",
    "adminlevel": "AdminLevel",
    "coordinator": "Coordinators",
}

log = logging.getLogger(__name__)


def queue(commands: Commands, *only: str) -> list[Listed]:
    """With the jobs that ended lately. `only` are flags that narrow it."""
    mark = _new_mark()
    listing = ("squeue", "--all", "--array", "--noheader", "--states=all", *only)
    try:
        text = commands.run(*listing, f"--Format={slurm_jobs.squeue_format(mark)}")
    except SlurmError as error:
        if only and "Invalid job id" in str(error):
            return []
        raise
    return slurm_jobs.read_queue(text, mark)


def accounting(commands: Commands, start: datetime, end: datetime | None) -> list[Sighting]:
    """The runs that ended from `start` to `end`, or until now."""
    mark = _new_mark()
    text = commands.run(
        *("sacct", "--allusers", "--duplicates", "--noheader", "--noconvert", "--parsable"),
        *(f"--delimiter={mark}", f"--state={slurm_jobs.ENDED_STATES}"),
        *(f"--starttime={moment(start)}", f"--endtime={moment(end) if end else 'now'}"),
        f"--format={','.join(Accounted._fields)}",
        timeout_s=_ACCOUNTING_S,
    )
    found, unreadable = slurm_jobs.read_accounting(text, mark)
    for job in unreadable:
        _log_once(job)
    return found


def submit_lines(
    commands: Commands, user: str, since: datetime, queued: Collection[str]
) -> list[list[str]]:
    """The id and the command line of a user's jobs that have ended since then, and of `queued`."""
    mark, found = _new_mark(), list[list[str]]()
    listing = ("sacct", f"--user={user}", "--allocations", "--noheader", "--parsable")
    ended = [f"--state={slurm_jobs.ENDED_STATES}", f"--starttime={moment(since)}", "--endtime=now"]
    for chosen in ended, *([f"--jobs={','.join(some)}"] for some in chunks(queued)):
        text = commands.run(*listing, *chosen, f"--delimiter={mark}", "--format=JobID,SubmitLine")
        found += slurm_jobs.records(text, mark, 2)
    return found


def holdings(commands: Commands, raw_ids: Collection[int]) -> dict[int, list[Held]]:
    if not raw_ids:
        return {}
    singly = len(raw_ids) <= _MOST_ASKED_SINGLY
    script = "".join(f"show job {each}\n" for each in raw_ids) if singly else "show job\n"
    try:
        return slurm_jobs.read_holdings(commands.run("scontrol", "--all", "--details", text=script))
    except SlurmError:  # one of them has gone, and it is only detail
        return {}


def nodes(commands: Commands) -> dict[str, SlurmNode]:
    mark = _new_mark()
    fields = ",".join(f"{name}:{mark}" for name in slurm_cluster.SINFO_FIELDS)
    text = commands.run("sinfo", "--all", "--Node", "--exact", "--noheader", f"--Format={fields}")
    return slurm_cluster.read_nodes(text, mark)


def config(commands: Commands) -> dict[str, str]:
    return slurm_cluster.read_config(commands.run("scontrol", "show", "config"))


def private_in_accounting(commands: Commands) -> str:
    """slurmdbd has a PrivateData of its own. What that hides is left out with no error."""
    try:
        text = commands.run("sacctmgr", "show", "configuration")
    except SlurmError:  # it only serves a check
        return ""
    own = text.partition("SlurmDBD configuration")[2]
    return slurm_cluster.read_config(own).get("privatedata", "")


def tracked(config: Row) -> list[str]:
    """The resources that jobs' records have. Unless told to, Slurm leaves out GPUs."""
    return [each for each in config.get("accountingstoragetres", "").lower().split(",") if each]


def release(config: Mapping[str, str]) -> tuple[int, ...]:
    """Its year and month."""
    return tuple(map(int, re.findall(r"\d+", config.get("slurm_version", ""))[:2]))


def has_accounting(config: Row) -> bool:
    return "slurmdbd" in config.get("accountingstoragetype", "")


def remembered_s(config: Row) -> float:
    """For how long the queue still lists a job that has ended."""
    return int(config.get("minjobage", "300").split()[0]) or inf


def has_priorities(config: Row) -> bool:
    return "multifactor" in config.get("prioritytype", "")


def partitions(commands: Commands) -> list[Line]:
    text = commands.run("scontrol", "--all", "--oneliner", "show", "partition")
    return [e for e in read_lines(text) if isinstance(e, Line) and e.kind == "partitionname"]


def reservations(commands: Commands) -> dict[str, Row]:
    text = commands.run("scontrol", "--oneliner", "show", "reservation")
    rows = (dict(w.partition("=")[::2] for w in line.split()) for line in text.splitlines())
    return {row["ReservationName"]: row for row in rows if "ReservationName" in row}


def associations(commands: Commands, cluster: str) -> list[Row]:
    """With the limits that each has itself, and not those that it inherits."""
    return _listed(commands, _ASSOCIATIONS, "association", "woplimits", f"cluster={cluster}")


def qos(commands: Commands) -> list[Row]:
    return _listed(commands, _QOS, "qos")


def users(commands: Commands, *only: str) -> list[Row]:
    return _listed(commands, _USERS, "user", *only, "withcoord")


def accounts(commands: Commands) -> list[Row]:
    return _listed(commands, {"name": "Account", "description": "Description"}, "account")


def shares(commands: Commands) -> list[Share]:
    fields = f"--format={','.join(slurm_cluster.SSHARE_FIELDS)}"
    text = commands.run("sshare", "--all", "--noheader", "--parsable2", fields)
    return slurm_cluster.read_shares(text)


def priorities(commands: Commands) -> dict[int, dict[str, int]]:
    fields = "|".join(f"%{letter}" for letter in ("i", *slurm_cluster.PRIORITY_TERMS.values()))
    return slurm_cluster.read_priorities(commands.run("sprio", "--noheader", f"--format={fields}"))


def moment(at: datetime) -> str:
    """Commands run with their zone set to UTC."""
    return f"{at:%Y-%m-%dT%H:%M:%S}"


def _listed(commands: Commands, fields: Row, *what: str) -> list[Row]:
    listing = ("sacctmgr", "--noheader", "--parsable2", "show", *what)
    text = commands.run(*listing, f"format={','.join(fields.values())}")
    rows = (line.split("|", len(fields) - 1) for line in text.splitlines())
    whole = (zip(fields, cells, strict=True) for cells in rows if len(cells) == len(fields))
    return [{key: value for key, value in row if value} for row in whole]


@lru_cache(maxsize=4096)  # a record is read again for some minutes
def _log_once(job: str) -> None:
    log.warning("Slurm's record of job %s cannot be read, so it is not charged.", job)


def _new_mark() -> str:
    return f"|{secrets.token_hex(5)}|"
