"""Builds the document, once in each process and only when it is asked for."""

import json
import re
import tomllib
from collections import ChainMap
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts

from app.api.openapi import docstrings, examples
from app.api.openapi.docstrings import Schemas
from app.api.routes import PREFIX
from app.web.problems import Problem
from app.web.tables import MEDIA_TYPES

Json = dict[str, Any]

JSON = "application/json"
_PROBLEM = "application/problem+json"
_UNITS = {"_s": "In seconds.", "_mb": "In MiB.", "_bytes": "In bytes."}
_ACRONYMS = {"csv", "gpu", "ldap", "oidc", "os", "pdf"}


def notes(name: str) -> Json:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def routes_of(app: FastAPI) -> Iterator[tuple[str, Any]]:
    """Each documented route, under its name in `routes.toml`, such as `GET /jobs/{id}`."""
    for route in iter_route_contexts(app.routes):
        if getattr(route, "include_in_schema", False):
            for method in sorted(set(route.methods or ()) - {"HEAD"}):
                yield f"{method} {str(route.path_format).removeprefix(PREFIX)}", route


def build(app: FastAPI) -> Json:
    shared, by_route, answers = notes("shared"), notes("routes"), notes("answers")
    routes = dict(routes_of(app))
    document = get_openapi(
        title=app.title, version=app.version, description=shared["about"], routes=app.routes
    )
    bodies = [
        route.body_field.field_info.annotation for route in routes.values() if route.body_field
    ]
    bodies += [route.response_model for route in routes.values()]
    docstrings.describe_fields(document["components"]["schemas"], [*bodies, Problem])
    document = _without_module_paths(document)
    components = document["components"]
    _describe_other_fields(components["schemas"], notes("fields"))
    components["securitySchemes"]["Token"]["description"] = shared["token"]
    components["responses"] = dict(map(_problem, shared["problems"].items()))
    tags: dict[str, None] = {}
    for name, route in routes.items():
        method, said = name.split()[0], by_route.get(name, {})
        operation = document["paths"][route.path_format][method.lower()]
        _name(operation, name, route, said)
        for parameter in operation.get("parameters", ()):
            _describe_parameter(parameter, name, shared, said)
        _illustrate_request(operation, components["schemas"], said)
        _describe_success(operation, components["schemas"], said, answers)
        _list_problems(operation, method, said)
        tags |= dict.fromkeys(operation["tags"])
    document["tags"] = [{"name": tag} for tag in tags]
    return document


def _without_module_paths(document: Json) -> Json:
    """Pydantic tells two models of one name apart by their modules, which may move."""
    names, text = document["components"]["schemas"], json.dumps(document)
    renamed: dict[str, str] = {}
    for name in names:
        short = re.sub(r"app__([a-z_]+?)__(?:[a-z_]+__)?", lambda m: m[1].title(), name)
        if short not in names and short not in renamed.values():
            renamed[name] = short
    text = re.sub(r'(?<=["/])\w*app__[\w-]+(?=")', lambda m: renamed.get(m[0], m[0]), text)
    return dict(json.loads(text))


def _describe_other_fields(schemas: Schemas, tables: dict[str, dict[str, str]]) -> None:
    for name, schema in schemas.items():
        model = name.removesuffix("-Input").removesuffix("-Output")
        its = [texts for names, texts in tables.items() if names == "*" or model in names.split()]
        for field, about in schema.get("properties", {}).items():
            unit = _UNITS.get("_" + field.rpartition("_")[2]) if "_per_s" not in field else None
            if text := ChainMap(*its).get(field):
                about.setdefault("description", f"{text} {unit}" if unit else text)


