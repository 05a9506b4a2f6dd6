from typing import Literal

from pydantic import BaseModel

Grouping = Literal["account", "user", "partition", "gpu_type"]


class Usage(BaseModel):
    """Resources held, whether or not the job kept them busy."""

    cpu_seconds: float = 0
    gpu_seconds: float = 0
    memory_gb_seconds: float = 0
    billing_units: float = 0


class UsageItem(Usage):
    """Of the four names, those that `group_by` leaves out are null."""

    account: str | None = None
    user: str | None = None
    partition: str | None = None
    gpu_type: str | None = None
