"""Usage fades with a half-life, continuously, so no result depends on when it is worked out."""

from math import expm1, log


def faded(usage: float, elapsed_s: float, half_life_s: float) -> float:
    return usage * float(2 ** (-elapsed_s / half_life_s))


def remaining(rate: float, start: float, end: float, now: float, half_life_s: float) -> float:
    """What use at a steady rate from `start` to `end` is worth at `now`."""
    mean_life_s = half_life_s / log(2)
    return faded(-rate * mean_life_s * expm1((start - end) / mean_life_s), now - end, half_life_s)
