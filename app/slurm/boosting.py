"""Keeps up, for its window, an emergency that an admin has applied to Slurm.

Slurm has no boost for a lab, so each waiting job that the grant covers gets a negative nice, for as
long as those that have one hold no more than was granted.
"""

from collections.abc import Iterator, Sequence

from app.engine.model import Account, Grant
from app.formats.slurm_jobs import Listed, sighting_of, whole
from app.identity import standing
from app.inventory import slurm_link
from app.platform.database import Database, Tx
from app.policy import grants
from app.slurm import marks, people
from app.slurm.commands import Commands, Outage, SlurmError

_MOST_A_CYCLE = 200


def tend(database: Database, commands: Commands, queue: Sequence[Listed]) -> None:
    with database.read() as tx:
        link, ahead = slurm_link.attached(tx), {each.id: each for each in grants.ahead(tx)}
        if "policy" not in link.allow:
            return
        now = tx.now.timestamp()
        active = [e for e in ahead.values() if e.id in link.boosts and e.starts_at <= now]
        nices = dict(_nices(tx, active, queue)) if link.boosts else {}
        spent = [
            name
            for name in slurm_link.fact(tx, "reservations")
            if name.startswith(marks.EMERGENCY_PREFIX)
            and whole(name.removeprefix(marks.EMERGENCY_PREFIX)) not in ahead
        ]
    if some := list(nices.items())[:_MOST_A_CYCLE]:
        commands.run("scontrol", text="".join(f"update JobId={j} Nice={n}\n" for j, n in some))
    for name in spent:
        _delete(database, commands, name)


def _nices(tx: Tx, active: Sequence[Grant], queue: Sequence[Listed]) -> Iterator[tuple[str, int]]:
    """The changes to make, by job."""
    live = [row for row in queue if row.State in ("PENDING", "RUNNING")]
    boosts = {row.JobArrayID: marks.boost_of(int(row.Nice)) for row in live}
    ids = {each.id for each in active}
    for row in live:
        if row.State == "PENDING" and boosts[row.JobArrayID] not in (None, *ids):
            yield row.JobArrayID, 0
    accounts = standing.load(tx)
    names = people.user_names(tx, {row.UserName for row in live}) if active else {}
    live.sort(key=lambda row: (boosts[row.JobArrayID] is None, -(whole(row.PriorityLong) or 0)))
    for grant in active:
        cpus, gpus = grant.millicpus // 1000, grant.gpus
        for row in live:
            has_it = boosts[row.JobArrayID] == grant.id
            account = accounts.get(row.Account) or Account(row.Account)
            is_for = grant.is_for(names[row.UserName], account, tuple(row.Partition.split(",")))
            if not has_it and not (is_for and row.State == "PENDING" and row.Nice == "0"):
                continue
            job = sighting_of(row)
            left = cpus - (job.asked.cpus or 0), gpus - (job.asked.gpus or 0)
            if has_it:
                cpus, gpus = left
            elif job.state == "pending" and min(left) >= 0 and grant.allows(job.time_limit_s):
                cpus, gpus = left
                yield row.JobArrayID, marks.nice_for(grant.id)


def _delete(database: Database, commands: Commands, name: str) -> None:
    """Of an emergency that was ended early."""
    try:
        commands.run("scontrol", "delete", f"ReservationName={name}")
    except Outage:
        raise
    except SlurmError:  # jobs still run in it, or it has gone. The next reading brings it back.
        pass
    with database.write() as tx:
        tx.lock(slurm_link.SLURM)
        left = {k: v for k, v in slurm_link.fact(tx, "reservations").items() if k != name}
        slurm_link.record_fact(tx, "reservations", left)
