"""Every page and list, taken from the application's routes and asked for by each role."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from math import ceil

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from app.api import routes as api
from app.pages import routes as pages
from app.pages.policy_fields import PARTS
from app.site import setup
from benchmarks.scale import layout
from benchmarks.scale.site import LargeSite
from benchmarks.scale.visitors import Visitor, jobs_of

SAMPLES = 20
_QUICK_S = 0.05
"""An address whose first few answers are all quicker than this is asked no more."""
_FEW_SAMPLES = 4
_MOST_S_EACH = 6
_SHOWN = (200, 204)

LEFT_OUT = {
    "they sign in or out": ("/sign-in*",),
    "they wait for news": ("*/events", "*/wait"),
    "they are files to download": ("*.csv", "*.toml", "*/export", "*/example", "*/policy/file"),
    "they read every row, on purpose": ("*/verify",),
    "they go to a node, for files": ("*/files/*", "*/files", "*/results/*"),
    "the site has no Slurm": ("/api/v1/slurm/*",),
    "they show one stored record, of a kind that the site lacks": (
        *("*/trials/{id}", "*/proposals/{id}", "*/join*/{id}", "*/requests/{id}", "*/deliveries/*"),
        *("*/imports/{id}*", "*/operations/{id}", "*/emergencies/{id}*", "*/switches/{id}"),
        *("*/templates/{*", "*/software/{name}", "/reference/{id}", "*/budget", "*/apportionment"),
    ),
    "it runs a pass, and is timed apart": ("*/why",),
}
_KEPT = ("/api/v1/jobs/{id}/events", "/settings/files", "/api/v1/settings/files")
_QUEUE_FILTERS = (
    *("", "state=pending", "state=starting,running", "state=failed", "user={user}"),
    *("account={account}&state=completed", "partition=gpu", "name=align", "name=no-such-name"),
    "array_id={array}",
)
_QUERIES: dict[str, Sequence[str]] = {
    "/jobs": _QUEUE_FILTERS,
    "/api/v1/jobs": _QUEUE_FILTERS,
    "/nodes": ("", "state=idle", "partition=gpu"),
    "/map": ("", "partition=cpu", "lab={account}"),
    "*/reports/jobs": ("about=ended", "about=waits", "about=use"),
    "*/invoices/preview*": ("account={account}",),
    "/api/v1/usage": ("", "start={month}-01&group_by=user"),
    "/api/v1/storage/readings": ("tier=vast&path=/{account}",),
    "*/emergencies/allowance": ("account={account}",),
    "/settings/nodes/edit": ("names={node}",),
    "/settings/partitions/edit": ("name=cpu",),
    "/settings/accounts/edit": ("name={account}",),
    "*/ledger": ("", "account={account}"),
}
_NAMES = {"nodes": "{node}", "partitions": "cpu", "users": "{user}", "tiers": "vast"}
_NAMES |= {"accounts": "{account}"}


@dataclass
class Stop:
    address: str
    first_s: list[float] = field(default_factory=list)
    """Each role's first answer, for which nothing may have been worked out yet."""
    later_s: list[float] = field(default_factory=list)

    @property
    def slow_s(self) -> float:
        return percentile(self.later_s, 95)


def percentile(values: Sequence[float], rank: int) -> float:
    return sorted(values)[ceil(len(values) * rank / 100) - 1]


def addresses() -> Iterator[str]:
    """With `{user}` and the like, for what differs from role to role."""
    app = FastAPI(openapi_url=None)
    api.add_routes(app)
    pages.add_routes(app)
    skipped = [pattern for patterns in LEFT_OUT.values() for pattern in patterns]
    for route in iter_route_contexts(app.routes):
        path = route.path_format or ""
        is_left_out = path not in _KEPT and any(fnmatchcase(path, each) for each in skipped)
        if "GET" in (route.methods or ()) and not is_left_out and not path.startswith("/agent/"):
            queries = next((q for each, q in _QUERIES.items() if fnmatchcase(path, each)), [""])
            for filled in _filled(path):
                yield from (f"{filled}?{query}".rstrip("?") for query in queries)


def _filled(path: str) -> list[str]:
    for kind, value in _NAMES.items():
        path = path.replace(f"/{kind}/{{name}}", f"/{kind}/{value}")
    path = path.replace("/invoices/{reference}", "/invoices/{invoice}").replace("{line}", "1")
    path = path.replace("{question}", "max_time").replace("/{month}", "/{last_month}")
    path = path.replace("{slug}", next(iter(PARTS)))
    path = path.replace("/jobs/{reference}", "/jobs/{id}")
    if "/jobs/{id}" not in path:
        return [path]
    states = ["running", "pending", "completed"] if path.endswith("{id}") else ["running"]
    return [path.replace("{id}", f"{{{state}}}") for state in states]


def roles(site: LargeSite) -> dict[str, dict[str, str]]:
    """What each of them looks at: a researcher, the PI of the largest lab, and two who see all."""
    month = datetime.now(UTC).date().replace(day=1)
    shared = {"month": f"{month:%Y-%m}", "last_month": f"{month - timedelta(days=1):%Y-%m}"}
    found = {}
    for lab, member in ((site.size.labs - 1, 3), (0, 0)):
        name = layout.user(lab, member)
        own = jobs_of(site, name)
        invoice = site.admin.get("/invoices", account=f"lab{lab}")["items"][0]["reference"]
        found[name] = shared | own | {"user": name, "account": f"lab{lab}", "invoice": invoice}
        found[name] |= {"array": own["pending"].partition("_")[0]}
        found[name] |= {"node": site.admin.job(own["running"])["node_names"][0]}
    researcher, pi = found.values()
    return found | {"committee": pi, setup.ADMIN: researcher}


def walk(site: LargeSite) -> Iterator[Stop]:
    """Fails on a route that no role can be shown, so that a new one is not missed."""
    with ExitStack() as stack:
        cast = [
            (stack.enter_context(closing(Visitor(site, name))), subjects)
            for name, subjects in roles(site).items()
        ]
        for address in addresses():
            yield visit(address, [(each, address.format(**subjects)) for each, subjects in cast])


def visit(address: str, askers: Sequence[tuple[Visitor, str]]) -> Stop:
    stop, allowed = Stop(address), []
    for visitor, its in askers:
        answer = visitor.get(its)
        assert answer.status in (*_SHOWN, 303, 403, 404), (visitor.name, its, answer)
        if answer.status in _SHOWN:
            allowed.append((visitor, its))
            stop.first_s.append(answer.seconds)
    assert allowed, f"No role was shown {address}."
    for number in range(SAMPLES):
        visitor, its = allowed[number % len(allowed)]
        answer = visitor.get(its)
        assert answer.status in _SHOWN, (visitor.name, its, answer)
        stop.later_s.append(answer.seconds)
        is_plain = max(stop.later_s) < _QUICK_S or sum(stop.later_s) > _MOST_S_EACH
        if number + 1 >= _FEW_SAMPLES and is_plain:
            break
    return stop
