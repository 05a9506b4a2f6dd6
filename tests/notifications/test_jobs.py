"""What a job's owner is told, and what `--mail-type` has mailed."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, func, select

from app.jobs import states
from app.jobs.models import job_events, jobs, submissions
from app.jobs.states import Move
from app.notifications import event_cursor, posting
from app.protocol import AttemptFact
from app.slurm import waiting
from tests.notifications.conftest import Post
from tests.notifications.receivers import MailServer
from tests.services.test_database_use import queries
from tests.services.test_node_findings import work
from tests.services.test_slurm_cycles import DAY, StandIn, T, ran, running
from tests.support.real_nodes import RealNodes

OWNER = "owner@example.org"


def end(cluster, job_id, outcome="exited", exit_code=1):
    with cluster.database.read() as tx:
        attempt_id = tx.run(select(jobs.c.attempt_id).filter_by(id=job_id)).scalar_one()
    cluster.mock.report(AttemptFact(attempt_id, 1.0, outcome, exit_code=exit_code))
    cluster.settle()


def mailed(mail):
    return [subject for _, subject in mail.take()]


def test_only_the_owner_is_told_and_once_and_no_mail_goes_unasked(cluster, post, mail, owner):
    for name in ("good", "bad", "unwanted", "stopped"):
        owner.submit(name=name, time_limit_s=60)
    post.advance(5)
    end(cluster, 2)
    owner.post("/jobs/3/cancel")
    cluster.as_user("pi").post("/jobs/4/cancel")
    post.advance(60)
    post.run()
    assert post.take("owner") == [
        "Job 2 (bad) failed",
        "Job 4 (stopped) was cancelled",
        "Job 1 (good) completed",
    ]
    told = {each["data"]["label"]: each for each in owner.items("/notifications")}
    assert (told["2"]["text"], told["2"]["page"]) == ("The script exited with code 1.", "/jobs/2")
    assert told["3"]["text"] == "Cancelled by owner."
    assert post.take("pi") == post.take("admin") == mail.take() == []


def test_each_mail_type_mails_what_sbatch_says(cluster, post, mail, owner, monkeypatch):
    monkeypatch.setattr(posting, "ALLOWANCE", 100)
    owner.patch("/notifications/choices", ways={"job_failed": ["email"]})
    directives = {
        "BEGIN": ["started", "started"],
        "END": ["ran out of time"],
        "FAIL": ["ran out of time"],
        "REQUEUE": ["went back to the queue"],
        "ALL": ["started", "went back to the queue", "started", "ran out of time"],
        "NONE": [],
        "INVALID_DEPEND": [],
        "TIME_LIMIT": ["ran out of time"],
        "TIME_LIMIT_50,TIME_LIMIT_90": ["has used 50% of its time", "has used 90% of its time"],
        "TIME_LIMIT_80": ["has used 80% of its time"],
    }
    scripts = {f"#SBATCH --mail-type={types}": did for types, did in directives.items()}
    scripts["#PBS -m ba"] = ["started", "started", "ran out of time"]
    scripts["#PBS -m n"] = []
    scripts["# the owner's own choice"] = ["ran out of time"]
    made = [
        owner.submit(f"#!/bin/sh\n{line}\n", name="j", partition="gpu", time_limit_s=1000)
        for line in scripts
    ]
    post.advance(1)
    for job in made:
        owner.post(f"/jobs/{job['id']}/requeue")
    for seconds in (499, 31, 280, 100, 31):
        post.advance(seconds)
    for job in made:
        end(cluster, job["id"], "timeout", None)
    post.run()
    subjects = mailed(mail)
    for job, (line, did) in zip(made, scripts.items(), strict=True):
        start = f"Job {job['id']} (j) "
        assert [s.removeprefix(start) for s in subjects if s.startswith(start)] == did, line


def test_end_is_any_end_and_fail_only_a_failure(cluster, post, mail, owner):
    for name in ("END", "FAIL"):
        owner.submit(name=name, mail_type=name, time_limit_s=60)
    owner.submit(name="after", mail_type="INVALID_DEPEND", dependency="afternotok:1")
    post.advance(61)
    assert mailed(mail) == ["Job 1 (END) completed", "Job 3 (after) was cancelled"]


def test_a_nearing_limit_is_told_once_and_again_after_an_extension(post, owner, admin):
    owner.submit(name="long", time_limit_s=3600)
    owner.submit(name="short", time_limit_s=300)
    post.advance(280)
    post.advance(2900)
    assert post.take("owner") == ["Job 2 (short) completed"]
    post.advance(120)
    post.advance(30)
    assert post.take("owner") == ["Job 1 (long) has used 90% of its time"]
    assert owner.items("/notifications")[0]["text"] == "About 5 min is left of 1 h."
    admin.patch("/jobs/1", time_limit_s=3900)
    post.advance(200)
    assert post.take("owner") == ["Job 1 (long) has used 90% of its time"]


def test_an_array_sends_one_digest_however_its_events_are_batched(
    cluster, post, mail, owner, monkeypatch
):
    monkeypatch.setattr(event_cursor, "BATCH", 4)
    owner.submit(name="sweep", array="1-12", mail_type="ALL", time_limit_s=60)
    post.advance(5)
    end(cluster, 3)
    post.advance(60)
    assert (mailed(mail), post.take("owner")) == (["Job 1_1 (sweep) started"], [])
    post.advance(120)
    digest = "Array 1 (sweep) ended: 11 of 12 tasks completed"
    assert mailed(mail) == post.take("owner") == [digest]
    (last, *_) = owner.items("/notifications")
    assert (last["kind"], last["text"]) == ("job_failed", "Tasks: 11 completed, 1 failed.")
    owner.post("/jobs/1/retry")
    post.advance(61)
    assert mailed(mail) == ["Array 1 (sweep) ended: 12 of 12 tasks completed"]


def test_array_tasks_mails_each_task_until_the_allowance_is_used(post, mail, owner, monkeypatch):
    monkeypatch.setattr(posting, "ALLOWANCE", 5)
    owner.submit(name="few", array="1-2", mail_type="END,ARRAY_TASKS", time_limit_s=60)
    post.advance(61)
    assert mailed(mail) == ["Job 1_1 (few) completed", "Job 1_2 (few) completed"]
    assert post.take("owner") == ["Array 1 (few) ended: 2 of 2 tasks completed"]
    owner.submit(array="1-8", mail_type="END,ARRAY_TASKS", time_limit_s=60)
    post.advance(61)
    assert len(mailed(mail)) == 2
    post.advance(300)
    assert mailed(mail) == post.take("owner") == ["7 more notifications came in a burst"]
    assert owner.items("/notifications")[0]["data"] == {"counts": {"job_ended": 7}}


def test_a_script_cannot_make_the_site_write_to_a_stranger(post, mail, owner, admin):
    admin.patch("/users/teammate", email="mate@elsewhere.example")
    admin.patch("/users/student", email="student@example.org", disabled=True)
    asked = {
        "list@lab.example.org": ["list@lab.example.org"],
        "teammate,owner": ["mate@elsewhere.example", OWNER],
        "student@example.org": [OWNER],
        "someone%elsewhere.example@example.org": [OWNER],
        "someone@notexample.org": [OWNER],
    }
    for name, expected in asked.items():
        owner.submit(mail_type="BEGIN", mail_user=name, time_limit_s=60)
        post.advance(1)
        texts = [each.get_content() for each in mail.messages]
        assert [to for to, _ in mail.take()] == expected
    assert "This site sends no mail to someone@notexample.org." in texts[0]
    post.configure(mail_domains=["example.org"])
    owner.patch("/users/owner", email="owner@elsewhere.example")
    owner.submit(mail_type="BEGIN", mail_user="teammate", time_limit_s=60)
    post.advance(1)
    assert mail.take() == []
    assert "only to example.org" in owner.get("/notifications/choices")["mail_problem"]


def test_idle_gpus_are_told_once_an_attempt(cluster, post, mail, owner):
    job = RealNodes(cluster).start(gpus=2, name="train", mail_type="END")
    work(job, 15, gpus=(80, 0))
    post.run()
    work(job, 5, since_min=15, gpus=(80, 50))
    work(job, 20, since_min=20, gpus=(80, 0))
    post.run()
    assert mailed(mail) == post.take("owner") == ["Job 1 (train) has left GPUs idle"]
    assert "GPU 1 on r1 has been idle" in owner.items("/notifications")[0]["text"]


def test_an_event_that_commits_after_a_later_one_is_not_missed(cluster, post, owner):
    for name in ("late", "prompt"):
        owner.submit(name=name, time_limit_s=60)
    cluster.advance(61)
    with cluster.database.write() as tx:
        its = delete(job_events).filter_by(job_id=1, state="completed").returning(job_events)
        late = tx.run(its).one()._asdict()
        assert late["id"] < tx.run(select(func.max(job_events.c.id))).scalar()
    post.run()
    assert post.take("owner") == ["Job 2 (prompt) completed"]
    with cluster.database.write() as tx:
        tx.insert_all(job_events, [late])
    post.run(5)
    post.run(5)
    assert post.take("owner") == ["Job 1 (late) completed"]


def test_a_damaged_request_silences_no_other_job(cluster, post, owner):
    for name in ("damaged", "sound"):
        owner.submit(name=name, time_limit_s=60)
    cluster.advance(61)
    with cluster.database.write() as tx:
        tx.update_all(submissions, {1: {"resolved": ["mail_type"]}})
    post.run()
    assert post.take("owner") == ["Job 2 (sound) completed"]


def test_a_job_that_slurm_refused_late_is_told_and_one_withdrawn_hides_no_other(
    cluster, post, mail, owner
):
    def refused(job_id):
        with cluster.database.write() as tx:
            tx.update_all(jobs, {job_id: {"source": "slurm", "shape_key": None}})
            states.transition(tx, [Move(job_id, values={"ended_at": tx.now})], "cancelled")

    owner.submit(name="next", time_limit_s=10)
    post.advance(1)
    refused(owner.submit(hold=True)["id"])
    post.run()
    with cluster.database.write() as tx:
        assert waiting.withdraw_refused(tx, SimpleNamespace(job_id=2, created_at=tx.now))
    post.advance(10)
    assert post.take("owner") == ["Job 1 (next) completed"]
    refused(owner.submit(name="late", hold=True, mail_type="END")["id"])
    post.run(61)
    assert mailed(mail) == ["Job 3 (late) was cancelled"]


def test_of_two_workers_that_read_the_same_events_one_tells(cluster, owner):
    owner.submit()
    with cluster.database.read() as tx:
        batch = event_cursor.next_batch(tx)
    for expected in (True, False):
        with cluster.database.write() as tx:
            assert event_cursor.advance(tx, batch) is expected


def test_a_site_with_nothing_new_costs_one_query(cluster, post, owner):
    owner.submit(time_limit_s=60)
    post.advance(61)
    assert queries(cluster, post.run, 5) <= 2  # with SQLite's BEGIN


@pytest.fixture
def slurm(make_cluster, monkeypatch):
    return StandIn(make_cluster("[slurm]\ndiscover = true"), monkeypatch)


def test_slurms_past_is_not_news_and_its_own_mail_is_not_sent_twice(slurm, stack):
    post, server = Post(slurm.cluster), stack(MailServer())
    post.configure(**server.settings)
    slurm.records = [ran(T - 400, 100, JobID=5, JobIDRaw=5)]
    slurm.queue = [running(T - 50, JobID=n, JobArrayID=n) for n in (7, 8)]
    slurm.catch_up()
    ann = slurm.cluster.as_user("ann")
    ann.patch("/users/ann", email="ann@example.org")
    ann.patch("/notifications/choices", ways={"job_ended": ["page", "email"]})
    post.run()
    assert (len(slurm.jobs()), post.take("ann")) == (3, [])

    with slurm.cluster.database.write() as tx:  # as if it had been submitted from here
        job = tx.run(select(jobs).filter_by(label="slurm:8")).one()
        row = {"id": job.id, "user_id": job.user_id, "task_count": 1, "size_bytes": 0}
        row |= {"options": {}, "resolved": {"mail_type": "END"}, "warnings": [], "environment": {}}
        tx.insert_all(submissions, [row])
        tx.update_all(jobs, {job.id: {"submission_id": job.id}})
    slurm.queue, slurm.records = [], [ran(T - 50, 70, JobID=n, JobIDRaw=n) for n in (7, 8)]
    slurm.cycle(timedelta(seconds=60))
    post.run()
    assert [title.split()[1] for title in post.take("ann")] == ["slurm:7", "slurm:8"]
    assert [subject.split()[1] for subject in mailed(server)] == ["slurm:7"]

    slurm.records = [ran(T + 100, 100, JobID=9, JobIDRaw=9)]
    slurm.cycle(timedelta(seconds=DAY))
    slurm.catch_up()
    post.run()
    assert (len(slurm.jobs()), post.take("ann")) == (4, [])
