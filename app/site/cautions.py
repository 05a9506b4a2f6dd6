"""What a site file may say, but probably does not mean."""

import re
from collections.abc import Iterator

from app.formats import hostlist, units
from app.inventory.catalog import Catalog
from app.site.document import SiteFile

_MINUTES_AND_SECONDS = re.compile(r"""\b(max_time|default_time)\s*=\s*["'](\d{1,4}:00)["']""")


def cautions(file: SiteFile, site: Catalog) -> Iterator[str]:
    """`site` is as the file has left it."""
    for number, line in enumerate(file.text.split("\n"), start=1):
        if found := _MINUTES_AND_SECONDS.search(line.partition("#")[0]):
            key, text = found.groups()
            yield f'Line {number}: {key} = "{text}" means minutes. For hours, write "{text}:00".'
    if stray := [node.name for node in site.nodes.values() if not node.partitions]:
        yield f"Node {hostlist.fold(stray)[:200]} is in no partition, so no job can use it."
    for entry in file.document.partitions:
        if entry.overcommit_for_gpus and not entry.default_memory_per_cpu:
            yield (
                f"Partition {entry.name}: jobs that name no memory get it in proportion to their "
                "CPUs, which leaves none to overcommit with. Set default_memory_per_cpu lower."
            )
        if usual_mb := entry.default_memory_per_cpu:
            sizes = [n.memory_mb for n in site.nodes.values() if entry.name in n.partitions]
            if sizes and usual_mb > max(sizes):
                yield (
                    f"Partition {entry.name}: default_memory_per_cpu is more than its largest "
                    f"node's {units.human_memory(max(sizes))}, so every job must name its memory."
                )
