"""Finds room for a job to start now, packed so that whole nodes and GPUs stay usable."""

from dataclasses import dataclass, field
from itertools import islice
from math import inf

from app.engine import placement
from app.engine.calendar import Calendar
from app.engine.model import Node, Placement
from app.engine.pools import Pool
from app.engine.venues import Venue

_FEW_NODES = 4  # looking at these again costs less than remembering how they failed


@dataclass(slots=True)
class _Walk:
    """A way through some nodes. What is free only shrinks, so no failure needs a second look."""

    nodes: list[Node]
    first: dict[float, int] = field(default_factory=dict)
    """By duration: the place of the first node that may still do."""
    too_long: dict[str, float] = field(default_factory=dict)
    """By node: a duration that it has failed."""
    hopeless_s: float = inf

    def begin(self, duration_s: float) -> int:
        """A node that fails a short job fails a longer one too."""
        if duration_s not in self.first:
            shorter = (place for each, place in self.first.items() if each < duration_s)
            self.first[duration_s] = max(shorter, default=0)
        return self.first[duration_s]

    def give_up(self, duration_s: float) -> None:
        """Only shorter jobs will walk again, and need not pass the nodes that suit none."""
        self.hopeless_s, too_long = duration_s, self.too_long
        self.nodes = [node for node in self.nodes if too_long.get(node.name) != 0]
        self.first.clear()


class Openings:
    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._packed: dict[Pool, list[Node]] = {}
        self._stock: dict[Pool, tuple[int, list[tuple[int, int, int, Node]]]] = {}
        """What the nodes had free, and how many allocations the pass had made by then."""
        self._roomy: dict[Venue, list[Node]] = {}
        self._walks: dict[tuple[Venue, bool], _Walk] = {}

    def has_room(self, venue: Venue) -> bool:
        """False if too little is free this instant, whatever the job's length. It is cheap."""
        if venue.overcommit:
            return True
        free = self._calendar.free
        millicpus, memory_mb, gpus = venue.least
        nodes = self._roomy.get(venue)
        if nodes is None:
            nodes = self._roomy[venue] = [
                node
                for cpu, memory, gpu, node in self._stock_of(venue.pool)
                if cpu >= millicpus and memory >= memory_mb and gpu >= gpus
            ]
        while nodes and free[nodes[-1].name][0] < millicpus:
            nodes.pop()
        return len(nodes) >= venue.shape.min_nodes

    def find(self, venue: Venue, duration_s: float) -> Placement | None:
        """Takes nothing. With a duration of 0, it looks past every claim on the future."""
        if venue.plain and len(nodes := self._in_packing_order(venue.pool)) <= _FEW_NODES:
            calendar = self._calendar
            for node in nodes:
                if calendar.plain_room(venue, node.name, duration_s):
                    return venue.plainly_on(node.name, calendar.free[node.name].gpu_indexes)
            return None
        if not self.has_room(venue):
            return None
        found = self._whole(venue, duration_s) if venue.whole_tasks else None
        if found is None and venue.shape.max_nodes > 1:
            return self._spread(venue, duration_s)
        return found

    def _whole(self, venue: Venue, duration_s: float) -> Placement | None:
        walk, calendar = self._walk(venue, spreading=False), self._calendar
        if duration_s >= walk.hopeless_s:
            return None
        nodes, too_long, free, now = walk.nodes, walk.too_long, calendar.free, calendar.now
        millicpus = 0 if venue.overcommit else venue.size.millicpus
        for place in range(walk.begin(duration_s), len(nodes)):
            node = nodes[place]
            name = node.name
            if too_long.get(name, inf) <= duration_s:
                continue
            if free[name][0] < millicpus > 0:
                too_long[name] = 0
                continue
            if venue.plain:
                fits = calendar.plain_room(venue, name, duration_s)
                found = venue.plainly_on(name, free[name].gpu_indexes) if fits else None
            else:
                room = calendar.room(venue, node, now, now + duration_s)
                found = placement.whole(venue.shape, node, room, venue.whole_tasks)
            if found:
                walk.first[duration_s] = place
                return found
            too_long[name] = duration_s if name in calendar.claims else 0
        walk.give_up(duration_s)
        return None

    def _spread(self, venue: Venue, duration_s: float) -> Placement | None:
        walk, calendar, shape = self._walk(venue, spreading=True), self._calendar, venue.shape
        if duration_s >= walk.hopeless_s:
            return None
        too_long, free, now = walk.too_long, calendar.free, calendar.now
        millicpus = 0 if venue.overcommit else venue.least.millicpus
        wanted = shape.max_nodes if placement.takes_all_it_can(shape) else shape.min_nodes
        offers, tasks = placement.Offers(shape), 0
        first = walk.begin(duration_s)
        for place, node in enumerate(islice(walk.nodes, first, None), start=first):
            name = node.name
            if too_long.get(name, inf) <= duration_s:
                continue
            if free[name][0] < millicpus > 0:
                too_long[name] = 0
                continue
            offer = venue.offer(node, calendar.room(venue, node, now, now + duration_s))
            if offer is None:
                too_long[name] = duration_s if name in calendar.claims else 0
                continue
            if not offers.by_node:
                walk.first[duration_s] = place
            offers.set(name, offer)
            tasks += offer.tasks
            enough = len(offers.by_node) >= wanted and tasks >= (shape.tasks or 0)
            if enough and (found := offers.placement()):
                return found
        if (found := offers.placement()) is None:
            walk.give_up(duration_s)
        return found

    def _walk(self, venue: Venue, *, spreading: bool) -> _Walk:
        walk = self._walks.get((venue, spreading))
        if walk is None:
            nodes = list(venue.pool) if venue.overcommit else self._roomy[venue].copy()
            shape, free = venue.shape, self._calendar.free
            if venue.overcommit:  # onto the least loaded CPUs
                nodes.sort(key=lambda node: -free[node.name].millicpus)
            if spreading and venue.share != placement.greatest_share(shape):
                # It takes from each node what is there, and the roomiest make the fewest.
                sign = -1 if shape.wants_gpus else 1
                nodes.sort(key=lambda n: (sign * len(free[n.name][2]), -free[n.name][0]))
            walk = self._walks[venue, spreading] = _Walk(nodes)
        return walk

    def _stock_of(self, pool: Pool) -> list[tuple[int, int, int, Node]]:
        """In packing order. It is taken again only now and then, so some of it may have gone."""
        free, used = self._calendar.free, self._calendar.allocations
        taken_at, stock = self._stock.get(pool, (0, None))
        if stock is None or used - taken_at > len(stock) // 16:
            nodes = self._in_packing_order(pool) if stock is None else [each[3] for each in stock]
            stock = [
                (left[0], left[1], len(left[2]), node)
                for node in nodes
                if (left := free[node.name])[0] > 0
            ]
            self._stock[pool] = (used, stock)
        return stock

    def _in_packing_order(self, pool: Pool) -> list[Node]:
        """Dedicated nodes first, then those with the fewest GPUs to strand, then the fullest."""
        nodes = self._packed.get(pool)
        if nodes is None:
            free = self._calendar.free
            nodes = self._packed[pool] = [node for node in pool.nodes if free[node.name][0] > 0]
            if len(nodes) > 1:
                nodes.sort(
                    key=lambda node: (
                        not node.dedicated_to,
                        node.gpus > 0,
                        len((left := free[node.name]).gpu_indexes),
                        left.millicpus == node.millicpus,
                        left.millicpus,
                    )
                )
        return nodes
