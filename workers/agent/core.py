"""The agent's decisions, with no I/O, no threads and no clock.

Each request leaves in a `Ticket`, and its answer comes back with that ticket. An answer may be
late, repeated or missing: to retry, ask for the next request of the same kind.
"""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

from app.protocol import (
    HEARTBEAT_S,
    MAX_CHUNK_BYTES,
    MAX_FACTS,
    WARNING_SIGNALS,
    AttemptFact,
    BootFact,
    BootOrder,
    Census,
    MachineFact,
    NodeFact,
    Order,
    Orders,
    OutputReceipt,
    Report,
    Watch,
)
from workers.agent.booting import Boots, MachineBoots
from workers.agent.runner import Observation, Runner

# Short turns keep a quiet job's output live beside a noisy one's.
CHUNK_BYTES = MAX_CHUNK_BYTES // 4
# Early, so that a slow request still arrives within the promised interval.
HEARTBEAT_SHARE = 0.8
NO_RECORD = "The node has no record of this attempt."
OTHER_OS = "Its node has rebooted into another OS."

Request = TypeVar("Request")


@dataclass(frozen=True, slots=True)
class Ticket(Generic[Request]):
    """A request, numbered in the order of issue."""

    number: int
    request: Request


@dataclass(frozen=True, slots=True)
class Upload:
    attempt_id: int
    offset: int
    data: bytes


@dataclass(slots=True)
class _Attempt:
    seen: Observation | None = None
    held_bytes: int = 0
    output_closed: bool = False
    last_receipt: int = 0
    read_at: float = -math.inf
    """Of the latest reading that was passed on, until the server asks for another."""

    @property
    def ended(self) -> bool:
        return self.seen is not None and self.seen.fact.outcome is not None

    @property
    def owes_output(self) -> bool:
        if self.seen is None or self.output_closed:
            return False
        return self.held_bytes < self.seen.output_bytes


