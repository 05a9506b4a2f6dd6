"""A large body is read only from someone whose credentials are good."""

import json
import re

import pytest

from app import protocol
from app.api.large_bodies import SMALL_BYTES
from app.identity import tokens
from app.server import served
from tests.guards.callers import EVERYONE, PASSWORD
from tests.guards.scene import RULES
from tests.support.in_process import client_of
from tests.support.real_nodes import RealNodes

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
WRITES = {route: rule for route, rule in RULES.items() if not route.startswith("GET")}


class Sender:
    """Sends a body, padded to a size, and counts what the server takes of it."""

    def __init__(self, cluster, *, in_pieces):
        self._app, self._http = served(cluster.app), client_of(self._counting)
        self._in_pieces, self.taken_bytes = in_pieces, 0

    async def _counting(self, scope, receive, send):
        async def counted():
            message = await receive()
            self.taken_bytes += len(message.get("body", b""))
            return message

        await self._app(scope, counted, send)

    def send(self, route, token, body=None, size_bytes=SMALL_BYTES + 1):
        method, path = re.sub(r"{\w+}", "1", route).split()
        content = json.dumps(body or {}).encode().ljust(size_bytes)
        headers = {"Content-Type": JSON if "/v1/" in path else FORM}
        if token:
            headers |= {"Authorization": f"Bearer {token}", "Cookie": f"fairgate_session={token}"}
        self.taken_bytes = 0
        content = iter([content]) if self._in_pieces else content
        return self._http.request(method, path, content=content, headers=headers)


@pytest.fixture(params=["whole", "in pieces"])
def sender(request, cluster):
    return Sender(cluster, in_pieces=request.param == "in pieces")


def token_of(agent):
    return agent.headers["Authorization"].removeprefix("Bearer ")


def test_none_of_a_strangers_body_is_read(cluster, sender):
    users, agents = cluster.as_user("admin").token, token_of(cluster.mock)
    wrong = []
    for route, rule in WRITES.items():
        of_another_kind = agents if "/api/" in route or "/steps/" in route else users
        for token in (None, of_another_kind) if rule.allowed != EVERYONE else ():
            answer = sender.send(route, token)
            refused = answer.status_code == 401 or answer.headers.get("location") == "/sign-in"
            if sender.taken_bytes or not refused:
                wrong.append((route, answer.status_code, sender.taken_bytes))
    assert wrong == []


def test_a_route_that_is_open_to_all_takes_only_a_small_body(cluster, sender):
    answers = [sender.send(route, None) for route in WRITES if WRITES[route].allowed == EVERYONE]
    assert {(each.status_code, each.json()["detail"]) for each in answers} == {
        (413, "A request to sign in may be at most 64 KiB.")
    }
    cluster.as_user("admin").call("PUT", "/users/owner/password", json={"password": PASSWORD})
    asked = {"name": "owner", "password": PASSWORD}
    assert sender.send("POST /api/v1/sign-in", None, asked, SMALL_BYTES).status_code == 201


def test_a_user_an_agent_and_a_job_may_each_send_a_large_body(cluster, sender):
    job = RealNodes(cluster).start(nodes=2)
    step = f"PUT {protocol.STEP_PATH}"
    answers = [
        sender.send("POST /api/v1/jobs", cluster.as_user("owner").token, {"script": "true"}),
        sender.send(f"POST {protocol.REPORT_PATH}", token_of(cluster.mock), {"boot_id": "boot"}),
        sender.send(step, job.token, RULES[step].body),
    ]
    assert [each.status_code for each in answers] == [201, 204, 204]


def test_a_small_submissions_token_is_looked_up_once(cluster, monkeypatch):
    token, looks, holders = cluster.as_user("owner").token, [], tokens.holders
    monkeypatch.setattr(tokens, "holders", lambda *asked: looks.append(1) or holders(*asked))
    sender = Sender(cluster, in_pieces=False)
    answer = sender.send("POST /api/v1/jobs", token, {"script": "true"}, SMALL_BYTES)
    assert (answer.status_code, len(looks)) == (201, 1)
