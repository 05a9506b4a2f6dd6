"""Turns Slurm's files into a site file, and applies it."""

import json
import tomllib
from typing import Annotated, NamedTuple

import tomli_w
from pydantic import BaseModel, Field

from app.formats import hostlist
from app.formats.past import Rejected
from app.formats.policy_text import write_policy
from app.formats.slurm_conf import Line, read_lines
from app.identity.caller import Caller
from app.imports.schemas import RejectedLine
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.platform.schemas import Input
from app.site import applying, snapshot
from app.site.applying import Difference
from app.site.document import MAX_FILE_BYTES, SiteFile, read_site_file
from app.site.from_slurm import associations, hardware, rules
from app.site.from_slurm.draft import Draft, Entry

ACTION = "build the site from Slurm's files"


class SlurmFiles(Input):
    file: Annotated[str, Field(max_length=MAX_FILE_BYTES)]
    """The text of `slurm.conf`, the files that it includes and `sacctmgr dump`, or of some."""
    mock: bool = False
    """New nodes are simulated."""
    dry_run: bool = False


class Built(NamedTuple):
    file: SiteFile
    entries: int
    """Nodes, partitions, accounts and users."""
    rejected: list[Rejected]
    notes: list[str]


class SiteImport(BaseModel):
    imported: int
    unchanged: int
    """These two count nodes, partitions, accounts and users."""
    rejected: list[RejectedLine]
    notes: list[str]
    differences: list[Difference]
    file: str
    """The site file that was made of them."""
    dry_run: bool


def import_site(tx: Tx, caller: Caller, given: SlurmFiles) -> SiteImport:
    """For a dry run, roll the transaction back."""
    caller.require_admin(ACTION)
    present = tomllib.loads(snapshot.export_site(tx, caller))
    built = build(given.file, present, mock=given.mock)
    applied = applying.apply_site_file(tx, caller, built.file)
    changed = sum(
        hostlist.count_names(each.name) if each.kind == "node" else each.kind != "policy"
        for each in applied.differences
    )
    return SiteImport(
        imported=changed,
        unchanged=max(built.entries - changed, 0),
        rejected=[RejectedLine(**each._asdict()) for each in built.rejected],
        notes=[*built.notes, *applied.warnings],
        differences=applied.differences,
        file=built.file.text,
        dry_run=given.dry_run,
    )


def build(text: str, present: Entry, *, mock: bool) -> Built:
    """`present` has the tables of the site's own file, if there is a site."""
    draft, found = Draft(present), list(read_lines(text))
    lines = [each for each in found if isinstance(each, Line)]
    if not any(each.kind in ("nodename", "partitionname", "account", "user") for each in lines):
        message = "This is not slurm.conf or sacctmgr dump: it has no node, partition or account."
        raise Invalid(message, field="file")
    settings = [each for each in lines if not each.kind]
    values = {key: value for each in settings for key, value in each.values.items()}
    first = next((each.number for each in settings if "priority" in "".join(each.values)), 1)
    cluster = Line(first, "", "", values)
    with draft.reading(cluster):
        rules.add_cluster_rules(draft, cluster)
    associations.add_associations(draft, lines)
    hardware.add_nodes(draft, lines, mock=mock)
    hardware.add_partitions(draft, lines, cluster)
    rank(draft, lines, cluster)
    parts = (
        [tomli_w.dumps({"site": {"name": values["clustername"]}})]
        if _names(values, present)
        else []
    )
    parts += [f"[[{table}]]\n{tomli_w.dumps(entry)}" for table, entry in _entries(draft)]
    parts += [write_policy(draft.policy)] if draft.policy else []
    rejected = sorted([*(each for each in found if isinstance(each, Rejected)), *draft.rejected])
    if not (entries := sum(map(len, draft.named.values()))):
        cause = f" Line {rejected[0].line}: {rejected[0].cause}" if rejected else ""
        raise Invalid(f"Nothing in it could be used.{cause}", field="file")
    return Built(read_site_file("\n".join(parts)), entries, rejected, draft.notes())


def _names(values: dict[str, str], present: Entry) -> bool:
    """A site that exists keeps its name."""
    return bool(values.get("clustername")) and not present


def rank(draft: Draft, lines: list[Line], cluster: Line) -> None:
    partitions = {
        each.name: each.values.get("priorityjobfactor") or each.values.get("priority", "1")
        for each in lines
        if each.kind == "partitionname" and each.name in draft.named["partitions"]
    }
    levels = {e.name.lower(): e.values.get("priority", "0") for e in lines if e.kind == "qos"}
    with draft.reading(cluster):
        rules.rank(draft, "partitions", partitions)
        rules.rank(draft, "qos", levels)


def _entries(draft: Draft) -> list[tuple[str, Entry]]:
    alike: dict[str, list[str]] = {}
    for name, entry in draft.named["nodes"].items():
        alike.setdefault(json.dumps(entry), []).append(name)
    found = [("nodes", {"names": hostlist.fold(n)} | json.loads(key)) for key, n in alike.items()]
    tables = ("partitions", "accounts", "users")
    return found + [(table, entry) for table in tables for entry in draft.named[table].values()]