class Core:
    """Makes a runner's attempts match the server's orders, and says what to tell the server."""

    def __init__(self, runner: Runner, now: float, boots: Boots | None = None) -> None:
        self._runner = runner
        self._boots = boots or MachineBoots(runner)
        self._unreported_boots: dict[str, BootFact] = {}
        self._attempts = {attempt_id: _Attempt() for attempt_id in runner.recover(now)}
        self._issued = 0
        self._epoch: int | None = None
        self._revision = 0
        self._orders_accepted_after = 0
        self._census_accepted_after = 0
        self._shutting_down = False
        # Attempts whose end was acknowledged while a watch that predates it may be in flight.
        self._settled: set[int] = set()
        # Attempts that a census left out and that are not dead yet.
        self._evicted: set[int] = set()
        self._unreported_nodes: dict[str, NodeFact] = {}
        # For each attempt with news, the last ticket that is too old to carry it.
        self._unreported: dict[int, int] = {}
        self._upload_turns: dict[int, None] = {}
        self._machine: MachineFact | None = None
        self._unreported_machine: MachineFact | None = None
        self._heartbeat_s = HEARTBEAT_S
        self._reading_s = 0.0
        self.heartbeat_at = now

    def poll(self, now: float) -> None:
        """Take in the runner's news. Call after any event, and at `wake_at`."""
        for observation in self._runner.poll(now):
            self._observe(observation)
        if not self._shutting_down:
            self._unreported_nodes |= {node.name: node for node in self._boots.poll(now)}

    def describe_machine(self, machine: MachineFact) -> None:
        """A fault is reported each time, since an admin may have resumed the node."""
        if machine != self._machine or machine.health_fault:
            self._machine = self._unreported_machine = machine

    def wake_at(self) -> float:
        return min(
            self._runner.wake_at(), math.inf if self._shutting_down else self._boots.wake_at()
        )

    def shut_down(self) -> None:
        """End every attempt and take no more orders."""
        self._shutting_down = True
        self._unreported_nodes.clear()
        self._runner.shut_down()

    def is_running_anything(self) -> bool:
        return bool(self._evicted) or not all(each.ended for each in self._attempts.values())

    def is_idle(self) -> bool:
        """Whether every attempt has ended and the server knows it."""
        return not self._attempts and not self._evicted

    def next_watch(self) -> Ticket[Watch] | None:
        return None if self._shutting_down else self._issue(Watch(self._epoch, self._revision))

    def accept_orders(self, ticket: Ticket[Watch], answer: Orders, now: float) -> None:
        if self._shutting_down or ticket.number <= self._orders_accepted_after:
            return
        self._orders_accepted_after = self._issued
        self._epoch, self._revision = answer.epoch, answer.revision
        self._reading_s = answer.reading_s
        if answer.heartbeat_s != self._heartbeat_s:
            self._heartbeat_s, self.heartbeat_at = answer.heartbeat_s, now
        if answer.census is not None:
            self._take_census(answer.census, now)
        for order in answer.orders:
            self._obey(order, now)
        for boot in answer.boots:
            self._obey_boot(boot, now)
        # Every watch issued so far is now void, and a later one is answered by a server that
        # knows of these ends, so nothing can order them to start again.
        self._settled.clear()

    def next_report(self, now: float) -> Ticket[Report] | None:
        """The facts not yet acknowledged, or a heartbeat if one is due."""
        nodes = [] if self._evicted else list(islice(self._unreported_nodes.values(), MAX_FACTS))
        facts = [self._fact(each, now) for each in islice(self._unreported, MAX_FACTS)]
        boots = list(islice(self._unreported_boots.values(), MAX_FACTS))
        machine = self._machine if nodes else self._unreported_machine
        if not (nodes or facts or boots or machine) and now < self.heartbeat_at:
            return None
        return self._issue(Report(self._runner.boot_id, self._epoch, nodes, facts, boots, machine))

    def acknowledge(self, ticket: Ticket[Report], now: float) -> None:
        self.heartbeat_at = now + self._heartbeat_s * HEARTBEAT_SHARE
        if ticket.number > self._census_accepted_after:
            for node in ticket.request.nodes:
                if self._unreported_nodes.get(node.name) == node:
                    del self._unreported_nodes[node.name]
        if ticket.request.machine is self._unreported_machine:
            self._unreported_machine = None
        if told := set(ticket.request.boots):
            untold = self._unreported_boots.items()
            self._unreported_boots = {name: fact for name, fact in untold if fact not in told}
        for fact in ticket.request.attempts:
            if fact.attempt_id not in self._attempts:
                continue
            if fact.outcome is not None:
                self._drop(fact.attempt_id)
                self._settled.add(fact.attempt_id)
                self._runner.forget(fact.attempt_id)
            elif self._unreported.get(fact.attempt_id, ticket.number) < ticket.number:
                del self._unreported[fact.attempt_id]

    def next_upload(self) -> Ticket[Upload] | None:
        """One chunk of output. Attempts take turns."""
        while self._upload_turns:
            attempt_id = next(iter(self._upload_turns))
            attempt = self._attempts[attempt_id]
            if data := self._runner.read_output(attempt_id, attempt.held_bytes, CHUNK_BYTES):
                self._upload_turns[attempt_id] = self._upload_turns.pop(attempt_id)
                return self._issue(Upload(attempt_id, attempt.held_bytes, data))
            # The spool is gone, and waiting for it would hold back the end for ever.
            attempt.output_closed = True
            self._review_output(attempt_id)
        return None

    def accept_receipt(self, ticket: Ticket[Upload], receipt: OutputReceipt) -> None:
        attempt = self._attempts.get(ticket.request.attempt_id)
        if attempt is None or ticket.number <= attempt.last_receipt:
            return
        attempt.last_receipt = ticket.number
        attempt.held_bytes = receipt.size_bytes
        attempt.output_closed |= receipt.closed
        self._review_output(ticket.request.attempt_id)

    def _issue(self, request: Request) -> Ticket[Request]:
        self._issued += 1
        return Ticket(self._issued, request)

    def _take_census(self, census: Census, now: float) -> None:
        self._census_accepted_after = self._issued
        described = map(self._boots.describe, census.nodes)
        self._unreported_nodes = {node.name: node for node in described if node}
        for attempt_id in sorted(self._attempts.keys() - census.attempt_ids):
            if self._drop(attempt_id).ended:
                self._runner.forget(attempt_id)
            else:
                self._evicted.add(attempt_id)
                self._runner.stop(attempt_id, now)
        for attempt_id, attempt in self._attempts.items():
            # A server restored from a backup holds less than it said. Resending one byte asks.
            if attempt.held_bytes:
                attempt.held_bytes -= 1
                self._review_output(attempt_id)

    def _obey(self, order: Order, now: float) -> None:
        attempt_id = order.attempt_id
        if attempt_id in self._settled:
            return
        if attempt_id in self._evicted:
            # Wanted after all, but too late to save: report its end when that comes.
            self._attempts.setdefault(attempt_id, _Attempt())
        elif attempt_id not in self._attempts:
            self._attempts[attempt_id] = _Attempt()
            self._begin(order, now)
        elif order.stop and not _warns(order):
            self._runner.stop(attempt_id, now)
        else:
            self._runner.set_time_limit(attempt_id, order.time_limit_s)
            self._pass_on_warning(order, now)
            if order.signals:
                self._runner.signal(attempt_id, order.signals)
            self._attempts[attempt_id].read_at = -math.inf
            self._runner.look(now)

    def _obey_boot(self, order: BootOrder, now: float) -> None:
        if fact := self._boots.obey(order, self.is_running_anything(), now):
            self._unreported_boots[order.node] = fact
            if order.reboot and fact.error is None:
                self._unreported_nodes.pop(order.node, None)

    def _begin(self, order: Order, now: float) -> None:
        if _warns(order) and order.elapsed_s is not None and self._runner.resume(order, now):
            self._pass_on_warning(order, now)
        elif order.stop:
            self._observe(Observation(AttemptFact(order.attempt_id, None, "stopped"), now))
        elif self._runner.os_of(NodeFact(order.launch.node, order.launch.os)) != order.launch.os:
            lost = AttemptFact(order.attempt_id, None, "lost", message=OTHER_OS)
            self._observe(Observation(lost, now))
        elif order.elapsed_s is None:
            self._runner.start(order, now)
        elif not self._runner.resume(order, now):
            lost = AttemptFact(order.attempt_id, None, "lost", message=NO_RECORD)
            self._observe(Observation(lost, now))

    def _pass_on_warning(self, order: Order, now: float) -> None:
        if order.warning and _warns(order):
            self._runner.warn(order.attempt_id, order.warning, max(0.0, order.grace_s), now)

    def _observe(self, observation: Observation) -> None:
        attempt_id = observation.fact.attempt_id
        attempt = self._attempts.get(attempt_id)
        if observation.fact.outcome is not None:
            self._evicted.discard(attempt_id)
            if attempt is None:
                self._runner.forget(attempt_id)
        if attempt is None:
            return
        if self._is_news(attempt, observation):
            self._unreported[attempt_id] = self._issued
            if observation.fact.reading:
                attempt.read_at = observation.at
        attempt.seen = observation
        self._review_output(attempt_id)

    def _is_news(self, attempt: _Attempt, observation: Observation) -> bool:
        if attempt.seen is None:
            return True
        old, new = attempt.seen.fact, observation.fact
        # A GPU's use is of one moment, and from a few moments a busy one may look idle.
        may_wait = new.reading is not None and not new.reading.gpus
        if may_wait and observation.at - attempt.read_at < self._reading_s:
            new = replace(new, elapsed_s=old.elapsed_s, usage=old.usage, reading=old.reading)
        return new != old

    def _review_output(self, attempt_id: int) -> None:
        attempt = self._attempts[attempt_id]
        if attempt.owes_output:
            self._upload_turns.setdefault(attempt_id)
            return
        self._upload_turns.pop(attempt_id, None)
        if attempt.ended:
            self._unreported[attempt_id] = self._issued

    def _fact(self, attempt_id: int, now: float) -> AttemptFact:
        attempt = self._attempts[attempt_id]
        assert attempt.seen is not None
        fact = replace(attempt.seen.fact, age_s=max(0.0, now - attempt.seen.at))
        if attempt.owes_output:
            return replace(fact, outcome=None, exit_code=None, message=None, fault=None)
        return fact

    def _drop(self, attempt_id: int) -> _Attempt:
        self._unreported.pop(attempt_id, None)
        self._upload_turns.pop(attempt_id, None)
        return self._attempts.pop(attempt_id)


def _warns(order: Order) -> bool:
    """A signal that this agent does not know leaves a plain stop, so the node is still freed."""
    return order.stop and order.warning in WARNING_SIGNALS