def _name(operation: Json, name: str, route: Any, said: Json) -> None:
    # From the address, which is promised to stay, and not from the function, which is not.
    words = re.findall("[a-z0-9]+", re.sub(r"\{", "by_", name.lower()))
    operation["operationId"] = "_".join(words)
    summary = " ".join(w.upper() if w in _ACRONYMS else w for w in route.name.split("_"))
    operation["summary"] = said.get("summary") or route.summary or summary[0].upper() + summary[1:]
    parts = (said.get("description"), operation.get("description"))
    operation["description"] = "\n\n".join(filter(None, parts))
    feature = route.endpoint.__module__.rpartition(".")[2].replace("_", " ")
    operation["tags"] = [operation.get("tags", [feature])[-1].lower()]
    operation.setdefault("security", [])


def _describe_parameter(parameter: Json, route: str, shared: Json, said: Json) -> None:
    name = parameter["name"]
    text = (shared["parameters"] | said.get("parameters", {})).get(name)
    if place := re.search(rf"[^/]+/\{{{name}\}}", route):
        text = shared["path_parameters"].get(place[0], text)
    if text:
        parameter.setdefault("description", text)


def _illustrate_request(operation: Json, schemas: Schemas, said: Json) -> None:
    for content in operation.get("requestBody", {}).get("content", {}).values():
        schema = content.get("schema", {})
        schema = schema.get("anyOf", [schema])[0]
        model = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        own = model.get("examples", [model.get("example")])[0]
        if (example := said.get("body", own)) is not None and "examples" not in content:
            content.setdefault("example", example)


def _describe_success(operation: Json, schemas: Schemas, said: Json, answers: Json) -> None:
    status = min(operation["responses"])
    response = operation["responses"][status]
    response["description"] = HTTPStatus(int(status)).phrase
    content = response.pop("content", {})
    if not content.get(JSON, {}).get("schema"):  # FastAPI calls whatever it cannot see JSON
        content.pop(JSON, None)
    formats = [each for each in operation.get("parameters", ()) if each["name"] == "format"]
    forms = [form for each in formats for form in _choices(each["schema"])]
    for media in [MEDIA_TYPES[form] for form in forms if form in MEDIA_TYPES] + said.get(
        "media", []
    ):
        content.setdefault(media, {})
    for media, about in content.items():
        if media == JSON:
            if example := examples.example_of(about["schema"], schemas, answers):
                about.setdefault("example", example)
        elif media.startswith("text/"):
            about["schema"] = {"type": "string"}
            about |= {"example": said["answer"]} if "answer" in said else {}
        else:
            about["schema"] = {"type": "string", "contentMediaType": media}
    if content:
        response["content"] = content
    if headers := said.get("headers"):
        text = {"type": "string"}
        response["headers"] = {n: {"description": d, "schema": text} for n, d in headers.items()}


def _choices(schema: Json) -> list[str]:
    schema = schema.get("anyOf", [schema])[0]
    return list(schema.get("enum") or [schema.get("const", "")])


def _list_problems(operation: Json, method: str, said: Json) -> None:
    parameters = operation.get("parameters", ())
    possible = {
        "401": operation["security"],
        "403": operation["security"],
        "404": any(each["in"] == "path" for each in parameters),
        "409": method != "GET" and operation["security"],
        "413": "requestBody" in operation,
        "422": parameters or "requestBody" in operation,
        "503": True,
    }
    statuses = {status for status, may in possible.items() if may} | set(said.get("problems", ()))
    operation["responses"].pop("4XX", None)
    for status in (*sorted(statuses), "default"):
        operation["responses"][status] = {"$ref": f"#/components/responses/{_problem_name(status)}"}


def _problem(entry: tuple[str, Json]) -> tuple[str, Json]:
    status, said = entry
    example = {"type": "about:blank", "status": int(status) if status.isdecimal() else 500}
    content = {"schema": {"$ref": "#/components/schemas/Problem"}}
    content["example"] = example | said["example"]
    return _problem_name(status), {"description": said["when"], "content": {_PROBLEM: content}}


def _problem_name(status: str) -> str:
    return f"Problem{status.title()}"
