"""By what rules are jobs ordered here?"""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from fastapi import APIRouter, Request, Response

from app.engine.model import DEFAULT_QOS
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.nodes import QUEUE_LOCK
from app.pages.access import Who
from app.pages.forms import Form, Posted
from app.pages.rendering import redirect, render
from app.platform.database import Database
from app.platform.errors import Conflict
from app.policy import presets, versions
from app.policy.schemas import Policy, PolicyView, Qos
from app.scheduling import estimates, licenses, reservations
from app.site import applying, snapshot
from app.site.document import read_policy_file
from app.web.context import Db

router = APIRouter(prefix="/policy")

_VERSIONS_SHOWN = 20


@router.get("")
def show_policy(request: Request, db: Db) -> Response:
    with db.read() as tx:
        history = versions.history(tx)
        policy = history[-1].policy
        return render(
            request,
            tx,
            "policy.html",
            current=history[-1],
            policy=policy,
            rules=versions.rules_in_force(tx),
            levels={DEFAULT_QOS: Qos()} | policy.qos,
            limits=[(each, presets.limit_of(each).scope.strip()) for each in policy.limits],
            overcommitting=[
                n for n, p in catalog.load(tx).partitions.items() if p.overcommit_for_gpus
            ],
            licenses=licenses.list_licenses(tx),
            windows=reservations.list_reservations(tx),
            record=estimates.track_record(tx),
            history=_with_changes(history),
        )


@router.get("/edit")
def show_editor(request: Request, caller: Who, db: Db) -> Response:
    return _editor(request, caller, db)


@router.post("/edit")
def adopt_policy(request: Request, caller: Who, db: Db, form: Posted) -> Response:
    caller.require_admin("change the policy")
    with form.checking(aliases={"file": "policy"}):
        file = read_policy_file(form["policy"])
        with db.write() as tx:
            tx.lock(QUEUE_LOCK)
            if form["version"] != (latest := str(versions.in_force(tx).version)):
                form.values["version"] = latest
                raise Conflict(
                    f"Version {latest} came into force while you were editing. "
                    "Save again to replace it with this text."
                )
            applying.apply_policy_file(tx, caller, file)
        return redirect("/policy")
    return _editor(request, caller, db, form)


def _editor(request: Request, caller: Caller, db: Database, form: Form | None = None) -> Response:
    caller.require_admin("change the policy")
    with db.read() as tx:
        current = versions.in_force(tx)
        text = snapshot.export_policy(current.policy)
        form = form or Form({"policy": text, "version": str(current.version)})
        return render(request, tx, "policy_edit.html", form, current=current)


def _with_changes(history: list[PolicyView]) -> list[tuple[PolicyView, list[str]]]:
    """The latest versions, newest first, each with the settings that it changed."""
    recent = history[-_VERSIONS_SHOWN - 1 :]
    listed = [(new, _changes(old.policy, new.policy)) for old, new in pairwise(recent)]
    if len(history) <= _VERSIONS_SHOWN:
        listed.insert(0, (history[0], [f'preset = "{history[0].policy.preset}"']))
    return listed[::-1]


def _changes(old: Policy, new: Policy) -> list[str]:
    before, after = (dict(_settings(p.model_dump(exclude_defaults=True))) for p in (old, new))
    before["preset"], after["preset"] = json.dumps(old.preset), json.dumps(new.preset)
    changed = [f"{key} = {value}" for key, value in after.items() if before.get(key) != value]
    gone = [key for key in before if not any(f"{k}.".startswith(f"{key}.") for k in after)]
    return changed + [f"{key} unset" for key in gone]


def _settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if key == "limits" and isinstance(value, list):
            value = {str(number): limit for number, limit in enumerate(value, start=1)}
        if value and isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
