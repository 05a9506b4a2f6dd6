"""The policy document. What it leaves out comes from its preset."""

from datetime import datetime
from math import prod
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from app.engine.fairshare.scores import Algorithm
from app.engine.model import DEFAULT_QOS
from app.identity.schemas import AccountName
from app.inventory.schemas import MAX_CPUS, Os, Tag, listed
from app.platform.errors import suggest
from app.platform.schemas import Input, Name
from app.policy.emergencies import Emergencies
from app.policy.prices import Prices
from app.policy.switching import Switching
from app.policy.values import (
    DISTINCT,
    Accounts,
    Count,
    Megabytes,
    Points,
    Seconds,
    Signal,
    Time,
    Weight,
)

MAX_LIMITS = 1000

Preset = Literal["fairshare", "launchpad", "fcfs", "easy"]


class Weights(Input):
    """Billing units for each second that a resource is held."""

    cpu: Weight = 1.0
    memory_gb: Weight = 0.0
    gpu: Weight = 0.0
    """For a GPU whose type has no weight of its own."""
    gpu_types: Annotated[dict[Tag, Weight], Field(max_length=100), DISTINCT] = {}
    preemptible: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The part of that which a preemptible job pays."""

    def units_per_s(self, millicpus: int, memory_mb: int, gpus: int, gpu_type: str | None) -> float:
        per_gpu = self.gpu_types.get(gpu_type or "", self.gpu)
        return self.cpu * millicpus / 1000 + self.memory_gb * memory_mb / 1024 + per_gpu * gpus


class PartitionWeights(Input):
    """What is left out is the site's."""

    cpu: Weight | None = None
    memory_gb: Weight | None = None
    gpu: Weight | None = None
    """For every GPU there whose type is not in this table's `gpu_types`."""
    gpu_types: Annotated[dict[Tag, Weight], Field(max_length=100), DISTINCT] = {}

    def over(self, site: Weights) -> Weights:
        types = (site.gpu_types if self.gpu is None else {}) | self.gpu_types
        return site.model_copy(update=self.model_dump(exclude_none=True) | {"gpu_types": types})


class Fairshare(Input):
    algorithm: Algorithm = "classic"
    half_life_s: Annotated[Seconds, Field(ge=60)] = 14 * 86400
    dampening: Annotated[float, Field(ge=0.01, le=1000)] = 1
    """Under `classic`, a larger one makes scores fall more slowly with use."""
    score_members: bool = False
    """Each member has one share within the lab, and so a score of their own."""

    @model_validator(mode="after")
    def _dampens_classic(self) -> Self:
        if self.algorithm != "classic" and self.dampening != 1:
            raise ValueError("dampening has no part in fair_tree; remove it, or use classic")
        return self


class Priority(Input):
    """The points that each factor, which runs from 0 to 1, is worth."""

    fairshare: Points | None = None
    age: Points | None = None
    partition: Points | None = None
    qos: Points | None = None
    max_age_s: Time | None = None
    """The age factor reaches 1 after this long."""


class Service(Input):
    priority: Annotated[float, Field(ge=0, le=1)] | None = None
    """The factor that its jobs get."""
    preemptible: bool = False
    """Its jobs make way for any job that is not preemptible."""
    allow_accounts: Accounts | None = None
    """Absent: all. An account stands for those below it too, here and in `deny_accounts`."""
    deny_accounts: Accounts = []
    max_extension_s: Seconds | None = None
    charge_factor: Annotated[float, Field(ge=0, le=1000)] = 1
    """Multiplies what its jobs are charged. With 0 they are free."""

    @model_validator(mode="after")
    def _not_both(self) -> Self:
        if both := sorted(set(self.allow_accounts or ()) & set(self.deny_accounts)):
            raise ValueError(f"{both[0]} is in both allow_accounts and deny_accounts; keep one")
        return self


class PartitionRule(Service):
    weights: PartitionWeights | None = None
    spares_unsaved_work: bool | None = None
    """Whether preemption spares jobs with no recent checkpoint. Absent: if it overcommits."""


class Qos(Service):
    preempts: Annotated[list[Tag], BeforeValidator(listed), Field(max_length=100)] = []
    max_time_s: Time | None = None


class Limit(Input):
    """Covers the jobs that match all of `user`, `account`, `partition` and `qos` that it gives."""

    each: Literal["user", "account"] | None = None
    """Counts each one's jobs apart. Absent: all that it covers count together."""
    user: Name | None = None
    account: AccountName | None = None
    partition: Name | None = None
    qos: Tag | None = None

    running_jobs: Count | None = None
    cpus: Annotated[float, Field(ge=0, le=1e9)] | None = None
    memory_mb: Megabytes | None = None
    gpus: Count | None = None
    queued_jobs: Count | None = None
    """Waiting and running together. A submission that would pass it is refused."""

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        if {self.running_jobs, self.cpus, self.memory_mb, self.gpus, self.queued_jobs} == {None}:
            raise ValueError("a limit needs running_jobs, queued_jobs, cpus, memory_mb or gpus")
        if self.each == "user" and self.user:
            raise ValueError(f'each = "user" and user = "{self.user}" contradict; keep one')
        return self


class License(Input):
    count: Count
    os: Os | None = None
    """The only OS that it is good for."""


