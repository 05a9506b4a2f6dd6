"""Steady submissions from several clients, and what must be true of them afterwards."""

import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
import pytest
from sqlalchemy import select

from app.identity.models import users
from app.jobs.models import attempts, jobs
from tests.faults.stack import PATIENCE_S
from tests.support import invariants
from tests.support.rest import Rest
from tests.support.waiting import until

SITE = """
[site]
name = "Under load"

[[nodes]]
names = "m[1-4]"
cpus = 8
memory = "16G"
gpus = 2
gpu_type = "a100"
mock = true

[[nodes]]
names = "r1"
cpus = 8
memory = "16G"
local = {local}

[[partitions]]
name = "mock"
nodes = "m[1-4]"
default = true

[[partitions]]
name = "real"
nodes = "r1"

[[accounts]]
name = "lab"
members = ["admin"]
"""

_CLIENTS = 3
_PAUSE_S = 0.15
_MOCK_JOBS = ({}, {"gpus": 1}, {"nodes": 2}, {"array": "1-3"}, {"cpus_per_task": 3})
_ATTEMPTS = (
    select(attempts)
    .select_from(attempts.join(jobs).join(users, users.c.id == jobs.c.user_id))
    .where(users.c.name == "admin")
)


class Load:
    """While it is entered, clients submit, and one real job that may not be requeued runs on.

    They are the user `admin`, and other people's jobs are no concern of theirs.
    """

    def __init__(self, admin, database, parent, mock_jobs=_MOCK_JOBS, pause_s=_PAUSE_S):
        self._admin, self._database = admin, database
        self._mock_jobs, self._pause_s = mock_jobs, pause_s
        self._folder = Path(tempfile.mkdtemp(prefix="load-", dir=parent))
        self._numbers = count()
        self._stopping = threading.Event()
        self._abandoned = threading.Event()
        self.acknowledged = {}
        """Job id by key."""
        self.failures = 0

    def __enter__(self):
        hold = self._folder / "hold"
        hold.touch()
        body = f"while [ -e {hold} ]; do sleep 0.1; done"
        self._long_job = self._admin.submit(self._script(body), partition="real", requeue=False)
        until(lambda: self._admin.output(self._long_job), "the long job to start", PATIENCE_S)
        self._pool = ThreadPoolExecutor(_CLIENTS)
        self._clients = [self._pool.submit(self._keep_submitting) for _ in range(_CLIENTS)]
        return self

    def __exit__(self, error_type, *_):
        self._stopping.set()
        if error_type:
            self._abandoned.set()
        (self._folder / "hold").unlink()
        try:
            for client in self._clients:
                client.result(PATIENCE_S)
        finally:
            self._abandoned.set()
            self._pool.shutdown()

    def wait_for_jobs(self, more=12):
        self._wait_for(lambda: len(self.acknowledged), more, "more jobs to be acknowledged")

    def wait_for_failures(self, more=6):
        self._wait_for(lambda: self.failures, more, "submissions to fail")

    def check(self, from_job_id=1):
        """Returns the jobs."""
        until(self._all_is_done, "every job to finish and be charged", PATIENCE_S)
        own = self._admin.items("/jobs", user="admin")
        jobs = [job for job in own if job["id"] >= self._long_job["id"]]
        assert [job for job in jobs if job["state"] != "completed"] == []

        firsts = [job for job in jobs[:-1] if job["array_id"] in (None, job["id"])]
        assert sorted((job["name"], job["id"]) for job in firsts) == sorted(
            self.acknowledged.items()
        )

        real = [job for job in jobs if job["partition"] == "real"]
        starts = Counter(map(int, (self._folder / "starts").read_text().split()))
        assert starts == {job["id"]: 1 for job in real}
        for job in real:
            if "could not keep some of the output" not in (job["reason"] or ""):
                assert self._admin.output(job) == "begin\nend\n", job

        invariants.check_invariants(self._database, from_job_id=from_job_id)
        self._check_usage()
        return jobs

    def _wait_for(self, measure, more, what):
        goal = measure() + more
        until(lambda: measure() >= goal or any(c.done() for c in self._clients), what, PATIENCE_S)
        for client in self._clients:
            assert not client.done(), client.result()

    def _script(self, body):
        return f"echo $FAIRGATE_JOB_ID >> {self._folder}/starts\necho begin\n{body}\necho end"

    def _request(self, number):
        if number % 3 == 0:
            return {"script": self._script("sleep 0.2"), "partition": "real"}
        kind = self._mock_jobs[number % len(self._mock_jobs)]
        return {"script": "true", "time_limit_s": 1, **kind}

    def _keep_submitting(self):
        with httpx.Client(base_url=self._admin.http.base_url, timeout=30, trust_env=False) as http:
            client = Rest(http, self._admin.token)
            while not self._stopping.wait(self._pause_s):
                number = next(self._numbers)
                key = f"{self._folder.name}-{number}"
                request = self._request(number) | {"name": key}
                self.acknowledged[key] = self._submit(client, key, request)
                if number % 4 == 0:  # as if the answer had been lost
                    assert self._submit(client, key, request) == self.acknowledged[key]

    def _submit(self, client, key, request):
        while not self._abandoned.is_set():
            try:
                answer = client.send(
                    "POST", "/jobs", json=request, headers={"Idempotency-Key": key}
                )
            except httpx.TransportError:
                pass
            else:
                assert answer.status_code in (201, 503), answer.text
                if answer.status_code == 201:
                    return answer.json()["id"]
            self.failures += 1
            self._abandoned.wait(_PAUSE_S)
        return None

    def _all_is_done(self):
        active = ["pending", "starting", "running"]
        if self._admin.get("/jobs", user="admin", state=active, limit=1)["items"]:
            return False
        with self._database.read() as tx:
            return not tx.run(_ATTEMPTS.where(attempts.c.unsettled)).first()

    def _check_usage(self):
        with self._database.read() as tx:
            charged = (attempts.c.outcome != "lost", attempts.c.started_at.is_not(None))
            ran = tx.run(_ATTEMPTS.where(*charged)).all()
        held_s = sum(a.millicpus / 1000 * (a.ended_at - a.started_at).total_seconds() for a in ran)
        used = self._admin.items("/usage", group_by="user")
        charged_s = sum(item["cpu_seconds"] for item in used if item["user"] == "admin")
        assert charged_s == pytest.approx(held_s, abs=0.01)
