"""What a pass publishes, from which a waiting job's reason is worked out on request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from app.engine.model import Free, Node, Shape
from app.engine.placement import place
from app.engine.pools import pools_for


class Blocker(NamedTuple):
    kind: Literal["resources", "priority", "unavailable"]
    job_id: int | None = None
    """The first job of the shape, for `resources`; the job ahead of it, for `priority`."""


@dataclass(frozen=True)
class Outlook:
    blockers: Mapping[str, Blocker] = field(default_factory=dict)
    """By shape key."""
    throttled_arrays: frozenset[int] = frozenset()
    kept_nodes: frozenset[str] = frozenset()
    """Those with room to spare that a waiting job has first claim on."""

    def to_json(self) -> dict[str, Any]:
        return {
            "blockers": {key: list(blocker) for key, blocker in self.blockers.items()},
            "throttled_arrays": sorted(self.throttled_arrays),
            "kept_nodes": sorted(self.kept_nodes),
        }

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Self:
        return cls(
            {key: Blocker(*parts) for key, parts in plain.get("blockers", {}).items()},
            frozenset(plain.get("throttled_arrays", ())),
            frozenset(plain.get("kept_nodes", ())),
        )


def explain(
    outlook: Outlook, job_id: int, array_id: int | None, shape: Shape, labels: Mapping[int, str]
) -> str:
    """Why a job waits, in a sentence. `labels` names the jobs that the outlook mentions."""
    if array_id in outlook.throttled_arrays:
        return "Its array already has as many tasks running as its % limit allows."
    blocker = outlook.blockers.get(shape.key)
    where = " or ".join(shape.partitions)
    if blocker is None:
        return "Waiting for the scheduler's next pass."
    if blocker.kind == "unavailable":
        return (
            f"Too few nodes in {where} can run it now: the ones that suit it are drained, down or "
            f"not running {shape.os.title()}, or the partition has changed since it was submitted."
        )
    if blocker.job_id not in (None, job_id):
        label = labels.get(blocker.job_id or 0, blocker.job_id)
        return f"Job {label} is ahead of it for the same nodes in {where}."
    what = "CPUs, memory or GPUs" if shape.wants_gpus else "CPUs or memory"
    return f"Waiting for running jobs to free enough {what} in {where}."


def starts_now(
    outlook: Outlook, shape: Shape, usable: Iterable[Node], free: Mapping[str, Free]
) -> bool:
    """Whether a job of this shape, joining the back of the queue, would start at once."""
    nodes = [node for node in usable if node.os == shape.os and node.name not in outlook.kept_nodes]
    return any(
        place(shape, pool, lambda node: free[node.name])
        for partition in shape.partitions
        for pool in pools_for(shape, partition, nodes)
    )
