"""How the tests are shared out among pytest's workers, under `--dist loadgroup`."""

import pytest
from xdist.scheduler import LoadGroupScheduling

_SLOWEST = "slurm"  # its tests share one Slurm, and so take one worker half the run
_SLOW_FOLDERS = ("faults", "deploy", "embedded", "simulation")


class FromBothEnds(LoadGroupScheduling):
    """The slow tests come first, and often wait. So one worker starts at the other end, where the
    tests use whatever CPU is left."""

    def _assign_work_unit(self, node):
        if len(self.nodes) > 1 and node is self.nodes[-1]:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)


def group(items):
    """Tests that share a running site go to one worker, so that it is started once."""
    for item in items:
        if name := _shared_fixtures(item):
            item.add_marker(pytest.mark.xdist_group(name))


def put_slow_first(items):
    """So that the run ends with short tests, and no worker is left alone with a long one."""

    def turn(item):
        return item.path.parent.name != _SLOWEST, not _shared_fixtures(item), not _is_slow(item)

    items.sort(key=turn)


def end_finished_sites(item, following):
    """A folder's site would otherwise idle, at some cost, until the session ends."""
    wanted = following._fixtureinfo.name2fixturedefs if following else {}
    for name, (*_, fixture) in item._fixtureinfo.name2fixturedefs.items():
        if fixture.scope == "session" and fixture.params and fixture not in wanted.get(name, ()):
            fixture.finish(item._request)


def _shared_fixtures(item):
    """Names them. Every worker needs the session's plain fixtures anyway, so those do not count.
    A folder's site alone names the group of all that use it, whatever else some of them share."""
    indices = item.callspec.indices if hasattr(item, "callspec") else {}
    names = []
    for name, (*_, fixture) in item._fixtureinfo.name2fixturedefs.items():
        owner = {
            "class": f"{item.path.stem}.{item.parent.name}",
            "module": item.path.stem,
        }.get(fixture.scope)
        if fixture.scope == "session" and fixture.params:
            return f"{item.path.parent.name}.{name}{indices[name]}"
        if owner:
            names.append(f"{owner}.{name}{indices.get(name, '')}")
    return "+".join(sorted(names))


def _is_slow(item):
    in_process = {"cluster", "make_cluster"} & set(item.fixturenames)
    if item.path.parent.name in _SLOW_FOLDERS and not in_process:
        return True
    of_case = item.callspec.marks if hasattr(item, "callspec") else []  # as PostgreSQL's are long
    return any(all(mark is not each for each in of_case) for mark in item.iter_markers("long"))
