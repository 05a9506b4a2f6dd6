"""Tries every route as every kind of caller. A new route fails here until it has a rule."""

import re
from functools import partial

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select

from app.inventory import slurm_link
from app.operations import queue
from app.protocol import AttemptFact
from app.site import setup
from app.site.schema import full_metadata
from tests.guards.callers import EVERYONE, PASSWORD, USERS
from tests.guards.rules import BY_SESSION, BY_TOKEN, FEATURES
from tests.pages.visitors import Visitor

RULES = BY_TOKEN | BY_SESSION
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


class Scene:
    def __init__(self, cluster):
        self.cluster = cluster
        admin, owner = cluster.as_user("admin"), cluster.as_user("owner")
        admin.patch("/users/committee", default_account="other")
        admin.post("/users", name="disabled", role="admin")
        admin.post("/agents", nodes="g2")
        admin.call("PUT", "/users/owner/password", json={"password": PASSWORD})
        owner.submit(time_limit_s=3600)
        owner.submit(hold=True)
        owner.submit(time_limit_s=3600)
        cluster.settle()
        cluster.mock.report(AttemptFact(2, 1.0, "exited", exit_code=1))
        admin.post(
            "/reservations", name="later", maintenance=True, starts_at="2040-01-01", duration_s=60
        )
        both = ["linux", "windows"]
        admin.post("/nodes", names="dual", cpus=1, memory_mb=1, bootable=both, mock=True)
        cluster.settle()
        admin.post("/nodes/dual/switch", os="windows")
        cluster.as_user("pi").call("PUT", "/accounts/lab/budget", json={"billing_units": 1e9})
        self.things = {
            "<token>": owner.post("/tokens")["id"],
            "<link>": admin.post("/users/owner/sign-in-link")["url"].rpartition("/")[2],
        }
        for feature in FEATURES:
            self.things |= feature.set_scene(cluster)
        with cluster.database.write() as tx:
            caller = setup.caller_named(tx, "owner")
            self.things["<operation>"] = queue.start(tx, caller, "trial", "A trial", {})
        visitors = {name: Visitor(cluster, name) for name in USERS | {"disabled"}}
        self.csrf_tokens = {name: visitor.csrf_token for name, visitor in visitors.items()}
        sessions = {name: each.http.cookies["fairgate_session"] for name, each in visitors.items()}
        tokens = {name: cluster.as_user(name).token for name in visitors}
        shared = {"forger": "fg_made-up", "agent": cluster.mock.headers["Authorization"].split()[1]}
        shared["job"] = self.things["<job's token>"]
        self.tokens = tokens | shared | {"wrong door": sessions["admin"]}
        self.sessions = sessions | shared | {"wrong door": tokens["admin"]}
        admin.patch("/users/disabled", disabled=True)

    def send(self, route, caller):
        rule = RULES[route]
        method, path = route.split()
        path = path.format(**{key: self.things.get(value, value) for key, value in rule.at.items()})
        send = partial(self.cluster.browser().request, method, path, params=rule.query)
        if route in BY_TOKEN:
            bearer = (
                {"Authorization": f"Bearer {self.tokens[caller]}"} if caller != "nobody" else {}
            )
            # A session must count for nothing here, so everyone brings an admin's.
            cookie = {"Cookie": f"fairgate_session={self.sessions['admin']}"}
            return send(json=rule.body, headers=bearer | cookie)
        csrf_token = self.csrf_tokens.get(caller, "none")
        session = f"; fairgate_session={self.sessions[caller]}" if caller != "nobody" else ""
        form = {"csrf_token": csrf_token, **(rule.body or {})} if method == "POST" else None
        files = rule.upload and {"file": ("file", rule.upload)}
        cookies = {"Cookie": f"fairgate_sign_in={csrf_token}{session}"}
        return send(data=form, files=files, headers=cookies)

    def everything_stored(self):
        with self.cluster.database.read() as tx:
            return {
                name: tx.run(select(table).order_by(*table.primary_key)).all()
                for name, table in full_metadata().tables.items()
            }


def sent_to_sign_in(response):
    return response.headers.get("location", "").startswith("/sign-in")


@pytest.fixture
def scene(cluster, monkeypatch):
    monkeypatch.setattr(slurm_link, "is_root", lambda: False)
    return Scene(cluster)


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
