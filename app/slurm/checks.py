"""What the tie to Slurm lacks on this login node, and how to mend each thing."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from app.formats.slurm_release import SLURM_BANNER
from app.inventory.models import Partition
from app.inventory.slurm_link import SLURM, is_root
from app.slurm import asking
from app.slurm.asking import Row
from app.slurm.commands import HELPER, Commands, SlurmError
from app.slurm.schemas import Finding

OLDEST = (22, 5)
PROGRAMS = (
    "sacct",
    "sacctmgr",
    "sbatch",
    "scancel",
    "scontrol",
    "sinfo",
    "sprio",
    "squeue",
    "sshare",
)
_HARMLESS = {"", "none", "cloud", "events"}
"""Of PrivateData. `cloud` shows more, and Fairgate reads no events."""
_SUDOERS = """\
# Fairgate's Slurm worker may run one program, with no arguments, as those who use the cluster.
Cmnd_Alias FAIRGATE_AS_OWNER = {helper} ""
Defaults!FAIRGATE_AS_OWNER env_keep += "SLURM_CONF SLURM_CONF_SERVER", secure_path = "{path}"
{user} ALL = ({owners}, !root) NOPASSWD: FAIRGATE_AS_OWNER
"""


def sudoers(user: str, group: str | None, helper: Path = HELPER, sbatch: str | None = None) -> str:
    folders = [str(Path(sbatch).parent)] if sbatch else []
    path = ":".join(dict.fromkeys([*folders, "/usr/local/bin", "/usr/bin", "/bin"]))
    owners = f"%{group}" if group else "ALL"
    return _SUDOERS.format(helper=helper, path=path, user=user, owners=owners)


def run(commands: Commands, allow: Collection[str], owner: str | None) -> Iterator[Finding]:
    """Changes nothing. It stops at a fault that would make all the later checks fail too."""
    path = commands.environment.get("PATH", os.defpath)
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=path)]:
        fix = "Run this on a login node, with Slurm's bin folder in PATH."
        yield _bad("Commands", f"{', '.join(missing)} cannot be found.", fix)
        return
    yield _good("Commands", f"They are in {Path(shutil.which('squeue', path=path) or '').parent}.")
    try:
        if commands.run("sinfo", "--version").startswith(SLURM_BANNER):
            yield _bad("Commands", "Those are Fairgate's shims.", "Put Slurm's own first in PATH.")
            return
        config = asking.config(commands)
        count = len(asking.nodes(commands)), len(asking.queue(commands))
    except (SlurmError, ValueError) as error:
        fix = (
            "See that `sinfo` works for this user, that munged runs, and that SLURM_CONF is right."
        )
        yield _bad("Controller", str(error), fix)
        return
    yield _good("Controller", "It lists {:,} nodes and {:,} jobs.".format(*count))
    users: Sequence[Row] = ()
    try:
        if asking.has_accounting(config):
            asking.accounting(commands, datetime.now(UTC), None)
            users = asking.users(commands, commands.user)
            config["dbdprivatedata"] = asking.private_in_accounting(commands)
    except (SlurmError, ValueError) as error:
        yield _bad("Accounting", str(error), "Start slurmdbd, and see that `sacct` works here.")
        return
    yield from of_settings(config, commands.user, users, allow)
    if "jobs" in allow:
        yield from _of_acting(commands, owner)


def of_settings(
    config: Row, user: str, users: Sequence[Row], allow: Collection[str]
) -> Iterator[Finding]:
    version = config.get("slurm_version", "")
    if asking.release(config) < OLDEST:
        yield _bad("Release", f"Slurm {version} is older than 22.05.", "Upgrade Slurm.")
    else:
        yield _good("Release", f"{config.get('clustername')} runs Slurm {version}.")
    if asking.has_accounting(config):
        yield from _of_records(config)
    else:
        said = "There is none, so there are no past jobs, accounts or scores, and a job that ends "
        said += "during an outage is not charged."
        yield _bad("Accounting", said, "Set AccountingStorageType=accounting_storage/slurmdbd.")
    row = next((each for each in users if each.get("name") == user), {})
    is_slurms = user in ("root", config.get("slurmuser", "").partition("(")[0])
    level = "Administrator" if is_slurms else row.get("adminlevel", "None")
    settings = (config.get(key, "") for key in ("privatedata", "dbdprivatedata"))
    private = ",".join(sorted({word for each in settings for word in each.split(",")} - _HARMLESS))

    def lacking(wanted: str, why: str) -> Finding:
        verb = f"modify user {user} set" if row else f"add user {user} Account=root"
        return _bad("Rights", why, f"As Slurm's admin, run: sacctmgr {verb} AdminLevel={wanted}")

    needs = [each for each in ("policy", "nodes") if each in allow]
    if needs and level != "Administrator":
        yield lacking(
            "Admin", f"To change {' and '.join(needs)}, {user} must be an admin of Slurm."
        )
    elif private and level == "None":
        yield lacking("Operator", f"PrivateData={private} hides other people's from {user}.")
    else:
        yield _good("Rights", f"{user} has all that it needs in Slurm.")


def of_partitions(
    site: Mapping[str, Partition], listed: Collection[str], *, all_: bool
) -> Iterator[Finding]:
    for name, each in site.items():
        if each.manager == SLURM and name not in listed:
            fix = "Add it to slurm.conf, or remove it here."
            yield _bad("Partitions", f"Slurm has no partition {name}.", fix)
        elif each.manager != SLURM and name in listed and all_:
            fix = 'Set manager = "slurm" on it, or rename Fairgate\'s.'
            yield _bad("Partitions", f"Slurm's {name} is not followed: the name is taken.", fix)


def of_names(users: Mapping[str, Row]) -> Iterator[Finding]:
    if clashes := [each["unix_name"] for name, each in users.items() if name.endswith(".slurm")]:
        said = f"Slurm's {', '.join(clashes[:10])}: someone here had the name, so it gained .slurm."
        fix = "If they are the same person, run `fairgate user change NAME --unix-name NAME`."
        yield _bad("Users", said, fix)


def _of_records(config: Row) -> Iterator[Finding]:
    if "nojobs" in config.get("accountingstorageenforce", ""):
        said = "slurmdbd keeps no record of jobs, so one that ends during an outage is not charged."
        yield _bad("Accounting", said, "Take nojobs out of AccountingStorageEnforce.")
    else:
        yield _good("Accounting", "slurmdbd answers.")
    has_gpus = "gpu" in config.get("grestypes", "").split(",")
    if has_gpus and "gres/gpu" not in asking.tracked(config):
        said = (
            "Slurm does not count every job's GPUs, and those that it leaves out are not charged."
        )
        yield _bad("GPUs", said, "Add gres/gpu to AccountingStorageTRES, and restart slurmctld.")


def _of_acting(commands: Commands, owner: str | None) -> Iterator[Finding]:
    if is_root():
        fix = "Make an ordinary user, such as fairgate, and run Fairgate and this check as it."
        yield _bad("User", "Run as root, Fairgate only reads from Slurm.", fix)
    fix = "As root, put what `fairgate slurm sudoers` prints in /etc/sudoers.d/fairgate."
    try:
        if owner:
            commands.as_owner(owner, "check")
            yield _good("Acting", f"{commands.user} can act as {owner}.")
        elif str(HELPER) in commands.run("sudo", "-n", "-l"):
            yield _good("Acting", "sudo has the rule. To try it for someone, add --user NAME.")
        else:
            yield _bad("Acting", f"sudo does not let {commands.user} run {HELPER}.", fix)
    except SlurmError as error:
        said = str(error).partition(" An admin can see why")[0]
        yield _bad("Acting", said, f"{fix} Every user must be able to run {HELPER}.")


def _good(subject: str, message: str) -> Finding:
    return Finding(ok=True, subject=subject, message=message)


def _bad(subject: str, message: str, fix: str) -> Finding:
    return Finding(ok=False, subject=subject, message=message, fix=fix)
