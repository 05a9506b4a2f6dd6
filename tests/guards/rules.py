"""Who may use each route, and a request to it that would succeed for them.

The scene: job 1 is `owner`'s and runs as attempt 1 on the mock agent; job 2 is `owner`'s and held;
job 3 is `owner`'s and has failed; `g2` is idle and has an enrolled agent; `pi` runs the lab that
`teammate` is in too; `later` is a maintenance window.
"""

from dataclasses import dataclass, field

USERS = frozenset({"owner", "teammate", "outsider", "pi", "committee", "admin"})
AGENTS = frozenset({"agent"})
STRANGERS = frozenset({"nobody", "forger", "disabled", "wrong door"})
"""No credential, a made-up one, a disabled user's, and an admin's of the kind for another door."""
EVERYONE = USERS | AGENTS | STRANGERS

ADMIN = frozenset({"admin"})
OWNER = ADMIN | {"owner"}
PIS = ADMIN | {"pi"}
MANAGERS = OWNER | {"pi"}

PASSWORD = "the owner's password"


@dataclass(frozen=True)
class Rule:
    allowed: frozenset
    at: dict = field(default_factory=dict)
    """The path's parameters. `<token>` and `<link>` stand for one of the owner's."""
    body: dict | None = None
    query: dict | None = None
    hidden: bool = False
    """Another user is told that there is no such thing."""


_RUNNING, _HELD = {"id": 1, "reference": 1}, {"id": 2, "reference": 2}
_FAILED = {"id": 3, "reference": 3}
_NODE, _OWNER, _LAB = {"name": "g2"}, {"name": "owner"}, {"name": "lab", "account": "lab"}
_MEMBER = _LAB | {"user": "teammate"}
_SCRIPT, _REASON = {"script": "true"}, {"reason": "a test"}

