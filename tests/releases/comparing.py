"""Finds what would break a program that was written against an earlier release."""

from math import inf, isclose

_BOUNDS = (
    ("maximum", "exclusiveMaximum", 1),
    ("minimum", "exclusiveMinimum", -1),
    *((f"max{what}", None, 1) for what in ("Length", "Items", "Properties")),
    *((f"min{what}", None, -1) for what in ("Length", "Items", "Properties")),
)
_RULES = ("pattern", "format", "multipleOf", "uniqueItems")
_INNER = ("items", "additionalProperties", "propertyNames")


def breaks(old, new):
    """Of two sets of `surfaces`: a line for each promise of the old that the new does not keep."""
    found = {}
    for way in ("takes", "gives"):
        for name, schema in old[way].items():
            if name not in new[way]:
                found[f"{name} is gone"] = None
                continue
            pair = _Pair(schema, new[way][name], is_input=way == "takes")
            found |= dict.fromkeys(pair.compare(schema, new[way][name], f"{name} {way}"))
    return list(found)


def differences(old, new, where, stored=""):
    """Of two answers. Fields may be added, and sentences reworded unless they are in `stored`."""
    if _is_keyed(old) and _is_keyed(new):
        old, new = ({each["key"]: each for each in some} for some in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{where} {key}", stored)
            else:
                yield f"{where} {key} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{where} had {len(old)} entries, and has {len(new)}"
        for place, pair in enumerate(zip(old, new, strict=False)):
            yield from differences(*pair, f"{where} #{place + 1}", stored)
    elif not _is_same(old, new, stored):
        yield f"{where} was {old!r:.200}, and is {new!r:.200}"


def _is_keyed(value):
    """A list such as a report's figures, to which a release may add as it adds fields."""
    if not isinstance(value, list) or not all(isinstance(e, dict) and "key" in e for e in value):
        return False
    return 0 < len({each["key"] for each in value}) == len(value)


def _is_same(old, new, stored):
    if isinstance(old, float) and type(new) in (int, float):
        return isclose(old, new, rel_tol=1e-9, abs_tol=1e-9)
    if type(old) is not type(new):
        return False
    is_wording = isinstance(old, str) and " " in old and "\n" not in old and old not in stored
    return old == new or is_wording


class _Pair:
    """An input must still take all that it took. An output must give nothing of a new type."""

    def __init__(self, old_root, new_root, *, is_input):
        self._old_root, self._new_root, self._is_input = old_root, new_root, is_input
        self._open = set()

    def compare(self, old, new, where):
        key = (id(old), id(new))
        if key in self._open:  # a schema that refers to itself
            return []
        self._open.add(key)
        olds, news = _options(old, self._old_root), _options(new, self._new_root)
        found = []
        if self._is_input and "default" in old and new.get("default") != old["default"]:
            found.append(f"{where}: the default is no longer {old['default']!r}")
        for one in olds if self._is_input else news:
            if self._is_input:
                pairs = [(one, each) for each in news if _fits(one, each)]
            else:
                pairs = [(each, one) for each in olds if _fits(one, each)]
            verb = "is no longer taken" if self._is_input else "is new"
            retyped = [f"{where}: the type {one.get('type', 'any')} {verb}"]
            found += min(([*self._alike(*pair, where)] for pair in pairs), key=len, default=retyped)
        self._open.remove(key)
        return found

    def _alike(self, old, new, where):
        if "enum" in new:
            for value in old.get("enum", ["any other"] if self._is_input else []):
                if value not in new["enum"]:
                    yield f"{where}: the value {value!r} is gone"
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.compare(field, new["properties"][name], f"{where} {name}")
            else:
                yield f"{where} {name} is gone"
        for key in _INNER:
            inner = [each.get(key) for each in (old, new)]
            if any(isinstance(each, dict) for each in inner) and False not in inner:
                one, other = (each if isinstance(each, dict) else {} for each in inner)
                yield from self.compare(one, other, f"{where} each")
        for pair in zip(old.get("prefixItems", ()), new.get("prefixItems", ()), strict=False):
            yield from self.compare(*pair, f"{where} each")
        if self._is_input:
            yield from (f"{where}: {each}" for each in _tightenings(old, new))
        elif "format" in old and new.get("format") != old["format"]:
            yield f"{where}: the format is no longer {old['format']}"


def _tightenings(old, new):
    for name in sorted({*new.get("required", ())} - {*old.get("required", ())}):
        yield f"{name} is now required"
    for bound in _BOUNDS:
        if _reach(new, *bound) < _reach(old, *bound):
            yield f"the {bound[0]} is tighter"
    for rule in _RULES:
        if rule in new and new[rule] != old.get(rule):
            yield f"the {rule} is now {new[rule]}"
    if new.get("additionalProperties") is False and old.get("additionalProperties") is not False:
        yield "other fields are now refused"


def _reach(schema, closed, exclusive, sign):
    if exclusive in schema:
        return sign * schema[exclusive], False
    return (sign * schema[closed] if closed in schema else inf), True


def _fits(narrow, wide):
    kinds = narrow.get("type"), wide.get("type")
    return kinds[1] in (None, kinds[0]) or kinds == ("integer", "number")


def _options(schema, root):
    """The schema as alternatives, each with one type and no reference at its top."""
    own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "oneOf")}
    parts = schema.get("anyOf") or schema.get("oneOf")
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        parts = [target]
    if parts:
        return [each | own for part in parts for each in _options(part, root)]
    own |= {"enum": [own["const"]]} if "const" in own else {}
    kinds = own.get("type")
    return [own | {"type": each} for each in kinds] if isinstance(kinds, list) else [own]
