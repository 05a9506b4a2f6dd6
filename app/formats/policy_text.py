"""A policy as the `[policy]` tables of a site file."""

from collections.abc import Mapping
from typing import Any

import tomli_w

_NAMED_TABLES = ("qos", "partitions")


def write_policy(policy: Mapping[str, Any]) -> str:
    """Each limit gets a header of its own, since TOML lets nobody add one to an inline list."""
    settings = _stated(policy)
    limits = [f"[[policy.limits]]\n{tomli_w.dumps(each)}" for each in settings.pop("limits", ())]
    return "\n".join([tomli_w.dumps({"policy": settings}), *limits])


def _stated(table: Mapping[str, Any], *, of_names: bool = False) -> dict[str, Any]:
    """Without nulls, which TOML lacks, or what is empty. A bare name, or no allowed account,
    does say something."""
    found = {}
    for key, value in table.items():
        if isinstance(value, dict):
            value = _stated(value, of_names=key in _NAMED_TABLES and not of_names)
        elif key == "limits" and isinstance(value, list):
            value = [_stated(each) for each in value]
        if value is not None and (value not in ({}, []) or of_names or key == "allow_accounts"):
            found[key] = value
    return found
