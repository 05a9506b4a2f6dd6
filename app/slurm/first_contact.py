"""What `fairgate up --slurm` does before the server starts."""

from pathlib import Path
from zoneinfo import available_timezones

import tomli_w
from sqlalchemy import func, select

from app.formats.units import plural
from app.identity.caller import OPERATOR
from app.inventory import catalog, slurm_link
from app.inventory.schemas import SlurmSpec
from app.jobs.slurm_models import slurm_jobs
from app.platform.database import Tx
from app.platform.errors import StartupError
from app.platform.runtime import Runtime
from app.slurm import asking, mirror, views
from app.slurm.commands import Commands, SlurmError


def site_file_text(commands: Commands) -> str:
    """A login node is no place for jobs, so unlike a plain first start, this has no node."""
    try:
        name = asking.config(commands)["clustername"]
    except SlurmError as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise StartupError(f"Cannot reach Slurm: {cause}. Run `fairgate slurm check`.") from None
    zone = str(Path("/etc/localtime").resolve()).partition("/zoneinfo/")[2]
    zone = zone if zone in available_timezones() else "UTC"
    return tomli_w.dumps({"site": {"name": name, "timezone": zone}})


def attach(tx: Tx) -> None:
    link = slurm_link.find(tx)
    if not (link and link.discover):
        slurm_link.configure(tx, OPERATOR, SlurmSpec(discover=True))


def look(runtime: Runtime, commands: Commands) -> str:
    """On a first start, reads until the first page would be whole. Returns lines for the banner."""
    while True:
        with runtime.database.read() as tx:
            if (status := views.status(tx, OPERATOR)).seen_at or status.problem:
                break
        mirror.Cycle(runtime.database, commands, runtime.settings).run()
    with runtime.database.read() as tx:
        nodes = sum(each.slurm for each in catalog.load(tx).nodes.values())
        labs = len((slurm_link.fact(tx, "terms") or {}).get("accounts", ()))
        count = tx.run(select(func.count()).select_from(slurm_jobs)).scalar_one()
    found = f"{plural(len(status.partitions), 'partition')}, {plural(nodes, 'node')}, "
    found += f"{plural(labs, 'account')} and {plural(count, 'job')}"
    lines = [f"From Slurm: {found}.", *filter(None, [status.problem])]
    lines += [f"{each.message} {each.fix}" for each in status.findings if not each.ok]
    if not status.allow:
        lines.append("Fairgate only reads from Slurm. An admin can allow more on the Slurm page.")
    return "\n".join([*lines, ""])
