"""What must hold among a site file's entries, for the live site and the simulator alike."""

from collections.abc import Mapping
from typing import Any

from app.formats import hostlist
from app.site.document import MAX_ENTRIES, NodeEntry, SiteFile


def node_entries(file: SiteFile) -> list[tuple[NodeEntry, list[str]]]:
    """Each with its names, which no other entry has. All are checked before any is used."""
    found, seen = [], set[str]()
    for index, entry in enumerate(file.document.nodes):
        names = hostlist.expand(entry.names)
        if twice := seen.intersection(names):
            message = f"{hostlist.fold(twice)[:200]} is in an earlier entry too; list it once"
            raise file.refuse(("nodes", index, "names"), message)
        seen.update(names)
        if len(seen) > MAX_ENTRIES:
            message = f"a site may have at most {MAX_ENTRIES:,} nodes"
            raise file.refuse(("nodes", index, "names"), message)
        found.append((entry, names))
    return found


def by_name(file: SiteFile, table: str) -> dict[str, Any]:
    """Refuses a name that is given twice."""
    found: dict[str, Any] = {}
    for index, entry in enumerate(getattr(file.document, table)):
        if found.setdefault(entry.name, entry) is not entry:
            message = f"{entry.name} is in an earlier entry too; list it once"
            raise file.refuse((table, index, "name"), message)
    return found


def check_one_default(file: SiteFile) -> None:
    defaults = [index for index, entry in enumerate(file.document.partitions) if entry.default]
    for index in defaults[1:]:
        message = "only one partition can be the default; remove this line"
        raise file.refuse(("partitions", index, "default"), message)


def account_depths(file: SiteFile, parents: Mapping[str, str | None]) -> dict[str | None, int]:
    """Refuses a loop. `parents` has the file's accounts, and any others that they may be under."""
    depths: dict[str | None, int] = {None: 0}
    for index, spec in enumerate(file.document.accounts):
        path: dict[str, None] = {}
        name: str | None = spec.name
        while name is not None and name not in depths:
            if name in path:
                message = f"the accounts form a loop: {' under '.join([*path, name])[:300]}"
                raise file.refuse(("accounts", index, "parent"), message)
            path[name] = None
            name = parents.get(name)
        depths |= {each: depths[name] + n for n, each in enumerate(reversed(path), start=1)}
    return depths
