"""Reads the OpenAPI document into what the reference shows of each route."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

Json = dict[str, Any]

_JSON = "application/json"
_LIMITS = {
    "minimum": "from {}",
    "maximum": "up to {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {} items",
}
_NO_REAL_LIMIT = 2**53


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    required: bool
    description: str
    limits: str


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    spec: Json
    document: Json

    @property
    def id(self) -> str:
        return str(self.spec["operationId"])

    @property
    def parameters(self) -> list[tuple[str, Field]]:
        """Each with where it goes."""
        return [
            (
                each["in"],
                _field(each["name"], _given(each["schema"]) | each, each.get("required", False)),
            )
            for each in self.spec.get("parameters", ())
        ]

    @property
    def body(self) -> tuple[str, Json] | None:
        """Its media type, and what the document says of it."""
        return next(iter(self.spec.get("requestBody", {}).get("content", {}).items()), None)

    @property
    def success(self) -> tuple[str, Json]:
        status = min(self.spec["responses"])
        return status, self.spec["responses"][status]

    @property
    def problems(self) -> list[tuple[str, str]]:
        known = self.document["components"]["responses"]
        return [
            (status, known[_name_of(each)]["description"])
            for status, each in self.spec["responses"].items()
            if "$ref" in each
        ]

    def shapes(self, content: Json) -> dict[str, list[Field]]:
        """The fields of a body's schema, and then of each that it leads to."""
        schemas, found = self.document["components"]["schemas"], {}
        for name in (names := list(_references(content.get("schema", {})))):
            if name not in found:
                required = schemas[name].get("required", ())
                properties = schemas[name].get("properties", {}).items()
                found[name] = [_field(key, each, key in required) for key, each in properties]
                names += _references(schemas[name])
        return found

    @property
    def curl(self) -> str:
        address = re.sub(r"\{(\w+)\}", lambda name: name[1].upper(), self.path)
        needed = [
            each.name for place, each in self.parameters if place == "query" and each.required
        ]
        address += "?" * bool(needed) + "&".join(f"{name}={name.upper()}" for name in needed)
        answers = list(self.success[1].get("content", ()))
        words = ["curl", "-sSN" if "text/event-stream" in answers else "-sS"]
        words += [] if self.method == "GET" else ["-X", self.method]
        words.append(f'"$FAIRGATE_URL{address}"')
        if self.spec["security"]:
            words.append('-H "Authorization: Bearer $FAIRGATE_TOKEN"')
        if self.body:
            media, content = self.body
            words.append(f"-H 'Content-Type: {media}'")
            text = shlex.quote(json.dumps(content.get("example", {})))
            words.append(f"-d {text}" if media == _JSON else "--data-binary @FILE")
        if answers and answers[0] != _JSON and not answers[0].startswith("text/"):
            words.append("-OJ")
        return " ".join(words)

    def matches(self, words: Sequence[str]) -> bool:
        """Whether each is in its address, its prose, or the name of something that it takes."""
        taken = [each for _, each in self.parameters]
        taken += next(iter(self.shapes(self.body[1]).values()), []) if self.body else []
        prose = [self.spec[key] for key in ("operationId", "summary", "description")]
        names = [each.name for each in taken]
        text = " ".join([self.method, self.path, *self.spec["tags"], *prose, *names]).lower()
        return all(word in text for word in words)


def routes_in(document: Json) -> list[Route]:
    return [
        Route(method.upper(), path, spec, document)
        for path, methods in document["paths"].items()
        for method, spec in methods.items()
    ]


def with_code(text: str) -> Markup:
    """Backticks are the only markup that the descriptions use."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def as_text(example: object) -> str:
    return example if isinstance(example, str) else json.dumps(example, indent=2)


def shape_name(name: str) -> str:
    return re.sub(r"^Page_(\w+)_$", r"Page of \1", re.sub("-(In|Out)put$", "", name))


def _field(name: str, schema: Json, required: bool) -> Field:
    plain = schema.get("anyOf", [schema])[0]
    limits = [
        words.format(f"{plain[key]:,}".removesuffix(".0"))
        for key, words in _LIMITS.items()
        if abs(plain.get(key, _NO_REAL_LIMIT)) < _NO_REAL_LIMIT
    ]
    if schema.get("default") not in (None, "", [], {}) and not isinstance(schema["default"], dict):
        limits.append(f"by default {json.dumps(schema['default'])}")
    return Field(name, _kind(schema), required, schema.get("description", ""), ", ".join(limits))


def _given(schema: Json) -> Json:
    """A parameter is left out, and never null."""
    options = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    return schema | {"anyOf": options} if options else schema


def _kind(schema: Json) -> str:
    if "$ref" in schema:
        return shape_name(_name_of(schema))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(_kind, options)))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(str, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return f"list of {_kind(schema['items'])}" if "items" in schema else "list"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map of {_kind(values)}"
    return str(schema.get("format") or schema.get("type", "anything"))


def _references(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from [_name_of(schema)] if "$ref" in schema else _references(list(schema.values()))
    elif isinstance(schema, list):
        for each in schema:
            yield from _references(each)


def _name_of(reference: Json) -> str:
    return str(reference["$ref"]).rpartition("/")[2]
