"""The OpenAPI document. A gap is mended in the route's own code or in app/api/openapi/*.toml."""

import json
import re
from collections import Counter
from unittest.mock import Mock

import pytest
from fastapi.openapi.models import OpenAPI
from pydantic import TypeAdapter, ValidationError

from app.api.openapi.document import JSON, notes, routes_of
from app.jobs.news import JobNews
from app.server import create_app
from app.web.problems import Problem

PUBLIC = {"POST /sign-in", "GET /livez", "GET /readyz", "GET /healthz"}
MAIN = """
    POST /jobs, POST /jobs/preview, GET /jobs, GET /jobs/{id}, GET /jobs/{id}/output,
    GET /jobs/{id}/wait, POST /jobs/{id}/cancel, GET /events, GET /nodes, GET /partitions,
    GET /switches, GET /usage, POST /fairshare/calculate, POST /storage/allocations,
    GET /invoices/preview, POST /users, POST /users/{name}/sign-in-link, POST /tokens
"""


@pytest.fixture(scope="module")
def app():
    return create_app(Mock())


@pytest.fixture(scope="module")
def operations(app):
    """By name: the route, and what the document says of it."""
    paths = app.openapi()["paths"]
    return {
        name: (route, paths[route.path_format][name.split()[0].lower()])
        for name, route in routes_of(app)
    }


def success_of(operation):
    status = min(operation["responses"])
    return status, operation["responses"][status].get("content", {})


def test_the_document_is_well_formed(app, operations):
    document = app.openapi()
    OpenAPI.model_validate(document)
    text = json.dumps(document)
    for kind, name in set(re.findall(r'"\$ref": "#/components/(\w+)/([^"]+)"', text)):
        assert name in document["components"][kind]
    assert re.findall(r"\w*app__\w+", text) == []
    ids = Counter(operation["operationId"] for _, operation in operations.values())
    assert [each for each, count in ids.items() if count > 1] == []
    assert operations["GET /jobs/{id}/wait"][1]["operationId"] == "get_jobs_by_id_wait"
    for name, (_, operation) in operations.items():
        declared = {p["name"] for p in operation.get("parameters", ()) if p["in"] == "path"}
        assert declared == set(re.findall(r"\{(\w+)\}", name)), name
        assert operation["security"] == ([] if name in PUBLIC else [{"Token": []}]), name


def test_no_route_hides_another(app):
    """The first would answer, and the document would describe the last."""
    names = Counter(name for name, _ in routes_of(app))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_route_lacks_anything(operations):
    gaps = []
    for name, (_, operation) in operations.items():
        status, content = success_of(operation)
        bodies = operation.get("requestBody", {}).get("content", {}).values()
        has = {
            "a docstring or `description`": operation["description"],
            "an example `body`": all({"example", "examples"} & each.keys() for each in bodies),
            "the `media` of its answer": content or status in ("202", "204"),
        }
        gaps += [f"{name} lacks {what}" for what, present in has.items() if not present]
    for name in map(str.strip, MAIN.split(",")):
        if not any("example" in each for each in success_of(operations[name][1])[1].values()):
            gaps.append(f"{name} lacks an example in answers.toml")
    assert not gaps, "\n".join(gaps)


def test_every_example_is_one_that_its_model_takes(app, operations):
    wrong = set()
    for name, (route, operation) in operations.items():
        body = operation.get("requestBody", {}).get("content", {}).get(JSON, {})
        answer = success_of(operation)[1].get(JSON, {})
        try:
            if "example" in body and route.body_field:
                TypeAdapter(route.body_field.field_info.annotation).validate_python(body["example"])
            if "example" in answer:
                model = TypeAdapter(route.response_model)
                read = model.validate_json(json.dumps(answer["example"]), strict=True)
                assert model.dump_python(read, mode="json") == answer["example"], name
        except ValidationError as error:
            wrong |= {f"{error.title}: {each['loc']} {each['msg']}" for each in error.errors()}
    assert not wrong, "\n".join(sorted(wrong))
    for response in app.openapi()["components"]["responses"].values():
        Problem.model_validate(response["content"]["application/problem+json"]["example"])
    stream = success_of(operations["GET /events"][1])[1]["text/event-stream"]["example"]
    JobNews.model_validate_json(stream.partition("data: ")[2])


def test_the_notes_name_only_what_exists(app, operations):
    schemas = app.openapi()["components"]["schemas"]
    assert notes("routes").keys() - operations.keys() == set()
    assert notes("answers").keys() - schemas.keys() == set()
    for place in notes("shared")["path_parameters"]:
        assert any(place in name for name in operations), place
    for name, said in notes("routes").items():
        taken = {each["name"] for each in operations[name][1].get("parameters", ())}
        assert said.get("parameters", {}).keys() <= taken, name
    described = {
        (name.partition("-")[0], field): about["description"]
        for name, schema in schemas.items()
        for field, about in schema.get("properties", {}).items()
        if "description" in about
    }
    unused = []
    for names, texts in notes("fields").items():
        models = {model for model, _ in described if names == "*" or model in names.split()}
        assert names == "*" or models == set(names.split())
        for field, text in texts.items():
            if not any(described.get((model, field), "").startswith(text) for model in models):
                unused.append(f"{names}: {field}")
    assert not unused, "\n".join(unused)


def test_every_field_and_parameter_is_described(app, operations):
    gaps = [
        f"{name}.{field}"
        for name, schema in app.openapi()["components"]["schemas"].items()
        for field, about in schema.get("properties", {}).items()
        if not about.get("description")
    ]
    gaps += [
        f"{name}: {parameter['name']}"
        for name, (_, operation) in operations.items()
        for parameter in operation.get("parameters", ())
        if not parameter.get("description")
    ]
    assert not gaps, "Give each a docstring, or a note:\n" + "\n".join(gaps)


def test_the_docstrings_of_fields_reach_it(app):
    schemas = app.openapi()["components"]["schemas"]
    assert schemas["JobView"]["properties"]["cpus"]["description"] == "Over all its nodes."
    assert "at fault" in schemas["Problem"]["properties"]["field"]["description"]


def test_real_answers_have_the_types_that_it_gives(cluster, admin, operations):
    admin.submit(hold=True)
    for name, query in (
        *(("GET /reports", {"format": form}) for form in ("json", "csv", "pdf")),
        ("GET /jobs/{id}/script", {}),
        ("GET /events", {"timeout_s": 0}),
        ("GET /imports/example", {}),
        ("GET /site/export", {}),
    ):
        response = admin.send("GET", name.split()[1].format(id=1), params=query)
        assert response.headers["content-type"].split(";")[0] in success_of(operations[name][1])[1]
