"""Slurm's accounts and rules, put in the terms of a site file, and merged into the site's own.

The merge has three sides. A setting follows Slurm for as long as nobody has changed it here. Once
somebody has, it stands, and shows as a difference until it is applied to Slurm.
"""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tomli_w

from app.formats.policy_text import write_policy
from app.formats.slurm_conf import Line
from app.imports.people import FROM_HISTORY
from app.inventory import catalog
from app.inventory.slurm_link import SLURM
from app.platform.database import Tx
from app.policy.schemas import Policy
from app.site import applying, snapshot
from app.site.document import read_site_file
from app.site.from_slurm import associations, building, rules
from app.site.from_slurm.draft import Draft, Entry
from app.slurm import people
from app.slurm.asking import Row

ROOT = "root"
_ORDER = ("preset", "priority", "fairshare")
"""The tables of the policy that decide the order of Fairgate's own queue too."""
_SCOPE = ("each", "user", "account", "partition", "qos")
_LISTS = ("members", "pis")


class Books(NamedTuple):
    """What sacctmgr lists."""

    associations: Sequence[Row] = ()
    accounts: Sequence[Row] = ()
    users: Sequence[Row] = ()
    qos: Sequence[Row] = ()


def of_slurm(tx: Tx, config: Row, partitions: Sequence[Line], books: Books) -> Entry:
    """`accounts` and `users` by name, and `policy`."""
    names = people.user_names(tx, {row["user"] for row in books.associations if "user" in row})
    followed = {each.name for each in catalog.load(tx).partitions_of(SLURM)}
    partitions = [each for each in partitions if each.name in followed]
    draft, lines = Draft({}), [*_as_a_dump(books, names), *partitions]
    kinds = ("priority", "fairshare")
    cluster = Line(0, "", "", {key: v for key, v in config.items() if key.startswith(kinds)})
    with draft.reading(cluster):
        rules.add_cluster_rules(draft, cluster)
    if "preset" in draft.policy:
        own_shares = (row.get("fairshare") for row in books.associations if "user" in row)
        scored = [row for row in own_shares if row != "parent"]
        draft.rules("fairshare")["score_members"] = len(scored) > 1  # root is one
    else:
        draft.policy["preset"] = "fcfs" if "builtin" in config.get("schedulertype", "") else "easy"
    associations.add_associations(draft, lines)
    for line in partitions:
        draft.named["partitions"][line.name] = {}
        with draft.reading(line):
            rules.add_partition_rule(draft, line)
    building.rank(draft, lines, cluster)
    unix_names = {name: unix for unix, name in names.items()}
    return {
        "accounts": draft.named["accounts"],
        "users": {n: e | {"unix_name": unix_names[n]} for n, e in draft.named["users"].items()},
        "policy": _plain(Policy.model_validate(draft.policy)),
        "top_qos_priority": max((int(row.get("priority", 0)) for row in books.qos), default=0),
    }


def merge(tx: Tx, before: Entry | None, now: Entry) -> None:
    """`before` is what Slurm had at the last merge."""
    before = before or {"accounts": {}, "users": {}, "policy": {}}
    site = tomllib.loads(snapshot.export_site(tx, people.SLURM_ITSELF))
    is_mixed = bool(catalog.load(tx).partitions_of("fairgate"))
    parts = []
    for table in ("users", "accounts"):
        ours = {each["name"]: each for each in site.get(table, ())}
        for name in now[table].keys() | (before[table].keys() & ours.keys()):
            old, new = before[table].get(name), now[table].get(name)
            if new is None:
                closes = table == "accounts" and not is_mixed
                entry = ours[name] | ({"closed": True} if closes else {})
            else:
                entry = _merged_entry(old, ours.get(name), new)
            if entry != ours.get(name):
                parts.append(f"[[{table}]]\n{tomli_w.dumps(entry)}")
    policy = _merged_policy(before["policy"], site["policy"], now["policy"], is_mixed=is_mixed)
    file = read_site_file("\n".join([*parts, write_policy(policy)]))
    applying.apply_site_file(tx, people.SLURM_ITSELF, file)


def _as_a_dump(books: Books, names: Mapping[str, str]) -> Iterator[Line]:
    """Each account after the one above it."""
    about = {row.get("name"): row for row in books.accounts}
    users = {row.get("name"): row for row in books.users}
    below: dict[str, list[Row]] = {}
    for row in books.associations:
        below.setdefault(row["account"] if "user" in row else row.get("parent", ""), []).append(row)
    yield from (Line(0, "qos", row["name"], row) for row in books.qos)
    parents = [ROOT]
    for parent in parents:  # which grows as it goes
        yield Line(0, "parent", parent, {})
        for row in below.pop(parent, ()):
            if "user" not in row:
                parents.append(row["account"])
                yield Line(0, "account", row["account"], about.get(row["account"], {}) | row)
            elif row["user"] != ROOT:
                yield Line(0, "user", names[row["user"]], users.get(row["user"], {}) | row)


def _merged_entry(old: Entry | None, ours: Entry | None, new: Entry) -> Entry:
    if ours is None:
        return new
    if old is None and ours.get("description") == FROM_HISTORY:
        return new
    usual = {"shares": 1} if "shares" in new else {}
    # What the site had before it knew Slurm's is its own choice, where it says anything.
    entry: Entry = _merged(old or {}, usual | ours, new)
    for key in _LISTS if usual else ():
        had, has = (set(each.get(key, ())) for each in (old or {}, new))
        entry[key] = sorted((set(ours.get(key, ())) - (had - has)) | (has - had))
    entry = {key: value for key, value in entry.items() if value != []}
    return ours if entry == usual | ours else entry


def _merged_policy(old: Entry, ours: Entry, new: Entry, *, is_mixed: bool) -> Entry:
    def sides() -> Iterator[Entry]:
        for each in (old, _plain(Policy.model_validate(ours)), new):
            limits = {repr([e.get(key) for key in _SCOPE]): e for e in each.get("limits", ())}
            yield each | {"limits": limits}

    before, own, theirs = sides()
    if is_mixed:
        before, theirs = ({k: v for k, v in e.items() if k not in _ORDER} for e in (before, theirs))
    merged: Entry = _merged(before, own, theirs)
    merged["limits"] = list(merged["limits"].values())
    if merged.get("preset") in ("fcfs", "easy"):  # which rank nothing
        for table in ("partitions", "qos"):
            rules_ = merged.get(table, {}).items()
            merged[table] = {n: {k: v for k, v in e.items() if k != "priority"} for n, e in rules_}
    return Policy.model_validate(merged).model_dump(mode="json")


def _merged(old: Any, ours: Any, new: Any) -> Any:
    """None is a setting that is left out."""
    if isinstance(ours, dict) and isinstance(new, dict | None) and old != new and ours != old:
        old, new = old or {}, new or {}
        values = {key: _merged(old.get(key), ours.get(key), new.get(key)) for key in ours | new}
        return {key: value for key, value in values.items() if value is not None}
    return new if ours == old else ours


def _plain(policy: Policy) -> Entry:
    return policy.model_dump(mode="json", exclude_defaults=True)
