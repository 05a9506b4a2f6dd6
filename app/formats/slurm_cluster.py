"""Nodes, settings, shares and priorities, as a live Slurm lists them."""

import re
from typing import NamedTuple

from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.slurm_jobs import records, said, whole

SINFO_FIELDS = (
    *("NodeList", "PartitionName", "CPUs", "Memory", "Gres", "StateComplete", "Reason"),
    "Features",
)
SSHARE_FIELDS = ("Account", "User", "RawShares", "NormShares", "RawUsage", "FairShare")
PRIORITY_TERMS = {
    "fairshare": "F",
    "age": "A",
    "partition": "P",
    "qos": "Q",
    "size": "J",
    "association": "B",
    "site": "S",
}
"""With sprio's letter for the points of each."""

_GPUS = re.compile(
    r"(?:^|,)gpu(?![^:,(])(?::(?!no_consume|\d+(?:[(,]|$))([^:,(]+))?(?::no_consume)?(?::(\d+))?",
    re.IGNORECASE,
)
_NOT_IN_A_TAG = re.compile(r"[^a-z0-9_.@-]")
_SETTING = re.compile(r"^(\w+) *= ?(.*)$", re.MULTILINE)
_DOWN = {"down", "not_responding", "future", "unknown", "inval", "invalid_reg", "error"}


class SlurmNode(NamedTuple):
    name: str
    partitions: list[str]
    cpus: int
    memory_mb: int
    gpus: int
    gpu_type: str | None
    features: list[str]
    flags: frozenset[str]
    """Its state and the flags on that, in lower case."""
    reason: str

    @property
    def state(self) -> str:
        # Slurm marks each node that it powers up as not responding, until that has booted.
        flags = self.flags - {"not_responding"} if "powering_up" in self.flags else self.flags
        return "down" if flags & _DOWN else "drained" if self.is_draining else "up"

    @property
    def is_draining(self) -> bool:
        return bool(self.flags & {"drain", "fail"})

    @property
    def is_empty(self) -> bool:
        return not self.flags & {"allocated", "mixed", "completing"}


class Share(NamedTuple):
    account: str
    user: str
    """Empty in the account's own row."""
    parent: str | None
    shares: int | None
    """None is Slurm's `parent`."""
    usage: float
    score: float | None
    """Fair Tree gives an account none."""


def gpus_in(gres: str) -> list[tuple[str, str]]:
    """The type, which may be empty, and the count of each kind."""
    return [(tag(kind), count or "1") for kind, count in _GPUS.findall(gres)]


def tag(text: str) -> str:
    return _NOT_IN_A_TAG.sub("_", text.lower())


def read_nodes(text: str, mark: str) -> dict[str, SlurmNode]:
    """From `sinfo --Node`, which has a row for each partition that a node is in."""
    found: dict[str, SlurmNode] = {}
    for name, partition, cpus, memory, gres, state, reason, features in records(
        text, mark, len(SINFO_FIELDS)
    ):
        if name and name not in found:
            gpus = [(whole(count) or 0, kind) for kind, count in gpus_in(gres)]
            found[name] = SlurmNode(
                *(name, [], whole(cpus) or 1, whole(memory) or 1, sum(n for n, _ in gpus)),
                gpu_type=max(gpus)[1] or None if gpus else None,
                features=[tag(each) for each in said(features).split(",") if each],
                flags=frozenset(re.findall(r"[a-z_]+", state.lower())),
                reason="" if reason == "none" else reason,
            )
        if name:
            found[name].partitions.append(partition)
    return found


def read_config(text: str) -> dict[str, str]:
    """By key, in lower case. What is not set is left out."""
    return {key.lower(): v.strip() for key, v in _SETTING.findall(text) if said(v.strip())}


def read_shares(text: str) -> list[Share]:
    """From `sshare --parsable2`, whose indents give the tree."""
    found: dict[tuple[str, str], Share] = {}
    above: list[str] = []
    for line in text.splitlines():
        try:
            account, user, shares, _, usage, score = line.split("|")
            figures = float(usage or 0), float(score) if score else None
        except ValueError:
            raise FormatError(f"sshare printed {shown(line)}, which is not a row.") from None
        depth, account = len(account) - len(account.lstrip()), account.strip()
        parent = account if user else next(reversed(above[:depth]), None)
        above = above if user else [*above[:depth], account]
        row = Share(account, user, parent, whole(shares), *figures)
        found.setdefault((account, user), row)  # a user may have a row for each partition
    return list(found.values())


def read_priorities(text: str) -> dict[int, dict[str, int]]:
    """The points of each term, by raw id. Of a job in several partitions, those in the first."""
    found: dict[int, dict[str, int]] = {}
    for line in text.splitlines():
        job, *cells = (each.strip() for each in line.split("|"))
        if raw_id := whole(job):
            points = zip(PRIORITY_TERMS, map(whole, cells), strict=False)
            found.setdefault(raw_id, {name: each for name, each in points if each})
    return found
