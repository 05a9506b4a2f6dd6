"""Chooses the running jobs to put back in the queue, so that as little work as possible is lost."""

from collections.abc import Container, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from app.engine import placement
from app.engine.calendar import OVERDUE_S, Calendar
from app.engine.changes import JobRunning, JobWaiting
from app.engine.model import Grant, Node, Owner, Placement, total
from app.engine.rules import ORDINARY
from app.engine.search import Slot
from app.engine.timeline import Timeline
from app.engine.venues import Venue

_MAX_TRIED_ALONE = 64
_MAX_LOOKS = 30_000
"""At nodes, in one pass. Jobs further back get an ordinary reservation until a later pass."""

Right = str | Grant
"""What a job preempts by: its QOS, or an emergency's grant."""


class Victim(NamedTuple):
    loss: float
    """Seconds since its checkpoint or its start, times the nodes' worth that it holds."""
    job_id: int


class Eviction(NamedTuple):
    loss: float
    victims: Sequence[Victim]
    slot: Slot


class Preemptor:
    """A job that is already stopping is a victim at no cost, so none is preempted needlessly."""

    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._state, self._policy = calendar.state, calendar.policy
        self._start = calendar.now + max(self._policy.grace_s, OVERDUE_S)
        self._ends: dict[int, float] = {}
        """Of the jobs that this pass has preempted."""
        self._freed: set[str] = set()
        """Their nodes."""
        self._looks = 0
        self._victims: dict[tuple[object, Right], list[tuple[list[Victim], Node]]] = {}
        self._hopeless: set[tuple[Venue, Right, float]] = set()
        self.urgent: Mapping[int, Grant] = {}

    def has_victims(self, job: JobWaiting, venue: Venue) -> bool:
        """A job that could be preempted itself preempts none, so that no two take turns."""
        right, names = self._right(job), job.shape.partitions
        exposed = (self._policy.is_preemptible(job.owner, name) for name in names)
        return (
            (job.job_id in self.urgent or not any(exposed))
            and (venue, right, job.shape.duration_s) not in self._hopeless
            and bool(self._victims_in(venue, right))
        )

    def stopping_on(self, slot: Slot) -> list[Victim]:
        held, running = self._state.held, self._state.running
        there = {job_id for each in slot.placement for job_id in held.get(each.node, ())}
        return [Victim(0, i) for i in sorted(there) if running[i].stopping or i in self._ends]

    def choose(self, job: JobWaiting, venue: Venue) -> Eviction | None:
        key = (venue, self._right(job), job.shape.duration_s)
        by_node = self._victims_in(venue, key[1])
        best = None
        if self._looks > _MAX_LOOKS:
            return None
        if venue.shape.max_nodes > 1:
            useful = (victims for victims, node in by_node if self._may_suit(venue, node, victims))
            every = sorted(set(chain.from_iterable(useful)))
            best = self._fewest(job, venue, self._useful_anyway(job, venue), every, settled=False)
        for victims, node in by_node if venue.whole_tasks else ():
            if best and victims[0].loss >= best.loss:
                break
            if not self._may_suit(venue, node, victims):
                continue
            # The cheapest jobs, taken one by one, may come to more than one larger job.
            for some in (victims, *([each] for each in victims[1:_MAX_TRIED_ALONE])):
                if not best or some[0].loss < best.loss:
                    found = self._fewest(job, venue, [node], some, settled=True)
                    best = found if found and (not best or found.loss < best.loss) else best
        if best is None:
            self._hopeless.add(key)
        return best

    def evict(self, eviction: Eviction) -> list[int]:
        """Frees the victims' room in the calendar. Returns those that must be told to stop."""
        told = []
        for _, job_id in eviction.victims:
            victim = self._state.running[job_id]
            for each in victim.allocations:
                if each.node in self._state.free:
                    self._release(self._calendar.timeline(each.node), victim, each.node)
                    self._calendar.changed.append(each.node)
                    self._freed.add(each.node)
            if not victim.stopping and job_id not in self._ends:
                told.append(job_id)
            self._ends[job_id] = self._start
        return told

    def _fewest(
        self,
        job: JobWaiting,
        venue: Venue,
        nodes: list[Node],
        victims: list[Victim],
        *,
        settled: bool,
    ) -> Eviction | None:
        """Takes the cheapest until the job fits, then lets off those that it can do without.

        Unless the nodes are `settled`, the job may use those of the victims as well.
        """

        def fit(gone: Sequence[Victim]) -> Placement | None:
            return self._fit(job, venue, nodes, gone, settled=settled)

        low, high = 0, 1
        while (found := fit(victims[:high])) is None:
            if high >= len(victims):
                return None
            low, high = high + 1, high * 2
        while low < high:
            middle = (low + high) // 2
            if fewer := fit(victims[:middle]):
                high, found = middle, fewer
            else:
                low = middle + 1
        nodes, settled = [venue.pool.by_name[each.node] for each in found], True
        on_them = {job_id for node in nodes for job_id in self._state.held.get(node.name, ())}
        chosen = [victim for victim in victims[:high] if victim.job_id in on_them]
        for victim in reversed(chosen.copy()):
            if victim.loss and (fewer := fit([each for each in chosen if each != victim])):
                found = fewer
                chosen.remove(victim)
        if not chosen:
            return None  # it fits that soon anyway
        return Eviction(sum(each.loss for each in chosen), chosen, Slot(self._start, venue, found))

    def _fit(
        self,
        job: JobWaiting,
        venue: Venue,
        nodes: list[Node],
        gone: Sequence[Victim],
        *,
        settled: bool,
    ) -> Placement | None:
        calendar, names = self._calendar, venue.pool.by_name
        without: dict[str, Timeline] = {}
        for _, job_id in gone:
            victim = self._state.running[job_id]
            for each in victim.allocations:
                if each.node in names:
                    if each.node not in without:
                        without[each.node] = calendar.timeline(each.node).copy()
                    self._release(without[each.node], victim, each.node)
        if not settled:
            nodes = list({n.name: n for n in (*nodes, *map(names.__getitem__, without))}.values())
        start, end = self._start, self._start + job.shape.duration_s
        self._looks += len(nodes)
        return placement.place(
            venue.shape, nodes, lambda n: calendar.room(venue, n, start, end, without.get(n.name))
        )

    def _useful_anyway(self, job: JobWaiting, venue: Venue) -> list[Node]:
        start, end, room = self._start, self._start + job.shape.duration_s, self._calendar.room
        nodes = [node for node in venue.pool if self._may_suit(venue, node, ())]
        self._looks += len(nodes) + len(venue.pool) // 10
        return [node for node in nodes if venue.offer(node, room(venue, node, start, end))]

    def _may_suit(self, venue: Venue, node: Node, gone: Sequence[Victim]) -> bool:
        """A quick test: whether it would have enough CPUs for a share of the job without these."""
        name, state = node.name, self._state
        steps = state.steps(name)
        if venue.overcommit or name in self._freed or (steps and steps[0][0] <= self._start):
            return True
        millicpus = state.free[name].millicpus
        for _, job_id in gone:
            millicpus += state.held[name][job_id].millicpus
        return millicpus >= venue.least.millicpus

    def _release(self, timeline: Timeline, victim: JobRunning, node: str) -> None:
        held = self._state.held[node][victim.job_id]
        end = self._ends.get(victim.job_id, victim.ends_at)
        if self._calendar.inside:
            end = min(end, self._calendar.inside.ends_at)
        timeline.take(self._start, end, (-held.millicpus, -held.memory_mb, -len(held.gpu_indexes)))

    def _right(self, job: JobWaiting) -> Right:
        grant = self.urgent.get(job.job_id)
        return grant if grant and grant.kind == "preemption" else job.owner.qos

    def _victims_in(self, venue: Venue, by: Right) -> list[tuple[list[Victim], Node]]:
        """Each node's, cheapest first, and the node with the cheapest first."""
        key = (venue.pool, by)
        if key not in self._victims:
            found, exposed = [], self._exposed_nodes(by)
            for node in (each for each in venue.pool if each.name in exposed):
                running = (self._state.running[i] for i in self._state.held.get(node.name, ()))
                if victims := sorted(filter(None, (self._victim(j, by, node) for j in running))):
                    found.append((victims, node))
            self._victims[key] = sorted(found, key=lambda each: each[0][0])
        return self._victims[key]

    def _exposed_nodes(self, by: Right) -> Container[str]:
        """Those with a job that its QOS or its partition does not keep safe."""
        state, policy = self._state, self._policy
        if not isinstance(by, str):
            return state.held
        outranked = policy.qos.get(by, ORDINARY).preempts
        return {
            each.node
            for (owner, partition), its_jobs in state.counted.items()
            if isinstance(owner, Owner)
            and (owner.qos in outranked or policy.is_preemptible(owner, str(partition)))
            for job_id in its_jobs
            for each in state.running[job_id].allocations
        }

    def _victim(self, job: JobRunning, by: Right, node: Node) -> Victim | None:
        policy = self._policy
        # A job that cannot be requeued is put out only where it chose to be preemptible.
        if isinstance(by, str):
            outranked = job.requeue and job.owner.qos in policy.qos.get(by, ORDINARY).preempts
        else:
            account = self._state.account(job.owner.account)
            outranked = job.requeue and not by.is_for(job.owner.user, account, (job.partition,))
        if not (outranked or policy.is_preemptible(job.owner, job.partition)):
            return None
        own = job.emergency_id and self._state.grants.get(job.emergency_id)
        if own and self._calendar.now < own.ends_at:
            return None
        if job.stopping:
            return Victim(0, job.job_id)
        unsaved_s = max(self._calendar.now - job.saved_at, 0)
        spares = policy.partitions.get(job.partition, ORDINARY).spares_unsaved_work
        if spares is None:
            partition = self._state.partitions.get(job.partition)
            spares = bool(partition and partition.overcommit)
        if spares and unsaved_s > policy.checkpoint_age_s:
            return None
        home = self._state.nodes.get(job.allocations[0].node)
        size, host = total(job.allocations), home.node if home else node
        share = max(size.millicpus / host.millicpus, size.gpus / (host.gpus or 1))
        return Victim((unsaved_s + 1) * share, job.job_id)
