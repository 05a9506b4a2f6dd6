"""The state machine: requested, draining, flag_written, rebooting, verified.

A step is a change of rows alone, so a crash leaves it either taken or not. The node acts on a boot
order, which holds for one boot, so repeating a step cannot reboot it twice.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median

from sqlalchemy import select

from app.formats import units
from app.inventory import boots, nodes
from app.inventory.models import Listening
from app.inventory.models import nodes as node_table
from app.jobs import holdings
from app.jobs.models import jobs
from app.platform.database import Record, Tx
from app.platform.isolation import isolating
from app.platform.wakeups import POWER, SWITCH
from app.policy import versions
from app.policy.switching import Switching
from app.switching import records
from app.switching.models import switches

FLAG_TIMEOUT_S = 60
LEAST_TIMEOUT_S = 60
REBOOTS_REMEMBERED = 5

_ESSENTIALS = select(*switches.c["id", "node_id", "to_os"]).where(switches.c.live)


def advance(tx: Tx) -> None:
    """Takes each switch one step on, if it can go. A step that leads to another asks for it."""
    tx.lock(nodes.QUEUE_LOCK)
    under_way = records.live(tx)
    hosts = nodes.find_all(tx, under_way)
    rules = versions.in_force(tx).policy.switching
    room = rules.max_at_once - sum(row.began_at is not None for row in under_way.values())
    busy = {held.node for _, held in holdings.on_nodes(tx, [row.id for row in hosts.values()])}
    begun: set[int] = set()

    def step(rows: Sequence[Record]) -> Sequence[Record]:
        for row in rows:
            switch = _Switch(tx, row, hosts[row.node], rules)
            if row.began_at:
                switch.go_on()
            elif switch.wait(busy=row.node in busy, has_room=len(begun - {row.id}) < room):
                begun.add(row.id)
        return rows

    readable = {row.id for row in under_way.values()}
    damaged = [row for row in tx.run(_ESSENTIALS) if row.id not in readable]
    damaged += isolating(step, list(under_way.values()), undo=tx)[1]
    for row in damaged:
        _give_up(tx, row, "The records of its switch are damaged.")


class _Switch:
    def __init__(self, tx: Tx, row: Record, node: Record, rules: Switching) -> None:
        self.tx, self.row, self.node, self.rules = tx, row, node, rules

    def wait(self, *, busy: bool, has_room: bool) -> bool:
        """Returns whether it has begun."""
        tx, row, node = self.tx, self.row, self.node
        if obstacle := self._obstacle():
            records.end(tx, row, "dropped", problem=obstacle)
        elif node.slurm_state and node.loan != "lent":
            return False  # a reboot job waits for it, in Slurm's queue
        elif busy:
            if row.state != "draining":
                records.change(tx, row, state="draining")
        elif row.due and has_room and node.online and self._is_still_wanted():
            records.change(tx, row, began_at=tx.now, tries=1)
            self._write_flag()
            return True
        return False

    def go_on(self) -> None:
        tx, row, node = self.tx, self.row, self.node
        order = boots.order_of(tx, node.id)
        if node.online and node.boot_id != row.boot_id:
            self._verify()
        elif order and order.error:
            self._go_wrong(f"Its agent says: {order.error}", cycling_may_help=order.reboot)
        elif row.state == "draining" and order and order.answered:
            records.change(tx, row, state="flag_written", flag_written_at=tx.now)
            tx.wake(SWITCH)
        elif row.state == "flag_written":
            self._reboot()
        elif row.power == "wanted":
            tx.wake(POWER)
        elif row.step_at > tx.now:  # the clock has stepped back
            records.change(tx, row, step_at=tx.now)
        elif self._waited_s() >= self._timeout_s():
            self._time_out()

    def _obstacle(self) -> str | None:
        row, node = self.row, self.node
        if node.service == "retired":
            return "The node was retired."
        if node.os == row.to_os:
            return f"The node came up in {row.to_os.title()} by other means."
        if row.to_os not in node.bootable:
            return f"The node can no longer boot {row.to_os.title()}."
        if node.online and not node.may_reboot:
            return "The node's agent may no longer reboot it."
        return None

    def _is_still_wanted(self) -> bool:
        """The next pass may not have dropped it yet."""
        row, node = self.row, self.node
        if row.requested_by:
            return True
        state = self.tx.run(select(jobs.c.state).where(jobs.c.id == row.job_id)).scalar()
        return node.service == "active" and not node.pinned and state in (None, "pending")

    def _write_flag(self) -> None:
        boots.order(self.tx, self.node, self.row.to_os, reboot=False)
        self._await("draining", online=self.node.online)

    def _reboot(self) -> None:
        boots.order(self.tx, self.node, self.row.to_os, reboot=True)
        self._await("rebooting", online=False)

    def _cycle_power(self) -> None:
        boots.withdraw(self.tx, self.node.id)
        records.change(self.tx, self.row, power="wanted")
        self._await("rebooting", online=False)
        self.tx.wake(POWER)

    def _await(self, state: str, *, online: bool) -> None:
        tx, row, node = self.tx, self.row, self.node
        records.change(
            tx,
            row,
            state=state,
            boot_id=node.boot_id,
            step_at=tx.now,
            rebooting_at=row.rebooting_at or (tx.now if state == "rebooting" else None),
            expected_at=tx.now + timedelta(seconds=boots.usual_reboot_s(node)),
        )
        nodes.set_fields(tx, {node.id: {"held_as": "rebooting", "online": online}})

    def _verify(self) -> None:
        tx, row, node = self.tx, self.row, self.node
        if node.os != row.to_os:
            self._go_wrong(f"It came up in {node.os.title()}, not {row.to_os.title()}.")
            return
        reboot_s = None
        if row.problem is None and row.rebooting_at and self._listened_since(row.began_at):
            reboot_s = max((tx.now - row.began_at).total_seconds(), 0.001)
        records.change(tx, row, reboot_s=reboot_s)
        known = {"learned_reboot_s": self._learned_s(), "booted_for_job_id": row.job_id}
        records.end(tx, row, "verified", known)

    def _learned_s(self) -> float | None:
        """Of the way back, or else of either way."""
        timed = select(switches.c.reboot_s).where(
            switches.c.node_id == self.node.id, switches.c.reboot_s.is_not(None)
        )
        for query in (timed.where(switches.c.to_os == self.row.from_os), timed):
            latest = query.order_by(switches.c.id.desc()).limit(REBOOTS_REMEMBERED)
            if times := self.tx.run(latest).scalars().all():
                return float(median(times))
        return None

    def _listened_since(self, moment: datetime) -> bool:
        stretch = self.tx.get(Listening, 1)
        return stretch is None or stretch.since <= moment

    def _waited_s(self) -> float:
        """While the API could have heard the node: the server's downtime is not its fault."""
        stretch = self.tx.get(Listening, 1)
        if stretch is None:
            return 0
        since: datetime = max(self.row.step_at, stretch.since)
        return (stretch.until - since).total_seconds()

    def _timeout_s(self) -> float:
        if self.row.state == "draining":
            return FLAG_TIMEOUT_S
        # A few quick reboots must not make the time that the admin gave too long to wait.
        usual_s = max(boots.usual_reboot_s(self.node), self.node.reboot_time_s or 0)
        return self.rules.timeout_s or max(3 * usual_s, LEAST_TIMEOUT_S)

    def _time_out(self) -> None:
        row, waited = self.row, units.human_duration(round(self._timeout_s()))
        if row.power == "sent":
            # The worker died with the request in hand. Had it gone out, the node would be up.
            self._cycle_power()
        elif row.state == "draining":
            self._go_wrong(f"Its agent did not write the boot flag within {waited}.")
        else:
            self._go_wrong(f"It did not come back within {waited}.")

    def _go_wrong(self, problem: str, *, cycling_may_help: bool = True) -> None:
        tx, row, node = self.tx, self.row, self.node
        answers = node.online and node.boot_id != row.boot_id
        # A power cycle may have revived a node that had hung before its flag was written.
        revived = answers and row.power and not row.flag_written_at and row.state == "rebooting"
        records.change(tx, row, problem=problem)
        if row.tries <= self.rules.retries or revived:
            records.change(tx, row, tries=row.tries + 1)
            if row.power == "wanted":
                records.change(tx, row, power=None)
            if answers or row.state == "draining":
                self._write_flag()
            else:
                self._reboot()
        elif cycling_may_help and node.bmc and not node.mock and row.power is None:
            self._cycle_power()
        else:
            cycled = " Its power was cycled too." if row.power else ""
            tried = f"after {units.plural(row.tries, 'attempt')}"
            _give_up(tx, row, f"{problem.rstrip('.')}, {tried}.{cycled}")


def _give_up(tx: Tx, row: Record, problem: str) -> None:
    reason = f"It failed to switch to {row.to_os.title()}. {problem}"
    records.end(tx, row, "failed", {"service": "down", "reason": reason}, problem=problem)
    # If the node is there after all, it says so.
    its_agent = select(node_table.c.agent_id).where(node_table.c.id == row.node_id)
    nodes.call_census(tx, tx.run(its_agent).scalars().all())


def note_power_cycle(tx: Tx, switch_id: int, error: str | None) -> None:
    tx.lock(nodes.QUEUE_LOCK)
    for row in records.live(tx).values():
        if row.id != switch_id or row.power != "sent":
            continue
        records.change(tx, row, power="refused" if error else "done", step_at=tx.now)
        node = nodes.require(tx, row.node)
        if error and not (node.online and node.boot_id != row.boot_id):
            _give_up(tx, row, f"{row.problem} Its power could not be cycled: {error}")
