import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.jobs import judging, submitting, views
from app.jobs.judging import Submit
from app.jobs.schemas import JobRequest
from app.site.setup import caller_named
from app.web.context import Unverified
from tests.support.rest import Rest

KEY = {"Idempotency-Key": "one"}


def submit(user, **fields):
    return user.call("POST", "/jobs", json={"script": "true", **fields}, headers=KEY)


def test_a_key_makes_one_job_for_one_user_and_one_request(cluster, owner, admin):
    first = submit(owner, array="1-3", submit_environment={"RANDOM": "1"})
    cluster.settle()
    again = submit(owner, array="1-3", submit_environment={"RANDOM": "2"})
    assert (again["id"], again["state"]) == (first["id"], "completed")

    problem = owner.refused(422, "POST", "/jobs", json={"script": "false"}, headers=KEY)
    assert problem["field"] == "Idempotency-Key"
    assert "made job 1 from a different request" in problem["detail"]
    assert submit(cluster.as_user("teammate"), array="1-3")["id"] == 4

    admin.patch("/accounts/lab", members=["admin"])
    assert submit(owner, array="1-3")["id"] == first["id"]
    assert len(owner.items("/jobs")) == 6


def test_a_refusal_spends_neither_the_key_nor_an_id(owner):
    owner.refused(422, "POST", "/jobs", json={"script": "true", "nodes": 9}, headers=KEY)
    assert submit(owner)["id"] == 1


def test_repeats_at_the_same_moment_make_one_job(cluster, owner):
    with cluster.database.read() as tx:
        caller = caller_named(tx, "owner")

    def store(number):
        """As separate API processes would, each with a batch that holds a repeat of its own."""
        batch = [Submit(caller, JobRequest(script="true"), key) for key in ("a", f"{number}", "a")]
        with cluster.database.read() as tx:
            judged = [(each, judging.judge(tx, each)) for each in batch]
        with cluster.database.write() as tx:
            return submitting.store(tx, judged)

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(store, range(12)))
    assert {(first, last) for first, _, last in answers} == {(1, 1)}
    assert sorted(own for _, own, _ in answers) == list(range(2, 14))
    assert len(owner.items("/jobs")) == 13


def test_the_express_lane_and_the_ordinary_route_answer_alike(cluster, owner):
    stranger = Rest(cluster.http, "fg_made-up")
    for caller, status, body in (
        (owner, 201, {"script": "#SBATCH -c 2\ntrue", "name": "same"}),
        (owner, 422, {"script": "true", "cpus_per_task": 99}),
        (owner, 422, {"script": "true", "cpus": 1}),
        (owner, 403, {"script": "true", "account": "other"}),
        (stranger, 401, {"script": "true"}),
        (stranger, 401, {}),
    ):
        express, ordinary = (
            caller.send(
                "POST",
                "/jobs",
                content=json.dumps(body),
                headers={"Content-Type": kind, "Idempotency-Key": str(body)},
            )
            for kind in ("application/json", "application/json; charset=utf-8")
        )
        assert express.status_code == ordinary.status_code == status
        assert (express.json(), express.headers) == (ordinary.json(), ordinary.headers)
    assert len(owner.items("/jobs")) == 1


def submit_together(cluster, batch):
    async def together():
        calls = map(cluster.app.state.context.store, batch)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(together())


def test_a_bad_token_in_a_batch_takes_no_one_elses_answer(cluster, owner):
    batch = [
        Unverified(secret, JobRequest(script="true", name=name), None)
        for secret, name in (("bad", "a"), (owner.token, "b"), ("bad", "c"), (owner.token, "d"))
    ]
    answers = submit_together(cluster, batch)
    assert [getattr(each, "name", None) or each.status for each in answers] == [401, "b", 401, "d"]


