"""Finds room for a job to start now, packed so that whole nodes and GPUs stay usable."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from math import inf

from app.engine import placement
from app.engine.calendar import Calendar
from app.engine.model import Node, Placement
from app.engine.pools import Pool
from app.engine.stock import Stock, in_packing_order
from app.engine.venues import Venue

_FEW_NODES = 4  # looking at these again costs less than remembering how they failed


@dataclass(slots=True)
class _Walk:
    """A way through some nodes. What is free only shrinks, so no failure needs a second look."""

    to_come: Iterator[Node]
    nodes: list[Node] = field(default_factory=list)
    first: dict[float, int] = field(default_factory=dict)
    """By duration: the place of the first node that may still do."""
    too_long: dict[str, float] = field(default_factory=dict)
    """By node: a duration that it has failed."""
    hopeless_s: float = inf

    def untried(self, duration_s: float) -> Iterator[tuple[int, Node]]:
        """A node that fails a short job fails a longer one too."""
        shorter = (place for each, place in self.first.items() if each <= duration_s)
        nodes, too_long = self.nodes, self.too_long
        for place in range(max(shorter, default=0), len(nodes)):
            if too_long.get(nodes[place].name, inf) > duration_s:
                yield place, nodes[place]
        for node in self.to_come:
            nodes.append(node)
            yield len(nodes) - 1, node

    def give_up(self, duration_s: float) -> None:
        """Only shorter jobs will walk again, and need not pass the nodes that suit none."""
        self.hopeless_s, too_long = duration_s, self.too_long
        self.nodes = [node for node in self.nodes if too_long.get(node.name) != 0]
        self.first.clear()


class Openings:
    def __init__(self, calendar: Calendar) -> None:
        self._calendar = calendar
        self._packed: dict[Pool, list[Node]] = {}
        self._stocks: dict[Pool, Stock] = {}
        self._walks: dict[tuple[Venue, bool], _Walk] = {}

    def find(self, venue: Venue, duration_s: float) -> Placement | None:
        """Takes nothing. With a duration of 0, it looks past every claim on the future."""
        calendar, nodes = self._calendar, self._packed.get(venue.pool)
        if nodes is None:
            nodes = self._packed[venue.pool] = in_packing_order(calendar, venue.pool)
        if venue.plain and len(nodes) <= _FEW_NODES:
            for node in nodes:
                if calendar.plain_room(venue, node.name, duration_s):
                    return venue.plainly_on(node.name, calendar.free[node.name].gpu_indexes)
            return None
        if len(nodes) < venue.shape.min_nodes and not venue.overcommit:
            return None
        found = self._whole(venue, duration_s) if venue.whole_tasks else None
        if found is None and venue.shape.max_nodes > 1:
            return self._spread(venue, duration_s)
        return found

    def _whole(self, venue: Venue, duration_s: float) -> Placement | None:
        walk, calendar = self._walk(venue, spreading=False), self._calendar
        if duration_s >= walk.hopeless_s:
            return None
        free, now = calendar.free, calendar.now
        millicpus = 0 if venue.overcommit else venue.size.millicpus
        for place, node in walk.untried(duration_s):
            name = node.name
            if free[name][0] < millicpus > 0:
                walk.too_long[name] = 0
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
            walk.too_long[name] = duration_s if name in calendar.claims else 0
        walk.give_up(duration_s)
        return None

    def _spread(self, venue: Venue, duration_s: float) -> Placement | None:
        walk, calendar, shape = self._walk(venue, spreading=True), self._calendar, venue.shape
        if duration_s >= walk.hopeless_s:
            return None
        free, now, offers = calendar.free, calendar.now, placement.Offers(shape)
        millicpus = 0 if venue.overcommit else venue.least.millicpus
        wanted = shape.max_nodes if placement.takes_all_it_can(shape) else shape.min_nodes
        for place, node in walk.untried(duration_s):
            name = node.name
            if free[name][0] < millicpus > 0:
                walk.too_long[name] = 0
                continue
            offer = venue.offer(node, calendar.room(venue, node, now, now + duration_s))
            if offer is None:
                walk.too_long[name] = duration_s if name in calendar.claims else 0
                continue
            if not offers.by_node:
                walk.first[duration_s] = place
            offers.set(name, offer)
            if len(offers.by_node) >= wanted and (found := offers.placement()):
                return found
        if (found := offers.placement()) is None:
            walk.give_up(duration_s)
        return found

    def _walk(self, venue: Venue, *, spreading: bool) -> _Walk:
        walk = self._walks.get((venue, spreading))
        if walk is None:
            shape, free, nodes = venue.shape, self._calendar.free, self._with_room(venue, spreading)
            if spreading and venue.share != placement.greatest_share(shape):
                # It takes from each node what is there, and the roomiest make the fewest.
                sign = -1 if shape.wants_gpus else 1
                nodes = iter(
                    sorted(nodes, key=lambda n: (sign * len(free[n.name][2]), -free[n.name][0]))
                )
            walk = self._walks[venue, spreading] = _Walk(nodes)
        return walk

    def _with_room(self, venue: Venue, spreading: bool) -> Iterator[Node]:
        pool, free = venue.pool, self._calendar.free
        if venue.overcommit:  # onto the least loaded CPUs
            return iter(sorted(pool, key=lambda node: -free[node.name].millicpus))
        if pool not in self._stocks:
            self._stocks[pool] = Stock(self._calendar, self._packed[pool])
        stock, need = self._stocks[pool], venue.least
        if not spreading:
            need = need._replace(millicpus=venue.size.millicpus)
        return chain.from_iterable(stock.with_room(shelf, need) for shelf in range(len(stock)))
