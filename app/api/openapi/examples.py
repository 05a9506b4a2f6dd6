"""Makes whole examples of answers from the parts that `answers.toml` gives."""

from typing import Any

from app.api.openapi.docstrings import Schemas


def example_of(schema: dict[str, Any], schemas: Schemas, given: dict[str, Any]) -> Any:
    """Of an answer that `given` has under its schema's name, or a list of those. Else nothing."""
    name = _name_of(schema)
    if name in given:
        return _filled(given[name], schema, schemas, given)
    if name.startswith("Page_"):
        item = example_of(schemas[name]["properties"]["items"]["items"], schemas, given)
        return item and {"items": [item], "next": None}
    return None


def _filled(value: Any, schema: dict[str, Any], schemas: Schemas, given: dict[str, Any]) -> Any:
    """A field that is left out gets its default, null, or the example of its own schema."""
    schema = schema.get("anyOf", [schema])[0]
    schema = schemas.get(_name_of(schema), schema)
    if isinstance(value, list):
        return [_filled(each, schema.get("items", {}), schemas, given) for each in value]
    if not isinstance(value, dict):
        return value
    whole = {}
    for name, field in schema.get("properties", {}).items():
        if name in value:
            whole[name] = _filled(value[name], field, schemas, given)
        elif "default" in field or {"type": "null"} in field.get("anyOf", ()):
            whole[name] = field.get("default")
        elif inner := example_of(field, schemas, given):
            whole[name] = inner
    return whole | {name: each for name, each in value.items() if name not in whole}


def _name_of(schema: dict[str, Any]) -> str:
    return str(schema.get("$ref", "")).rpartition("/")[2]