def test_a_caller_who_cannot_be_answered_does_not_double_the_jobs_of_others(
    cluster, owner, monkeypatch
):
    def without_the_first(tx, readers, views_by_id=views.views_by_id):
        return {key: view for key, view in views_by_id(tx, readers).items() if key != 1}

    owner.call("POST", "/jobs", json={"script": "true"}, headers={"Idempotency-Key": "first"})
    monkeypatch.setattr(views, "views_by_id", without_the_first)
    batch = [Unverified(owner.token, JobRequest(script="true"), key) for key in ("first", None)]
    repeat, other = submit_together(cluster, batch)
    assert (type(repeat), other.id, len(owner.items("/jobs"))) == (KeyError, 2, 2)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"hold": True, "nice": 3, "comment": "é", "environment": {"A": "b"}, "arguments": ["c"]},
        {"array": "3-5%2", "cpus_per_task": 0.5, "qos": "high"},
        {"begin": "2099-01-01T00:00:00", "deadline": "2099-02-01T00:00:00"},
        {"dependency": "afterok:1"},
        {"nodes": 2, "cpus_per_task": 4},
    ],
)
def test_the_answer_to_a_submission_is_the_job_as_it_is_then_read(cluster, owner, fields):
    for _ in range(2):  # one runs, and one waits in the way of the next
        owner.submit(nodes=2, cpus_per_task=4, time_limit_s=3600)
    cluster.settle()
    answer = submit(owner, **fields)
    assert answer == owner.get(f"/jobs/{answer['id']}") == submit(owner, **fields)


def test_requests_in_one_batch_are_answered_as_each_would_be_alone(cluster, owner, admin):
    asked = [
        (owner, {"script": "#SBATCH --nice=-5\none"}),
        (owner, {"script": "#SBATCH --nice=-5\ntwo"}),
        (admin, {"script": "#SBATCH --nice=-5\none", "account": "lab"}),
        (owner, {"script": "#SBATCH --nice=-5\none", "account": "lab"}),
        (owner, {"script": "\n#SBATCH --nice=-5\none"}),
        (owner, {"script": "#SBATCH --nice=-5\none\n#SBATCH -c 2"}),
        (owner, {"script": "#SBATCH --nice=5\none"}),
        (owner, {"script": "#SBATCH --nice=5\none", "environment": {"A": "1"}}),
        (owner, {"script": "#SBATCH --nice=5\none", "environment": {"A": "2"}}),
        (owner, {"script": "#SBATCH -J one\ntrue"}),
        (owner, {"script": "#SBATCH -J two\ntrue"}),
        (owner, {"script": "#SBATCH -J two\ntrue", "name": "three"}),
        (owner, {"script": "true", "name": "four"}),
        (owner, {"script": "true"}),
        (owner, {"script": "true", "name": "five"}),
    ]
    batch = [Unverified(user.token, JobRequest(**fields), None) for user, fields in asked]
    for (user, fields), job in zip(asked, submit_together(cluster, batch), strict=True):
        alone = user.call("POST", "/jobs", json=fields)
        assert job.model_dump(mode="json") == alone | {"id": job.id, "label": job.label}
        with cluster.database.read() as tx:
            script = views.get_script(tx, caller_named(tx, "admin"), job.label)
        assert script.endswith(fields["script"])
        assert user.patch(f"/jobs/{job.id}", nice=6)["name"] == job.name


def test_a_bad_name_is_refused_though_its_twin_in_the_batch_is_admitted(cluster, owner):
    scripts = [f"#SBATCH -J {name}\ntrue" for name in ("good", "x" * 5000, "fine")]
    batch = [Unverified(owner.token, JobRequest(script=each), None) for each in scripts]
    good, bad, fine = submit_together(cluster, batch)
    assert (good.name, bad.status, fine.name) == ("good", 422, "fine")


def test_the_batches_of_several_processes_exclude_each_other(cluster, owner):
    def submit_batch(number):
        keys = ("shared", f"{number}")
        batch = [Unverified(owner.token, JobRequest(script="true"), key) for key in keys]
        return [job.id for job in cluster.app.state.context._submit(batch)]

    with ThreadPoolExecutor(4) as threads:
        shared, own = zip(*threads.map(submit_batch, range(12)), strict=True)
    assert (set(shared), sorted(own)) == ({1}, list(range(2, 14)))
