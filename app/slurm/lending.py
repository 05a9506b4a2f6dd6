"""Borrows dual-boot nodes from Slurm for Windows jobs, and gives them back.

The engine plans a switch as for any node, and that switch waits. For each, a reboot job waits its
turn in Slurm's queue. The node on which one starts is drained there (`granted`), and is switched
only once Slurm shows it drained and empty (`lent`). Back in Linux it is resumed (`returning`).

Each cycle works out from the nodes and the two queues what is still to do, so a step that a crash
cut short is simply taken again.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil

from sqlalchemy import select

from app.engine.model import Shape
from app.engine.pools import suits
from app.formats import hostlist
from app.formats.slurm_cluster import SlurmNode
from app.formats.slurm_jobs import Listed
from app.inventory import boots, catalog, slurm_link
from app.inventory import nodes as node_service
from app.inventory.models import nodes
from app.jobs import lookup
from app.jobs.models import jobs
from app.platform import outbox
from app.platform.database import Database, Record, Tx
from app.platform.wakeups import SWITCH
from app.slurm import recalling
from app.slurm.commands import Commands
from app.switching import records

REBOOT_JOB = "fairgate-reboot"
REASON = "Lent to Fairgate for Windows"
_HOLD_S = 900
"""How long a reboot job keeps its node if nobody comes to drain it."""
_SHARED = select(nodes).where(nodes.c.slurm_state.is_not(None), nodes.c.agent_id.is_not(None))

Deed = tuple[str, ...]
Choice = frozenset[str]
"""The nodes of which any one would do."""


def tend(
    database: Database, commands: Commands, queue: Sequence[Listed], listed: Mapping[str, SlurmNode]
) -> None:
    with database.read() as tx:
        if tx.run(_SHARED.limit(1)).first() is None:
            return
    with database.write() as tx:
        tx.lock(node_service.QUEUE_LOCK)
        deeds = list(_Loans(tx, commands.user, queue, listed).deeds())
    for deed in deeds:  # a failure stops the rest, so no reboot job ends before its node drains
        commands.run(*deed)


class _Loans:
    def __init__(
        self, tx: Tx, user: str, queue: Sequence[Listed], listed: Mapping[str, SlurmNode]
    ) -> None:
        self._tx, self._listed = tx, listed
        self._site, self._may_borrow = catalog.load(tx), slurm_link.allows(tx, "nodes")
        self._shared = {row.name: row for row in tx.run(_SHARED) if row.name in listed}
        self._loans = {name: row.loan for name, row in self._shared.items()}
        self._switches = records.live(tx, self._shared)
        live = [row for row in queue if row.State in ("PENDING", "RUNNING")]
        self._reboot_jobs = [r for r in live if (r.Name, r.UserName) == (REBOOT_JOB, user)]
        self._others = [r for r in live if (r.Name, r.UserName) != (REBOOT_JOB, user)]
        self._wishes: dict[Choice, list[Record]] = defaultdict(list)
        for name, switch in self._switches.items():
            if self._may_borrow and switch.due and self._loans[name] in (None, "granted"):
                self._wishes[self._choice_for(switch)].append(switch)

    def deeds(self) -> Iterator[Deed]:
        self._notice_turns()
        others_are_coming = bool(self._wishes or self._switches)
        for name, row in self._shared.items():
            yield from self._advance(row, self._listed[name])
        yield from self._keep_reboot_jobs()
        shared = list(self._shared.values())
        recalling.recall(
            self._tx, shared, self._others, self._listed, others_are_coming=others_are_coming
        )

    def _choice_for(self, switch: Record) -> Choice:
        """Nodes like the one that was planned, so that whichever Slurm frees first will serve."""
        planned, shape = self._site.nodes[switch.node], self._shape_of(switch)
        if switch.requested_by or planned.name in shape.node_list:
            return frozenset([planned.name])
        kind = ("millicpus", "memory_mb", "gpus", "gpu_type", "image", "mock", "partitions")
        return frozenset([planned.name]) | {
            name
            for name, row in self._shared.items()
            if (node := self._site.nodes.get(name)) and suits(shape, node)
            if all(getattr(node, each) == getattr(planned, each) for each in kind)
            if row.service == "active" and not row.pinned and name not in shape.exclude_nodes
            if row.loan or (row.online and row.may_reboot)
        }

    def _shape_of(self, switch: Record) -> Shape:
        key = self._tx.run(select(jobs.c.shape_key).where(jobs.c.id == switch.job_id)).scalar()
        return lookup.shapes_by_key(self._tx, [key])[key] if key else Shape((), os=switch.to_os)

    def _lacking(self, choice: Choice) -> int:
        return len(self._wishes[choice]) - sum(self._loans[name] == "granted" for name in choice)

    def _notice_turns(self) -> None:
        for job in self._reboot_jobs:
            name = job.NodeList if job.State == "RUNNING" else ""
            is_wanted = any(name in each and self._lacking(each) > 0 for each in self._wishes)
            if is_wanted and self._loans[name] is None:
                self._set(name, "granted")

    def _advance(self, row: Record, node: SlurmNode) -> Iterator[Deed]:
        name, loan = row.name, self._loans[row.name]
        is_ours = node.is_draining and node.reason.startswith(REASON)
        is_away = row.online and row.os != "linux"
        if is_away and loan in (None, "returning") and self._may_borrow:
            loan = self._set(name, "granted")  # somebody has rebooted it by hand
        if loan == "granted" and node.is_draining and node.is_empty:
            loan = self._set(
                name, "lent" if is_away or (is_ours and self._lend(row)) else "returning"
            )
        elif loan == "lent" and row.online and not is_away and name not in self._switches:
            loan = self._set(name, "returning")
        if loan in ("granted", "lent") and not node.is_draining:
            yield "scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={REASON}"
        elif loan == "returning" and is_ours and not is_away:
            yield "scontrol", "update", f"NodeName={name}", "State=RESUME"
        elif loan == "returning" and not is_ours and (node.state == "up" or node.is_draining):
            self._set(name, None)

    def _lend(self, row: Record) -> bool:
        """Gives it a switch that no plan can drop. Returns whether anything still wants one."""
        its = self._switches.get(row.name)
        for choice, wishes in self._wishes.items():
            switch = next((each for each in wishes if its in (None, each)), None)
            if switch and row.name in choice:
                wishes.remove(switch)
                by = switch.requested_by or recalling.BY
                records.change(self._tx, switch, node_id=row.id, requested_by=by)
                node_service.set_fields(self._tx, {row.id: {"held_as": "draining"}})
                outbox.post(self._tx, "node", [switch.node_id])
                self._tx.wake(SWITCH)
                return True
        return False

    def _keep_reboot_jobs(self) -> Iterator[Deed]:
        waiting: dict[str, list[Listed]] = defaultdict(list)
        spent: list[Listed] = []
        for job in sorted(self._reboot_jobs, key=lambda each: int(each.JobID)):
            (waiting[job.Comment] if job.State == "PENDING" else spent).append(job)
        for choice, wishes in list(self._wishes.items()):
            mark = f"{zlib.crc32(hostlist.fold(choice).encode()):08x}"
            count = max(self._lacking(choice), 0)
            for switch in wishes[len(waiting[mark]) : count]:
                yield self._reboot_job(choice, switch, mark)
            del waiting[mark][:count]
        if ids := [job.JobID for some in (spent, *waiting.values()) for job in some]:
            yield "scancel", *ids

    def _reboot_job(self, choice: Choice, switch: Record, mark: str) -> Deed:
        node = self._shared[switch.node]
        its = self._site.nodes[node.name].partitions
        partition = next(p for p in self._site.partitions_of(slurm_link.SLURM) if p.name in its)
        others = [n for n, e in self._listed.items() if partition.name in e.partitions]
        flags = [f"--job-name={REBOOT_JOB}", f"--comment={mark}", f"--partition={partition.name}"]
        flags += ["--nodes=1", "--exclusive", "--no-requeue", "--chdir=/", "--output=/dev/null"]
        if excluded := set(others) - choice:
            flags.append(f"--exclude={hostlist.fold(excluded)}")
        # For as long as the node will be away, or backfill would fit it into a short gap.
        if limit_s := self._shape_of(switch).time_limit_s:
            away_s = limit_s + 2 * boots.usual_reboot_s(node)
            flags.append(f"--time={ceil(min(away_s, partition.max_time_s or away_s) / 60)}")
        return "sbatch", *flags, f"--wrap=sleep {_HOLD_S}"

    def _set(self, name: str, loan: str | None) -> str | None:
        self._loans[name] = loan
        node_service.set_fields(self._tx, {self._shared[name].id: {"loan": loan}})
        return loan
