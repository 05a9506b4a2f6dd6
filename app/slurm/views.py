"""How the tie to Slurm stands, from the tables alone."""

from datetime import timedelta

from sqlalchemy import func, select

from app.accounting import slurm_shares, standings
from app.identity import accounts
from app.identity.caller import Caller
from app.inventory import catalog, slurm_link
from app.inventory.models import nodes
from app.inventory.slurm_link import SLURM
from app.jobs.slurm_models import slurm_orders
from app.platform.database import Tx
from app.slurm.schemas import Finding, Loan, ShareItem, SlurmStatus

_OVERDUE = timedelta(seconds=30)
_NO_WORKER = "The Slurm worker has not reported. It may be stopped, or waiting for Slurm."


def freshness(tx: Tx) -> SlurmStatus:
    """What every page needs."""
    site = catalog.load(tx)
    link = slurm_link.find(tx) if site.attached else None
    if link is None:
        return SlurmStatus(attached=False)
    names = [each.name for each in site.partitions_of(SLURM)]
    is_overdue = tx.now - (link.next_cycle_at or link.seen_at or link.attached_at) > _OVERDUE
    problem = link.problem or (_NO_WORKER if is_overdue else None)
    if not (names or link.discover):
        problem = None
    return SlurmStatus(
        attached=True,
        allow=link.allow,
        discover=link.discover,
        partitions=names,
        seen_at=link.seen_at,
        age_s=link.seen_at and max((tx.now - link.seen_at).total_seconds(), 0),
        stale=problem is not None and (is_overdue or problem.startswith(slurm_link.SILENT)),
        problem=problem,
        history_read_to=link.read_from if link.is_behind else None,
    )


def status(tx: Tx, caller: Caller) -> SlurmStatus:
    found = freshness(tx)
    if found.attached:
        config = slurm_link.fact(tx, "config") or {}
        found.cluster, found.version = config.get("clustername"), config.get("slurm_version")
        open_ = select(func.count()).select_from(slurm_orders).where(slurm_orders.c.open)
        found.open_orders = tx.run(open_).scalar_one()
        lent = select(nodes).where(nodes.c.loan.is_not(None)).order_by(nodes.c.sort_key)
        found.loans = [Loan(node=row.name, state=row.loan) for row in tx.run(lent)]
        findings = slurm_link.fact(tx, "findings") if caller.is_admin else None
        found.findings = [Finding(**each) for each in findings or ()]
    return found


def list_shares(tx: Tx, caller: Caller) -> list[ShareItem]:
    """Every account. Users' rows are the caller's own, and those of the accounts that they run."""
    runs, ids = accounts.run_by(tx, caller.id), standings.current(tx).roster.ids
    return [
        ShareItem(**each._asdict() | {"user": each.user or None})
        for each in slurm_shares.rows(tx)
        if each.user in ("", caller.name) or caller.sees_all_usage or ids.get(each.account) in runs
    ]
