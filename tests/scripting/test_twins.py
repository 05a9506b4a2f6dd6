"""Everything that a page can do, REST can do. A new form or download fails here until it can."""

import re
import tomllib
from pathlib import Path

from fastapi.routing import iter_route_contexts

from app.api.openapi.document import routes_of

LISTED = tomllib.loads(Path(__file__).with_name("twins.toml").read_text())

_DOWNLOAD = re.compile(r"download|export|\.csv|zip")


def forms_and_downloads(app):
    for route in iter_route_contexts(app.routes):
        if route.methods and route.endpoint.__module__.startswith("app.pages."):
            query = [each.alias for each in route.dependant.query_params]
            if "format" in query or _DOWNLOAD.search(f"{route.name} {route.path_format}"):
                yield from (f"GET {route.path_format}" for each in route.methods if each == "GET")
            yield from (f"{each} {route.path_format}" for each in route.methods - {"GET", "HEAD"})


def shape(name):
    return re.sub(r"\{\w+\}", "{}", name)


def test_every_form_and_download_has_a_rest_twin(cluster):
    rest = {name for name, _ in routes_of(cluster.app)}
    pages, twins = set(forms_and_downloads(cluster.app)), LISTED["twins"]
    listed, alike = twins.keys() | LISTED["browser_only"].keys(), set(map(shape, rest))
    gaps = [f"{page} has no twin" for page in pages - listed if shape(page) not in alike]
    gaps += [f"{page} is no form or download" for page in listed - pages]
    for page, names in twins.items():
        gaps += [f"{page}: REST has no {name}" for name in names or ["twin"] if name not in rest]
    assert not gaps, "Mend twins.toml, or add the route:\n" + "\n".join(sorted(gaps))


def test_the_policy_can_be_edited_as_text_but_not_over_a_newer_version(admin):
    read = admin.get("/policy/file")
    assert admin.call("PUT", "/policy/file", json=read) == read
    edit = read | {"file": '[policy]\npreset = "fcfs"'}
    assert admin.call("PUT", "/policy/file", json=edit)["version"] == read["version"] + 1
    assert admin.refused(409, "PUT", "/policy/file", json=read)["field"] == "version"
    admin.refused(422, "PUT", "/policy/file", json={"file": "[policy"})
    assert admin.get("/policy")["policy"]["preset"] == "fcfs"
