"""No request made from our OpenAPI document, or from a page's form, may meet a server error.

FAIRGATE_TEST_DEPTH=N makes a far deeper run, with N as its seed and its count of examples.
"""

import os
import traceback
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import pytest

from app.api import processes
from tests.guards import forms
from tests.guards.fence import fenced
from tests.guards.scene import RULES

DEPTH = int(os.environ.get("FAIRGATE_TEST_DEPTH", "0"))
_NEVER_KEPT = ("/users/", "/sign-in", "/accounts/{name}")
"""A change there could lock the callers out."""

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(360 * (DEPTH + 1)),
    pytest.mark.parametrize("backend", ["postgresql", "sqlite"] if DEPTH else ["postgresql"]),
]


class Run:
    def __init__(self, scene, folder):
        self._scene, self._folder, self._chance = scene, folder, Random(DEPTH)
        self._statuses, self._errors = Counter(), {}

    def some(self, requests, count):
        distinct = list({repr(each): each for each in requests}.values())
        return distinct if DEPTH else self._chance.sample(distinct, min(count, len(distinct)))

    @contextmanager
    def rehearsing(self):
        """Nothing is committed, so that every request meets the same scene."""
        write = (database := self._scene.cluster.database).write
        with patch.object(database, "write", lambda **_: write(rehearsal=True)):
            yield

    def succeeding(self, requests):
        """Sends each, and returns those that succeed."""
        return [each for each in requests if (answer := self._send(each)) and answer.is_success]

    def send_as_ruled(self, route, rule):
        return self._noted(route, rule, self._scene.send, route, self._caller(route), rule)

    def read_everything(self):
        reads = (route for route in RULES if route.startswith("GET") and "/agent/" not in route)
        return [answer for route in reads if (answer := self.send_as_ruled(route, RULES[route]))]

    def check(self):
        print(f"{self._statuses.total():,} requests, by status: {sorted(self._statuses.items())}")
        if self._errors:
            pytest.fail("\n".join(f"{where}\n  {what}" for where, what in self._errors.items()))

    def _caller(self, route):
        allowed = RULES[route].allowed
        return self._chance.choice(sorted(allowed & {"admin", "owner", "pi"} or allowed))

    def _send(self, request):
        if "timeout_s" in request.query | (RULES[request.route].query or {}):  # or it would wait
            request = request._replace(query=request.query | {"timeout_s": 0})
        token = self._scene.tokens[self._caller(request.route)]
        return self._noted(request.route, request, request.send, self._scene.cluster.http, token)

    def _noted(self, route, request, send, *arguments):
        try:
            with fenced(self._folder):
                answer = send(*arguments)
            status, cause, details = answer.status_code, answer.status_code, answer.text
        except Exception as error:
            ours = [e for e in traceback.extract_tb(error.__traceback__) if "/app/" in e.filename]
            answer, status, details = None, 500, repr(error)
            cause = " < ".join(f"{e.filename.split('/app/')[-1]}:{e.lineno}" for e in ours[:-4:-1])
        self._statuses[status] += 1
        if status >= 500 and status != RULES[route].answers:
            self._errors.setdefault(f"{route}: {cause}", f"{details!a:.200} for {request!a:.500}")
        return answer


def test_no_request_made_from_the_document_meets_a_server_error(scene, tmp_path, monkeypatch):
    from tests.guards import generating  # here, since Schemathesis is slow to load

    run, taken = Run(scene, tmp_path), {}
    monkeypatch.setattr(processes, "_WAIT_S", 0)
    for operation in generating.operations_of(scene.cluster.app.openapi()):
        rule, names = RULES[operation.label], [each.name for each in operation.path_parameters]
        at = {name: scene.things.get(rule.at[name], rule.at[name]) for name in names}
        sound = generating.Request(operation.label, at, rule.query or {}, rule.body)
        made = generating.generated(operation, DEPTH or 2, DEPTH)
        with run.rehearsing():
            run.succeeding(run.some(made, 1))
            near = run.some(generating.laid_over(sound, made + generating.at_bounds(operation)), 3)
            good = run.succeeding([sound, *near])
            good += run.succeeding(run.some(generating.made_awkward(good + near), 3))
        taken[operation.label] = good
    for route, good in taken.items():
        if route.startswith("P") and not any(part in route for part in _NEVER_KEPT):
            run.succeeding(good[:-20:-1] if DEPTH else good[-1:])  # a POST, PUT or PATCH, for good
    with fenced(tmp_path):
        scene.cluster.schedule()
        scene.cluster.score()
    run.read_everything()
    run.check()
    assert [route for route, good in taken.items() if not (good or RULES[route].answers)] == []


def test_no_awkward_value_in_a_form_meets_a_server_error(scene, tmp_path):
    run = Run(scene, tmp_path)
    with run.rehearsing():
        fields = forms.fields_shown(run.read_everything())
        for route, rule in run.some(forms.made_awkward(fields), 150):
            run.send_as_ruled(route, rule)
    run.check()
    assert {"memory", "time"} <= fields["POST /jobs/new"]
