"""The worker dies, or Slurm is away. Nothing is lost, run twice or charged twice."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.jobs.slurm_models import slurm_orders
from app.slurm import following, marks, submitting, waiting
from tests.pages.visitors import Visitor
from tests.slurm.attached import number
from tests.support.waiting import until

pytestmark = pytest.mark.long


class Death(BaseException):
    """Nothing catches it, as with `kill -9`."""


def die(*_, **__):
    raise Death


def copies(slurm, name):
    return slurm.queue("%T", f"--name={name}", "--states=all")


@pytest.fixture
def impatient(site, monkeypatch):
    monkeypatch.setattr(waiting, "WAIT_S", 0)
    with site.without_worker():
        yield site


@pytest.mark.parametrize("step", ["_keep", "_unmark", "_label"])
def test_a_submission_reaches_slurm_once_wherever_the_worker_dies(
    impatient, slurm, monkeypatch, step
):
    site, key = impatient, {"Idempotency-Key": step}
    job = site.bob.call("POST", "/jobs", json={"script": "true", "name": step}, headers=key)
    assert (job["label"], job["reason"]) == (str(job["id"]), "It is on its way to Slurm.")
    with monkeypatch.context() as patch:
        patch.setattr(submitting.Handover, step, die)
        with pytest.raises(Death):
            site.carry_out()
    assert len(copies(slurm, step)) == 1
    site.cycle()
    site.carry_out()
    again = site.bob.call("POST", "/jobs", json={"script": "true", "name": step}, headers=key)
    assert site.reaches(again, "completed")["id"] == job["id"]
    assert copies(slurm, step) == ["COMPLETED"]
    assert len(site.bob.items("/jobs", name=step)) == 1


def test_one_that_never_left_is_sent_again_and_a_late_copy_is_cancelled(
    impatient, slurm, monkeypatch
):
    site = impatient
    job = site.bob.submit(name="unsent")
    with monkeypatch.context() as patch:
        patch.setattr(site.commands, "as_owner", die)
        with pytest.raises(Death):
            site.carry_out()
    for wait in (timedelta(), submitting.IN_FLIGHT):
        site.cluster.clock.ahead += wait
        site.carry_out()
        assert copies(slurm, "unsent") == []
    site.cluster.clock.ahead += submitting.SECOND_LOOK
    site.carry_out()
    site.reaches(site.bob.job(job), "completed")

    with site.database.read() as tx:
        token = tx.run(select(slurm_orders.c.body)).scalars().first()["token"]
    slurm.sbatch(slurm.bob, "sleep 600", "-Junsent", f"--comment={marks.marked('', token)}")
    site.cycle()
    site.carry_out()
    site.until(lambda: sorted(copies(slurm, "unsent")) == ["CANCELLED", "COMPLETED"])


def test_one_that_has_changed_its_comment_meanwhile_is_not_sent_again(
    impatient, slurm, monkeypatch
):
    site = impatient
    job = site.bob.submit("scontrol update job=$SLURM_JOB_ID comment=own; sleep 600", name="busy")
    with monkeypatch.context() as patch:
        patch.setattr(submitting.Handover, "_keep", die)
        with pytest.raises(Death):
            site.carry_out()
    until(lambda: slurm.queue("%k") == ["own"], "its comment")
    until(lambda: site.carry_out() or site.bob.job(job)["label"].startswith("slurm:"), "its id")
    site.cycle()
    assert (copies(slurm, "busy"), len(site.bob.items("/jobs", name="busy"))) == (["RUNNING"], 1)


def test_one_that_ran_and_was_forgotten_meanwhile_is_found_in_the_accounting(
    impatient, slurm, monkeypatch
):
    site = impatient
    job = site.bob.submit("sleep 1", name="forgotten", array="1-2")
    with monkeypatch.context() as patch:
        patch.setattr(submitting.Handover, "_keep", die)
        with pytest.raises(Death):
            site.carry_out()
    recorded = ("sacct", "-anPX", "--name=forgotten", "--format=State")
    until(lambda: slurm.run(*recorded).split() == ["COMPLETED"] * 2, "the accounting", 60)
    monkeypatch.setattr("app.slurm.asking.queue", lambda *_: [])  # as after MinJobAge
    site.cluster.clock.ahead += timedelta(hours=1)
    site.cycle()
    site.carry_out()
    site.until(lambda: site.bob.job(job)["array_states"] == {"completed": 2})
    assert (len(copies(slurm, "forgotten")), len(site.bob.items("/jobs", name="forgotten"))) == (
        2,
        2,
    )


def test_a_late_refusal_and_an_early_cancel_both_end_the_job(impatient, slurm):
    site = impatient
    refused, withdrawn = site.bob.submit(memory_mb=9000), site.bob.submit(name="withdrawn")
    assert "not reached" in site.bob.refused(409, "POST", f"/jobs/{refused['id']}/hold")["detail"]
    assert site.bob.post(f"/jobs/{withdrawn['id']}/cancel")["state"] == "cancelled"
    site.carry_out()
    assert copies(slurm, "withdrawn") == []
    assert site.bob.job(refused)["state"] == "failed"
    assert "Memory specification can not be satisfied" in site.bob.job(refused)["reason"]
    assert site.alice.job(refused)["reason"] == "Slurm refused the job."


def test_through_a_controller_restart_the_last_state_stands_and_then_catches_up(site, slurm):
    gate = slurm.folder / "gate"
    running = site.bob.submit(f"until [ -e {gate} ]; do sleep 0.1; done")
    held = site.bob.submit(hold=True)
    site.reaches(running, "running")
    with site.without_worker(), slurm.without("slurmctld"):
        gate.touch()
        site.cycle()
        status = site.bob.get("/slurm")
        assert status["stale"]
        assert "Unable to contact slurm controller" in status["problem"]
        assert [site.job(each)["state"] for each in (running, held)] == ["running", "held"]
        assert "shown as they were" in Visitor(site.cluster, slurm.bob).read("/jobs")
        during = site.bob.submit(name="during")
        assert site.bob.post(f"/jobs/{held['id']}/cancel")["state"] == "held"
        site.carry_out()
    site.reaches(running, "completed"), site.reaches(held, "cancelled")
    site.until(lambda: site.bob.job(during)["state"] == "completed")
    assert copies(slurm, "during") == ["COMPLETED"]
    assert "shown as they were" not in Visitor(site.cluster, slurm.bob).read("/jobs")

    def is_charged_once():
        in_sacct = slurm.run("sacct", "-nPXD", f"--jobs={number(running)}", "--format=CPUTimeRAW")
        return site.bob.get(f"/jobs/{running['id']}/usage")["cpu_seconds"] == int(in_sacct)

    site.until(is_charged_once)


def test_a_submission_that_a_stuck_controller_takes_late_is_not_sent_again(impatient, slurm):
    site = impatient
    job = site.bob.submit(name="stuck")
    with slurm.frozen("slurmctld"):
        site.carry_out()
    assert site.bob.job(job)["label"] == str(job["id"])
    site.until(lambda: site.carry_out() or site.bob.job(job)["state"] == "completed")
    assert copies(slurm, "stuck") == ["COMPLETED"]


def test_jobs_that_the_queue_has_forgotten_come_from_the_accounting(site, slurm, monkeypatch):
    seen = slurm.sbatch(slurm.bob, "sleep 600")
    site.reaches(seen, "running")
    unseen = slurm.sbatch(slurm.bob, "sleep 1; exit 3")
    never = slurm.sbatch(slurm.bob, "true", "--hold")
    slurm.wait(unseen, "FAILED")
    monkeypatch.setattr("app.slurm.asking.queue", lambda _: [])  # as after MinJobAge
    with slurm.without("slurmdbd"):
        site.cycle()
        site.cluster.clock.ahead = 2 * following.PATIENCE
        site.cycle()
        assert site.job(seen)["state"] == "running"
        assert "accounting does not answer" in site.bob.get("/slurm")["problem"]
    slurm.run("scancel", str(seen), str(never))
    site.reaches(seen, "cancelled"), site.reaches(never, "cancelled")
    assert site.reaches(unseen, "failed")["exit_code"] == 3
    assert site.bob.get(f"/jobs/slurm:{unseen}/output") == ""
