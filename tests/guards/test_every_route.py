"""Tries every route as every kind of caller. A new route fails here until it has a rule."""

import re

from fastapi.routing import iter_route_contexts

from tests.guards.callers import EVERYONE, USERS
from tests.guards.rules import BY_TOKEN
from tests.guards.scene import RULES

QUESTIONS = {
    "/jobs/preview",
    "/fairshare/calculate",
    "/fairshare/{account}/batch",
    "/fairshare/{account}/hardware",
    "/templates/draft",
    "/templates/{id}/fill",
}


def routes_of(app):
    return {
        f"{method} {route.path_format}"
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or {"GET"}) - {"HEAD"}  # a mount names no methods
    }


def sent_to_sign_in(response):
    return response.headers.get("location", "").startswith("/sign-in")


def test_every_route_has_a_rule_and_every_rule_a_route(cluster):
    assert routes_of(cluster.app) == RULES.keys()


def test_whoever_a_rule_leaves_out_is_refused_and_changes_nothing(scene):
    before = scene.everything_stored()
    wrong = []
    for route, rule in RULES.items():
        for caller in sorted(EVERYONE - rule.allowed):
            response = scene.send(route, caller)
            if caller in USERS and not route.split()[1].startswith("/agent/"):
                hidden = rule.hidden and caller not in rule.in_the_know
                refused = response.status_code == (404 if hidden else 403)
            else:
                refused = sent_to_sign_in(response) or response.status_code == 401
            if not refused:
                wrong.append((route, caller, response.status_code))
    assert wrong == []
    assert scene.everything_stored() == before


def test_a_token_of_narrow_scope_is_refused_every_change_outside_it(scene):
    admin = scene.cluster.as_user("admin")
    scene.tokens |= {
        scope: admin.post("/tokens", scope=scope)["token"] for scope in ("read", "jobs")
    }
    before = scene.everything_stored()
    changes = [
        route
        for route, rule in BY_TOKEN.items()
        if not route.startswith("GET") and rule.allowed <= USERS
    ]
    through = {r for r in changes if scene.send(r, "read").status_code != 403}
    assert {route.removeprefix("POST /api/v1") for route in through} == QUESTIONS
    job_work = {route for route in changes if re.search("/v1/jobs|/submit$|/uploads", route)}
    beyond_jobs = sorted(set(changes) - through - job_work)
    assert [route for route in beyond_jobs if scene.send(route, "jobs").status_code != 403] == []
    assert scene.everything_stored() == before


def test_whoever_a_rule_names_gets_through(scene, monkeypatch):
    database = scene.cluster.database
    # Nothing commits, so that each call finds the scene as it was set.
    monkeypatch.setattr(database, "write", lambda write=database.write, **_: write(rehearsal=True))
    wrong = []
    for route, rule in RULES.items():
        for caller in sorted(rule.allowed):
            response = scene.send(route, caller)
            turned_away = sent_to_sign_in(response) and route != "POST /sign-out"
            failed = response.status_code != rule.answers if rule.answers else response.is_error
            if failed or turned_away:
                wrong.append((route, caller, response.status_code, response.text[-200:]))
    monkeypatch.undo()
    assert wrong == []
