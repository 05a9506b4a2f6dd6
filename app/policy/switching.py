"""The policy's rules for dual-boot nodes."""

from typing import Annotated

from pydantic import Field

from app.inventory.schemas import Os
from app.platform.schemas import Input
from app.policy.values import Count, Seconds, Time


class Switching(Input):
    min_stay_s: Seconds = 0
    """How long a node stays in an OS before the queue may take it to the other."""
    floor: Annotated[dict[Os, Count], Field(max_length=10)] = {}
    """How many dual-boot nodes are kept in each OS."""
    max_at_once: Annotated[int, Field(ge=1, le=100_000)] = 8
    """How many nodes may be rebooting."""
    retries: Annotated[int, Field(ge=0, le=10)] = 1
    """Of a switch that goes wrong, before the node's power is cycled."""
    timeout_s: Time | None = None
    """How long a reboot may take. Absent: three times the node's usual time, or a minute if
    that is more."""