_REST = {
    "GET /openapi.json": Rule(EVERYONE),
    "POST /sign-in": Rule(EVERYONE, body={"name": "owner", "password": PASSWORD}),
    "GET /me": Rule(USERS),
    "GET /tokens": Rule(USERS),
    "POST /tokens": Rule(USERS, body={}),
    "DELETE /tokens/{id}": Rule(frozenset({"owner"}), {"id": "<token>"}, hidden=True),
    "GET /users": Rule(ADMIN),
    "POST /users": Rule(ADMIN, body={"name": "new"}),
    "GET /users/{name}": Rule(OWNER, _OWNER),
    "PATCH /users/{name}": Rule(OWNER, _OWNER, {"full_name": "Owner"}),
    "PUT /users/{name}/password": Rule(
        OWNER, _OWNER, {"password": "another password", "current_password": PASSWORD}
    ),
    "POST /users/{name}/sign-in-link": Rule(ADMIN, _OWNER),
    "GET /accounts": Rule(USERS),
    "POST /accounts": Rule(PIS, body={"name": "new", "parent": "lab"}),
    "GET /accounts/{name}": Rule(USERS, _LAB),
    "PATCH /accounts/{name}": Rule(PIS, _LAB, {"description": "New"}),
    "GET /accounts/{name}/members": Rule(USERS, _LAB),
    "PUT /accounts/{name}/members/{user}": Rule(PIS, _MEMBER, {"cpus": 4}),
    "DELETE /accounts/{name}/members/{user}": Rule(PIS, _MEMBER),
    "GET /accounts/{name}/budget": Rule(USERS, _LAB),
    "PUT /accounts/{name}/budget": Rule(PIS, _LAB, {"billing_units": 1e9}),
    "DELETE /accounts/{name}/budget": Rule(PIS, _LAB),
    "GET /ledger": Rule(USERS),
    "POST /ledger/corrections": Rule(ADMIN, body=_REASON | {"account": "lab", "billing_units": 1}),
    "GET /ledger/verify": Rule(ADMIN | {"committee"}),
    "POST /ledger/rebuild": Rule(ADMIN),
    "GET /fairshare": Rule(USERS),
    "POST /fairshare/calculate": Rule(USERS, body={}),
    "GET /fairshare/{account}": Rule(USERS, _LAB),
    "GET /fairshare/{account}/history": Rule(USERS, _LAB),
    "GET /fairshare/{account}/usage": Rule(USERS, _LAB),
    "GET /fairshare/{account}/jobs": Rule(USERS, _LAB),
    "POST /fairshare/{account}/batch": Rule(USERS, _LAB, {}),
    "GET /fairshare/{account}/recovery": Rule(USERS, _LAB),
    "GET /fairshare/{account}/shares": Rule(USERS, _LAB),
    "POST /fairshare/{account}/hardware": Rule(USERS, _LAB, {"cpus": 4}),
    "GET /audit": Rule(ADMIN),
    "POST /jobs": Rule(USERS, body=_SCRIPT),
    "POST /jobs/preview": Rule(USERS, body=_SCRIPT),
    "GET /jobs": Rule(USERS),
    "GET /jobs/{id}": Rule(USERS, _RUNNING),
    "GET /jobs/{id}/events": Rule(USERS, _RUNNING),
    "GET /jobs/{id}/attempts": Rule(USERS, _RUNNING),
    "GET /jobs/{id}/usage": Rule(USERS, _RUNNING),
    "GET /jobs/{id}/script": Rule(OWNER, _RUNNING),
    "GET /jobs/{id}/output": Rule(OWNER, _RUNNING),
    "POST /jobs/{id}/hold": Rule(MANAGERS, _HELD),
    "POST /jobs/{id}/release": Rule(MANAGERS, _HELD),
    "POST /jobs/{id}/cancel": Rule(MANAGERS, _RUNNING),
    "PATCH /jobs/{id}": Rule(OWNER, _HELD, {"name": "new"}),
    "GET /jobs/{id}/why": Rule(USERS, _HELD),
    "POST /jobs/{id}/retry": Rule(OWNER, _FAILED),
    "POST /jobs/{id}/checkpoint": Rule(OWNER, _RUNNING),
    "GET /usage": Rule(USERS),
    "GET /nodes": Rule(USERS),
    "POST /nodes": Rule(ADMIN, body={"names": "new", "cpus": 1, "memory_mb": 1}),
    "GET /nodes/{name}": Rule(USERS, _NODE),
    "PATCH /nodes/{name}": Rule(ADMIN, _NODE, {"cpus": 16}),
    "POST /nodes/{name}/drain": Rule(ADMIN, _NODE, _REASON),
    "POST /nodes/{name}/resume": Rule(ADMIN, _NODE),
    "POST /nodes/{name}/retire": Rule(ADMIN, _NODE, _REASON),
    "GET /partitions": Rule(USERS),
    "POST /partitions": Rule(ADMIN, body={"name": "new"}),
    "GET /partitions/{name}": Rule(USERS, {"name": "gpu"}),
    "PATCH /partitions/{name}": Rule(ADMIN, {"name": "gpu"}, {"max_time_s": 60}),
    "DELETE /partitions/{name}": Rule(ADMIN, {"name": "gpu"}),
    "GET /agents": Rule(ADMIN),
    "POST /agents": Rule(ADMIN, body={"nodes": "g1"}),
    "POST /agents/{name}/revoke": Rule(ADMIN, _NODE),
    "GET /site": Rule(USERS),
    "GET /site/export": Rule(ADMIN),
    "POST /site/apply": Rule(ADMIN, body={"file": '[site]\nname = "New"'}),
    "GET /policy": Rule(USERS),
    "PUT /policy": Rule(ADMIN, body={"preset": "fcfs"}),
    "GET /policy/versions": Rule(USERS),
    "GET /reservations": Rule(USERS),
    "POST /reservations": Rule(ADMIN, body={"name": "new", "maintenance": True, "duration_s": 60}),
    "DELETE /reservations/{name}": Rule(ADMIN, {"name": "later"}),
    "GET /licenses": Rule(USERS),
    "GET /estimates": Rule(USERS),
}

BY_TOKEN = {key.replace(" ", " /api/v1"): rule for key, rule in _REST.items()} | {
    "GET /healthz": Rule(EVERYONE),
    "GET /livez": Rule(EVERYONE),
    "GET /readyz": Rule(EVERYONE),
    "GET /metrics": Rule(USERS),
    "POST /agent/v1/watch": Rule(AGENTS, body={"wait_s": 0}),
    "POST /agent/v1/report": Rule(AGENTS, body={"boot_id": "boot"}),
    "PUT /agent/v1/attempts/{attempt_id}/output": Rule(
        AGENTS, {"attempt_id": 1}, {}, query={"offset": 0}
    ),
}

