"""One measured figure."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        aim = ""
        if self.at_most is not None:
            aim = f"aim: under {self.at_most:g}, {_verdict(self.value < self.at_most)}"
        if self.at_least is not None:
            aim = f"aim: {self.at_least:g} or more, {_verdict(self.value >= self.at_least)}"
        return f"{self.what:<68} {self.value:>8.1f} {self.unit:<9} {aim}".rstrip()


def timed_s(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
