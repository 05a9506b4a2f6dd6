"""What the comparison asks of each product."""

import pwd
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

CLIENTS = 16
PAGE = 100
PARTITIONS = ("main", "short")
"""Both have every node."""
MEMORY_MB = 100
TIME_LIMIT_MIN = 60
ENVIRONMENT = {"PATH": "/usr/bin:/bin"}
"""A job brings its own, so neither side logs in for it."""

User = pwd.struct_passwd


class Sizes(NamedTuple):
    nodes: int = 4
    slots: int = 128
    starts: int = 15
    jobs: int = 1000
    submissions: int = 10_000
    rounds: int = 3
    waiting: int = 100_000

    @property
    def node_names(self) -> list[str]:
        return [f"n{number}" for number in range(1, self.nodes + 1)]

    @property
    def node_cpus(self) -> int:
        return self.slots // self.nodes


class Job(NamedTuple):
    """It starts in its owner's home folder."""

    owner: User
    command: str
    partition: str = PARTITIONS[0]
    cpus: int = 1

    @property
    def script(self) -> str:
        return f"#!/bin/sh\n{self.command}\n"


Submit = Callable[[Sequence[Job]], list[int]]
"""Sends separate jobs from `CLIENTS` clients, and returns their ids."""


class Side(Protocol):
    @property
    def ways(self) -> Mapping[str, Submit]:
        """To submit. One is called REST."""

    def fill(self, jobs: Sequence[Job]) -> list[int]:
        """Submits in whatever way is quickest, since this is not timed."""

    def is_idle(self) -> bool:
        """Whether every job has ended."""

    def ids(self, state: str) -> set[int]:
        """Of the jobs that are `pending`, `running` or `completed`."""

    def first_page(self, field: str, value: str) -> list[int]:
        """The ids of the newest waiting jobs with that `user` or `partition`."""