BY_SESSION = {
    "GET /static/{path}": Rule(EVERYONE, {"path": "fairgate.css"}),
    "GET /sign-in": Rule(EVERYONE),
    "POST /sign-in": Rule(EVERYONE, body={"name": "owner", "password": PASSWORD}),
    "GET /sign-in/{secret}": Rule(EVERYONE, {"secret": "<link>"}),
    "POST /sign-in/{secret}": Rule(EVERYONE, {"secret": "<link>"}),
    "POST /sign-out": Rule(USERS),
    "GET /": Rule(USERS),
    "GET /jobs": Rule(USERS),
    "GET /jobs/new": Rule(USERS),
    "POST /jobs/new": Rule(USERS, body=_SCRIPT),
    "GET /jobs/{reference}": Rule(USERS, _RUNNING),
    "GET /jobs/{reference}/tail": Rule(OWNER, _RUNNING),
    "GET /jobs/{reference}/output": Rule(OWNER, _RUNNING),
    "POST /jobs/{reference}/{action}": Rule(MANAGERS, _RUNNING | {"action": "cancel"}),
    "GET /jobs/{reference}/change": Rule(OWNER, _HELD),
    "POST /jobs/{reference}/change": Rule(OWNER, _HELD, {"time": "5"}),
    "POST /jobs/{reference}/advice": Rule(OWNER, _HELD, {"change": '{"time_limit_s": 60}'}),
    "POST /jobs/{reference}/retry": Rule(OWNER, _FAILED),
    "GET /policy": Rule(USERS),
    "GET /policy/edit": Rule(ADMIN),
    "POST /policy/edit": Rule(ADMIN, body={"policy": 'preset = "fcfs"', "version": "1"}),
    "GET /reservations": Rule(USERS),
    "POST /reservations": Rule(
        ADMIN, body={"kind": "maintenance", "name": "new", "ends_at": "now+1hour"}
    ),
    "POST /reservations/{name}/end": Rule(ADMIN, {"name": "later"}),
    "GET /partitions": Rule(USERS),
    "GET /nodes": Rule(USERS),
    "GET /nodes/{name}": Rule(USERS, _NODE),
    "POST /nodes/{name}": Rule(ADMIN, _NODE, _REASON | {"action": "drain"}),
    "GET /agents": Rule(ADMIN),
    "POST /agents": Rule(ADMIN, body={"nodes": "g1"}),
    "POST /agents/{name}/revoke": Rule(ADMIN, _NODE),
    "GET /usage": Rule(USERS),
    "GET /fairshare": Rule(USERS),
    "GET /fairshare/{account}": Rule(USERS, _LAB),
    "GET /fairshare/{account}/{table}.csv": Rule(USERS, _LAB | {"table": "user"}),
    "GET /fairshare/{account}/calculators": Rule(USERS, _LAB),
    "GET /fairshare/{account}/manage": Rule(PIS, _LAB),
    "POST /fairshare/{account}/members": Rule(PIS, _LAB, {"user": "teammate", "cpus": "4"}),
    "POST /fairshare/{account}/members/{user}/remove": Rule(PIS, _MEMBER),
    "POST /fairshare/{account}/budget": Rule(PIS, _LAB, {"billing_units": "5 M"}),
    "POST /fairshare/{account}/budget/remove": Rule(PIS, _LAB),
    "POST /fairshare/{account}/accounts": Rule(PIS, _LAB, {"new_name": "new"}),
    "POST /fairshare/{account}/settings": Rule(
        PIS, {"account": "project"}, {"shares": "2", "parent": "lab"}
    ),
    "POST /fairshare/{account}/close": Rule(PIS, {"account": "project"}),
    "POST /fairshare/{account}/reopen": Rule(PIS, {"account": "project"}),
    "GET /ledger": Rule(USERS),
    "GET /ledger.csv": Rule(USERS),
    "POST /ledger/verify": Rule(ADMIN | {"committee"}),
    "POST /ledger/corrections": Rule(ADMIN, body=_REASON | {"lab": "lab", "billing_units": "1"}),
    "GET /profile": Rule(USERS),
    "POST /profile/account": Rule(USERS),
    "POST /profile/password": Rule(
        USERS, body={"password": "another password", "current_password": PASSWORD}
    ),
    "POST /profile/tokens": Rule(USERS, body={"name": "new"}),
    "POST /profile/tokens/{id}/revoke": Rule(frozenset({"owner"}), {"id": "<token>"}, hidden=True),
    "GET /people": Rule(ADMIN),
    "POST /people": Rule(ADMIN, body={"name": "new"}),
    "POST /people/standing": Rule(ADMIN, body={"account": "lab", "suspended": "1"}),
    "POST /people/{name}/sign-in-link": Rule(ADMIN, _OWNER),
}
