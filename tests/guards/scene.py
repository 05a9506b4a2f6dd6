"""A site that holds one of everything, as `rules.py` describes it, and a caller of each kind."""

from functools import partial

from sqlalchemy import select

from app.operations import queue
from app.protocol import AttemptFact
from app.site import setup
from app.site.schema import full_metadata
from tests.guards.callers import PASSWORD, USERS
from tests.guards.rules import BY_SESSION, BY_TOKEN, FEATURES
from tests.pages.visitors import Visitor

RULES = BY_TOKEN | BY_SESSION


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

    def send(self, route, caller, rule=None):
        rule = rule or RULES[route]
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
