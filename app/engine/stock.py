"""The nodes of a pool that have CPUs free now, in the order that packs them best."""

from app.engine.calendar import Calendar
from app.engine.model import Node
from app.engine.pools import Pool
from app.engine.timeline import Level

_SHELF = 128


def in_packing_order(calendar: Calendar, pool: Pool) -> list[Node]:
    """Dedicated nodes first, then those with the fewest GPUs to strand, then the fullest."""
    free = calendar.free
    nodes = [node for node in pool.nodes if free[node.name][0] > 0]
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


class Stock:
    """Kept in shelves, so that a job looks only as far as it must, and never at a full node."""

    def __init__(self, calendar: Calendar, nodes: list[Node]) -> None:
        self._calendar = calendar
        self._shelves = [nodes[first : first + _SHELF] for first in range(0, len(nodes), _SHELF)]
        self._shelf_of = {node.name: place // _SHELF for place, node in enumerate(nodes)}
        self._counted: dict[int, list[tuple[int, int, int, Node]]] = {}
        self._changes_seen = len(calendar.changed)

    def __len__(self) -> int:
        return len(self._shelves)

    def with_room(self, shelf: int, need: Level) -> list[Node]:
        changed, free = self._calendar.changed, self._calendar.free
        if self._changes_seen < len(changed):
            for name in changed[self._changes_seen :]:
                self._counted.pop(self._shelf_of.get(name, -1), None)
            self._changes_seen = len(changed)
        if shelf not in self._counted:
            self._counted[shelf] = [
                (left[0], left[1], len(left[2]), node)
                for node in self._shelves[shelf]
                if (left := free[node.name])[0] > 0
            ]
        millicpus, memory_mb, gpus = need
        return [
            node
            for cpu, memory, gpu, node in self._counted[shelf]
            if cpu >= millicpus and memory >= memory_mb and gpu >= gpus
        ]
