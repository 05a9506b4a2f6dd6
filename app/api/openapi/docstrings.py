"""Carries the docstrings of models' fields into their schemas.

Pydantic does that only where a model asks, and then reads its source at every start.
"""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

Schemas = dict[str, dict[str, Any]]


def describe_fields(schemas: Schemas, roots: Iterable[Any]) -> None:
    """`roots` are the types of the routes' bodies, and the schemas still have pydantic's names."""
    models = _reached_from(roots)
    modules = {base.__module__ for model in models for base in model.__mro__}
    written = {
        (module, name): fields
        for module in modules
        if module.startswith("app.")
        for name, fields in _written_in(module)
    }
    for model in models:
        full = f"{model.__module__}.{model.__qualname__}".replace(".", "__")
        for schema in _named(schemas, full) or _named(schemas, model.__name__):
            properties = schema.get("properties", {})
            for base in model.__mro__:
                for field, text in written.get((base.__module__, base.__name__), {}).items():
                    properties.get(field, {}).setdefault("description", text)


def _named(schemas: Schemas, name: str) -> list[dict[str, Any]]:
    return [schemas[name + end] for end in ("", "-Input", "-Output") if name + end in schemas]


def _reached_from(roots: Iterable[Any]) -> set[type]:
    found: set[type] = set()
    kinds = list(roots)
    while kinds:
        kinds += get_args(kind := kinds.pop())
        if not isinstance(kind, type) or kind in found:
            continue
        if issubclass(kind, BaseModel):
            found.add(kind)
            kinds += [field.annotation for field in kind.model_fields.values()]
        elif is_dataclass(kind):
            found.add(kind)
            kinds += get_type_hints(kind).values()
    return found


def _written_in(module: str) -> Iterator[tuple[str, dict[str, str]]]:
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            yield node.name, dict(_fields_of(node))


def _fields_of(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for pair in pairwise(node.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                yield name, inspect.cleandoc(text)