class GpuReserve(Input):
    """What jobs without GPUs must leave for each idle GPU of a node."""

    cpus: Annotated[float, Field(ge=0, le=MAX_CPUS)] = 0
    memory_mb: Megabytes = 0


class Overcommit(Input):
    """For partitions with `overcommit_for_gpus`."""

    max_ratio: Annotated[float, Field(ge=1, le=16)] = 2.0
    """The most CPU demand on a node, over its CPUs."""
    patience_s: Seconds = 3600
    """How long GPU jobs may keep a reserved job without GPUs waiting, by overcommitting."""
    deadline_margin_s: Seconds = 3600
    """A job with no more than this to spare is in danger of missing its deadline."""


class Preemption(Input):
    signal: Signal = "TERM"
    grace_s: Annotated[Seconds, Field(le=86400)] = 120
    checkpoint_age_s: Time = 900
    """Where unsaved work is spared, a job with more than this of it is not preempted."""


class Policy(Input):
    preset: Preset = "fairshare"
    priority: Priority = Priority()
    backfill_depth: Annotated[int, Field(ge=0, le=10_000)] | None = None
    idle_slots: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    default_qos: Tag = DEFAULT_QOS
    max_extension_s: Seconds = 0
    """How much time its owner may add to a running job. Its QOS, or else its partition, may say."""
    partitions: Annotated[dict[Name, PartitionRule], Field(max_length=1000)] = {}
    qos: Annotated[dict[Tag, Qos], Field(max_length=100), DISTINCT] = {}
    limits: Annotated[list[Limit], Field(max_length=MAX_LIMITS)] = []
    licenses: Annotated[dict[Tag, License], Field(max_length=1000), DISTINCT] = {}
    gpu_reserve: GpuReserve = GpuReserve()
    overcommit: Overcommit = Overcommit()
    preemption: Preemption = Preemption()
    fairshare: Fairshare = Fairshare()
    weights: Weights = Weights()
    prices: Prices = Prices()
    switching: Switching = Switching()
    emergencies: Emergencies = Emergencies()

    def units_per_s(
        self,
        partition: str,
        qos: str,
        millicpus: int,
        memory_mb: int,
        gpus: int,
        gpu_type: str | None,
    ) -> float:
        """What an attempt that holds this much is charged."""
        rule, weights = self.partitions.get(partition), self.weights
        if rule and rule.weights:
            weights = rule.weights.over(weights)
        factor = prod(self.charge_factors(partition, qos))
        return factor * weights.units_per_s(millicpus, memory_mb, gpus, gpu_type)

    def charge_factors(self, partition: str, qos: str) -> list[float]:
        """Each multiplies a job's billing units, and its price."""
        services = [each for each in (self.partitions.get(partition), self.qos.get(qos)) if each]
        discount = [self.weights.preemptible] if any(each.preemptible for each in services) else []
        return [*(each.charge_factor for each in services), *discount]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_preset()
        self._check_qos()
        return self

    def _check_preset(self) -> None:
        depth, preset = self.backfill_depth, self.preset
        if depth is not None and preset != "fairshare" and depth != (preset == "easy"):
            has = "reserves for one job" if preset == "easy" else "has no backfill"
            raise ValueError(f"{preset} {has}, so backfill_depth cannot be {depth}; use fairshare")
        if self.idle_slots and preset != "launchpad":
            raise ValueError(f"idle_slots belongs to launchpad; {preset} has no idle queue")
        ranked = [f"priority.{name}" for name, value in self.priority if value]
        ranked += [f"qos.{name}.priority" for name, each in self.qos.items() if each.priority]
        ranked += [f"partitions.{n}.priority" for n, p in self.partitions.items() if p.priority]
        if preset in ("fcfs", "easy") and ranked:
            raise ValueError(f"{preset} runs jobs as they arrive, so {ranked[0]} cannot be set")
        if preset == "launchpad" and self.priority.fairshare:
            raise ValueError("launchpad keeps no usage history, so priority.fairshare must be 0")

    def _check_qos(self) -> None:
        known = {DEFAULT_QOS, *self.qos}
        named = [("default_qos", self.default_qos)]
        named += [(f"limits #{n}", each.qos) for n, each in enumerate(self.limits, 1) if each.qos]
        named += [(f"qos.{n}.preempts", v) for n, each in self.qos.items() for v in each.preempts]
        for place, name in named:
            if name not in known:
                raise ValueError(
                    f"{place} names QOS {name}, which is not defined.{suggest(name, known)}"
                )
        for name, each in self.qos.items():
            if each.preemptible and each.preempts:
                raise ValueError(f"QOS {name} is preemptible, so it cannot preempt; keep one")
        cleared: set[str] = set()
        for name in self.qos:
            self._check_no_loop([name], cleared)

    def _check_no_loop(self, path: list[str], cleared: set[str]) -> None:
        for victim in self.qos[path[-1]].preempts if path[-1] in self.qos else ():
            if victim in path:
                loop = " preempts ".join([*path[path.index(victim) :], victim])
                raise ValueError(f"the QOS levels form a loop: {loop}")
            if victim not in cleared:
                self._check_no_loop([*path, victim], cleared)
        cleared.add(path[-1])


class PolicyView(BaseModel):
    version: int
    since: datetime
    policy: Policy
