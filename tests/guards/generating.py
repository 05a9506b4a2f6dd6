"""Requests made from our OpenAPI document by Schemathesis.

Left alone, nearly all of them would name something that does not exist. So their values are also
laid over the request in `rules.py`, which succeeds.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core.control import SkipTest

_EXISTING = {
    **dict.fromkeys(("account", "parent", "default_account"), "lab"),
    "user": "owner",
    "partition": "cpu",
    "node": "c1",
    "tier": "vast",
}
_AWKWARD = {
    str: ["a\0b", "\ud800", "", "9" * 19, "\u00b2", "0001-01-01", "9999-12-31", "9999-12"],
    int: [0, -1, 2**31 - 1, 2**31, 2**63 - 1, 2**63, 10**400],
    float: [0.0, 5e-324, 1e308, -1e308],
}
"""What databases and calendars find hard."""


class Request(NamedTuple):
    route: str
    at: dict
    query: dict
    body: Any = None
    headers: dict = {}

    def send(self, http, token):
        method, path = self.route.split()
        path = path.format(**{key: _escaped(value) for key, value in self.at.items()})
        query = "&".join(
            f"{_escaped(key)}={_escaped(each)}"
            for key, value in self.query.items()
            for each in (value if isinstance(value, list) else [value])
            if each is not None
        )
        headers = {"Content-Type": "application/json"} | self.headers
        headers = {key: str(value).encode("latin-1", "replace") for key, value in headers.items()}
        headers["Authorization"] = f"Bearer {token}"
        body = self.body
        if body is not None and not isinstance(body, bytes):
            as_text = isinstance(body, str) and b"json" not in headers["Content-Type"]
            body = body if as_text else json.dumps(body, default=str)
            body = body.encode(errors="surrogatepass")
        return http.request(method, f"{path}?{query}"[:20_000], headers=headers, content=body)


def operations_of(document):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.generation.update(with_security_parameters=False)
    return [each.ok() for each in schema.get_all_operations()]


def generated(operation, count, number):
    """So many that the document allows, and as many that it forbids."""
    cases = []
    # Any text will do for most paths, and Schemathesis takes a second to find that out.
    for mode in GenerationMode if operation.body or operation.query else [GenerationMode.POSITIVE]:

        @seed(number)
        @settings(
            max_examples=count,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(mode))
        def collect(case):
            cases.append(case)

        with suppress(Unsatisfiable, SkipTest):  # nothing to get wrong
            collect()
    return [*map(_request, cases)]


def at_bounds(operation):
    """Each field at the least and the most that the document allows."""
    cases = operation.schema.iter_coverage_cases(
        operation,
        generation_modes=[GenerationMode.POSITIVE],
        generation_config=operation.schema.config.generation,
    )
    return [*map(_request, cases)]


def laid_over(sound, requests):
    """The sound request with all the values of another, and with each value alone."""
    for request in requests:
        for part in ("query", "body"):
            values, base = getattr(request, part), getattr(sound, part) or {}
            if isinstance(values, dict):
                named = {key: _EXISTING.get(key, value) for key, value in values.items()}
                for some in (named, *({key: value} for key, value in values.items())):
                    yield sound._replace(**{part: base | some})
            elif values is not None:
                yield request._replace(at=sound.at, query=sound.query)


def made_awkward(requests):
    """With one value changed, once for each place that has one."""
    seen = set()
    for request in requests:
        for part in ("at", "query", "body"):
            for place, leaf in _leaves(getattr(request, part)):
                if (key := (part, place, type(leaf))) not in seen:
                    seen.add(key)
                    for value in _AWKWARD.get(type(leaf), ()):
                        yield request._replace(
                            **{part: _with(getattr(request, part), place, value)}
                        )


def _leaves(value, place=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from _leaves(each, (*place, key))
    else:
        yield place, value


def _with(whole, place, value):
    if not place:
        return value
    whole = whole.copy()
    whole[place[0]] = _with(whole[place[0]], place[1:], value)
    return whole


def _request(case):
    body = case.body if case.media_type else None
    if not isinstance(body, dict | list | str | bytes | int | float):
        body = getattr(body, "data", None)  # of a file
    headers = {"Content-Type": case.media_type} if case.media_type else {}
    at, query = dict(case.path_parameters or {}), dict(case.query or {})
    return Request(case.operation.label, at, query, body, headers | dict(case.headers or {}))


def _escaped(value):
    return quote(str(value), safe="%", errors="surrogatepass")
