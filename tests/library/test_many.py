import re

from app.jobs import many
from tests.library.endings import end
from tests.pages.visitors import error_at, value_of, words


def act(user, action, **fields):
    return {
        each["job"]: each["reason"] or each["result"]
        for each in user.post("/jobs/actions", action=action, **fields)["items"]
    }


def states(user):
    return [job["state"] for job in reversed(user.items("/jobs"))]


def test_each_named_job_is_accounted_for_and_a_refusal_stops_no_other(cluster, admin, owner):
    for user in (owner, cluster.as_user("outsider"), owner, owner):
        user.submit(hold=True)
    admin.post("/jobs/3/hold")
    assert act(owner, "release", jobs=[1, "2", 3, 4, 4, "nine"]) == {
        "1": "done",
        "2": "Only its owner, a PI of its account or an admin may release a job.",
        "3": "Held by admin. Only they or an admin may release it.",
        "4": "done",
        "nine": "There is no job nine.",
    }
    assert states(owner) == ["pending", "held", "held", "pending"]
    owner.refused(422, "POST", "/jobs/actions", json={"action": "cancel"})


def test_all_that_match_means_those_within_the_callers_reach(cluster, owner, monkeypatch):
    for user, name in (("owner", "sweep"), ("owner", "keep"), ("student", "sweep")):
        cluster.as_user(user).submit(name=name)
    cluster.as_user("outsider").submit(name="sweep")
    assert act(owner, "hold", matching={"name": "swe"}, dry_run=True) == {"1": "chosen"}
    assert act(cluster.as_user("pi"), "hold", matching={"name": "swe"}).keys() == {"1", "3"}
    assert states(owner) == ["held", "pending", "held", "pending"]
    monkeypatch.setattr(many, "MAX_JOBS", 1)
    body = {"action": "cancel", "matching": {}}
    assert "Narrow it" in owner.refused(422, "POST", "/jobs/actions", json=body)["detail"]


def test_only_the_matching_tasks_of_an_array_are_touched(cluster, owner):
    owner.submit(array="1-4", cpus_per_task=4, time_limit_s=600)
    cluster.settle()
    assert act(owner, "hold", matching={}) == {"1": "done"}
    assert list(act(owner, "cancel", jobs=[1], matching={"state": ["held"]})) == ["1_3", "1_4"]
    assert "None of its tasks" in act(owner, "cancel", jobs=[1], matching={"state": ["held"]})["1"]
    end(cluster, owner, "1_2", "exited")
    assert states(owner) == ["running", "failed", "cancelled", "cancelled"]
    assert act(owner, "retry", matching={}) == {"1": "done"}
    assert states(owner) == ["running", "pending", "cancelled", "cancelled"]


def test_the_page_asks_first_and_spares_a_job_that_came_after_the_question(owner, visitor):
    browser = visitor("owner")
    for _ in range(2):
        owner.submit(name="sweep")
    asked = {"action": "cancel", "scope": "matching", "name": "sweep", "mine": "1"}
    question = browser.post("/jobs/actions", **asked)
    assert "Cancel 2 jobs?" in words(question)
    owner.submit(name="sweep")
    kept = {name: value_of(question, name) for name in (*asked, "up_to_id")}
    assert "2 jobs cancelled" in words(browser.post("/jobs/actions", confirmed="1", **kept))
    answer = words(browser.post("/jobs/actions", action="hold", **{"job:2": "1", "job:3": "1"}))
    assert "1 job held, and 1 refused" in answer
    assert "Job 2 has ended (cancelled)" in answer
    assert "Tick some jobs" in words(browser.post("/jobs/actions", action="hold"))


def test_the_queue_is_searched_by_date_and_offers_ticks_only_where_they_can_work(
    cluster, owner, visitor
):
    owner.submit(hold=True)
    cluster.advance(86_400)
    cluster.as_user("outsider").submit(hold=True)

    def ticks(user, **search):
        return re.findall(r'name="job:(\d+)"', visitor(user).get("/jobs", **search).text)

    assert (ticks("admin"), ticks("pi"), ticks("teammate")) == (["2", "1"], ["1"], [])
    assert (ticks("admin", since="2026-03-03"), ticks("admin", until="2026-03-03")) == (
        ["2"],
        ["1"],
    )
    wrong = visitor("admin").http.get("/jobs?since=soon")
    assert "2026-03-01" in error_at(wrong, "since")
    assert 'id="many"' not in wrong.text
