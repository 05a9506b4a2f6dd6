from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from app.engine import model
from app.inventory.schemas import Tag
from app.platform.schemas import Input

Weight = Annotated[float, Field(ge=0, le=1e6)]


class Weights(Input):
    """Billing units for each second that a resource is held."""

    cpu: Weight = 1.0
    memory_gb: Weight = 0.0
    gpu: Weight = 0.0
    """For a GPU whose type has no weight of its own."""
    gpu_types: Annotated[dict[Tag, Weight], Field(max_length=100)] = {}

    def units_per_s(self, millicpus: int, memory_mb: int, gpus: int, gpu_type: str | None) -> float:
        per_gpu = self.gpu_types.get(gpu_type or "", self.gpu)
        return self.cpu * millicpus / 1000 + self.memory_gb * memory_mb / 1024 + per_gpu * gpus


class Policy(Input):
    preset: Literal["fairshare", "launchpad", "fcfs", "easy"] = "fairshare"
    weights: Weights = Weights()

    def for_engine(self) -> model.Policy:
        return model.Policy(honours_nice=self.preset == "fairshare")


class PolicyView(BaseModel):
    version: int
    since: datetime
    policy: Policy
