"""Decides which lent nodes Slurm's queue needs back. The older job has the node."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select

from app.formats import hostlist, sacct_values
from app.formats.constraints import parse_constraint
from app.formats.errors import FormatError
from app.formats.slurm_cluster import SlurmNode
from app.formats.slurm_jobs import Listed, said, whole
from app.formats.slurm_reasons import reason_of
from app.inventory import catalog
from app.inventory import nodes as node_service
from app.inventory.models import nodes
from app.jobs import holdings, lookup
from app.jobs.models import OWN_SOURCE, jobs
from app.platform.database import Record, Tx
from app.policy import versions
from app.switching import records

BY = "Slurm"
"""Stands where a switch names the admin who asked for it."""

_MOST_JOBS = 1000
_JUST_UP = timedelta(minutes=1)
_RESUMING = timedelta(minutes=10)
"""A node that Slurm has not taken up by then no longer counts as on its way."""
_PROMISE = timedelta(hours=1)
"""The longest that a node idles for the job that it was lent for, while that job's others come."""


@dataclass
class _Need:
    job: Listed
    nodes: int
    """That it still lacks. The rest are for each."""
    cpus: int
    memory_mb: int
    gpus: int

    def fits(self, node: SlurmNode) -> bool:
        job = self.job
        with suppress(FormatError):  # Slurm's constraints can say more than ours
            any_of = parse_constraint(job.Feature) if said(job.Feature) else ()
            if any_of and not any(set(all_) <= set(node.features) for all_ in any_of):
                return False
        named = hostlist.expand(said(job.ReqNodes))
        return (
            not set(job.Partition.split(",")).isdisjoint(node.partitions)
            and (node.name in named or len(named) < self.nodes)
            and self.cpus <= node.cpus
            and self.memory_mb <= node.memory_mb
            and self.gpus <= node.gpus
        )


def recall(
    tx: Tx,
    shared: Sequence[Record],
    queue: Sequence[Listed],
    listed: Mapping[str, SlurmNode],
    *,
    others_are_coming: bool,
) -> None:
    """A node that is called back finishes its Windows jobs, and takes no more."""
    if not (lent := [row for row in shared if row.loan == "lent"]):
        return
    returning = {
        row.name for row in shared if row.loan == "returning" and _up_for(tx, row) < _RESUMING
    }
    needs, under_way = _needs(queue), records.live(tx)
    for node in listed.values() if needs else ():
        if node.name in returning:
            _serve(needs, node)
        elif node.state == "up" and not node.flags & {"allocated", "mixed"}:
            # A job that needs three may lack only one.
            _serve([each for each in needs if each.nodes > 1], node)
    busy = {held.node for _, held in holdings.on_nodes(tx, [row.id for row in lent])}
    rules = versions.in_force(tx).policy.switching
    in_windows = select(nodes.c.name, nodes.c.bootable).where(
        nodes.c.os == "windows", nodes.c.online
    )
    staying = [e for e in tx.run(in_windows) if len(e.bootable) > 1 and e.name not in under_way]
    spare = len(staying) - rules.floor.get("windows", 0)
    for row in sorted(
        lent, key=lambda r: (r.os != "linux", r.name not in under_way, r.name in busy)
    ):
        node, switch = listed[row.name], under_way.get(row.name)
        if switch.to_os == "linux" if switch else row.os == "linux":
            _serve(needs, node)
            continue
        suited = [each for each in needs if each.nodes and each.fits(node)]
        up_for = _up_for(tx, row)
        is_free = row.online and row.may_reboot and not row.pinned and not switch and spare > 0
        if not suited or not is_free or up_for.total_seconds() < rules.min_stay_s:
            continue
        oldest = min(suited, key=lambda each: int(each.job.SubmitTime)).job
        is_awaited = others_are_coming or up_for < _JUST_UP
        if is_awaited and up_for < _PROMISE and _is_pending(tx, row.booted_for_job_id):
            continue
        since = datetime.fromtimestamp(int(oldest.SubmitTime), UTC)
        if (is_awaited or row.name in busy) and _has_older_job(tx, row.name, since):
            continue
        cause = f"Job slurm:{oldest.JobArrayID} needs Linux."
        records.add(tx, row, "linux", requested_by=BY, cause=cause, due=True)
        node_service.set_fields(tx, {row.id: {"held_as": "draining"}})
        _serve(needs, node)
        spare -= 1


def _up_for(tx: Tx, node: Record) -> timedelta:
    since: datetime = node.os_since or tx.now
    return tx.now - since


def _needs(queue: Sequence[Listed]) -> list[_Need]:
    """Of the jobs that wait only for room, the highest priority first."""
    waiting = [
        row
        for row in queue
        if row.State == "PENDING" and reason_of(row.Reason).blocker in ("resources", "priority")
    ]
    found = []
    for row in sorted(waiting, key=lambda row: -(whole(row.PriorityLong) or 0))[:_MOST_JOBS]:
        size = sacct_values.tres(row.tres_alloc)
        count = size.nodes or 1
        each = (-(-(total or 0) // count) for total in (size.cpus, size.memory_mb, size.gpus))
        found.append(_Need(row, count, *each))
    return found


def _serve(needs: Sequence[_Need], node: SlurmNode) -> None:
    """Counts a node against the jobs that it would hold, so that no more return than are needed."""
    for each in needs:
        if each.nodes and each.fits(node):
            each.nodes -= 1
            node = node._replace(
                cpus=node.cpus - each.cpus,
                memory_mb=node.memory_mb - each.memory_mb,
                gpus=node.gpus - each.gpus,
            )


def _is_pending(tx: Tx, job_id: int | None) -> bool:
    return tx.run(select(jobs.c.state).where(jobs.c.id == job_id)).scalar() == "pending"


def _has_older_job(tx: Tx, node: str, than: datetime) -> bool:
    ready = (jobs.c.state == "pending", jobs.c.source == OWN_SOURCE, ~jobs.c.awaits_dependency)
    older = (jobs.c.eligible_at <= than, func.coalesce(jobs.c.not_before, than) <= than)
    keys = tx.run(select(jobs.c.shape_key).where(*ready, *older).distinct()).scalars()
    its = catalog.load(tx).nodes[node].partitions
    shapes = lookup.shapes_by_key(tx, keys).values()
    return any(each.os == "windows" and not its.isdisjoint(each.partitions) for each in shapes)
