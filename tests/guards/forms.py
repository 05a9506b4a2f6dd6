"""The pages' requests, which no document describes, with one awkward value in each."""

import re
from dataclasses import replace
from html import unescape

from tests.guards.rules import BY_SESSION

_AWKWARD = [
    "a\0b",
    "9" * 19,
    "9" * 5000,
    "\u00b2",
    "1e999",
    "nan",
    "-1",
    "9999-12-31",
    "0001-01-01",
]
_FORM = re.compile(r"<form\b([^>]*)>(.*?)</form>", re.DOTALL)
_FIELD = re.compile(r'<(?:input|select|textarea|button)\b[^>]*? name="([^"]+)"')


def fields_shown(pages):
    """By route, the names in the forms that those pages show."""
    patterns = {route: re.sub(r"\{\w+\}", "[^/]+", route) for route in BY_SESSION}
    found = {route: {*(rule.body or ())} for route, rule in BY_SESSION.items()}
    for page in pages:
        for attributes, inside in _FORM.findall(page.text):
            action = re.search(r'action="([^"?#]+)', attributes)
            method = "POST" if 'method="post"' in attributes else "GET"
            target = f"{method} {action[1] if action else page.url.path}"
            matching = (route for route, each in patterns.items() if re.fullmatch(each, target))
            if route := target if target in found else next(matching, None):
                found[route] |= {*map(unescape, _FIELD.findall(inside))} - {"csrf_token"}
    return found


def made_awkward(fields):
    """(route, rule)"""
    for route, names in fields.items():
        rule, part = BY_SESSION[route], "body" if route.startswith("POST") else "query"
        for name in sorted(names):
            for value in _AWKWARD:
                yield route, replace(rule, **{part: (getattr(rule, part) or {}) | {name: value}})
