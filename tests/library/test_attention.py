from tests.library.endings import end
from tests.services.scenes import adopt
from tests.support.storage import Store


def needs(user):
    return {each["kind"]: each for each in user.items("/attention")}


def test_a_failure_needs_attention_until_it_is_run_again_or_is_old(cluster, owner, visitor):
    for name, outcome in (("a", "timeout"), ("b", "out_of_memory"), ("c", "exited")):
        end(cluster, owner, owner.submit(name=name, time_limit_s=60, memory_mb=100), outcome)
    found = needs(owner)
    assert list(found) == ["failed", "out_of_memory", "timeout"]
    assert found["timeout"]["action_page"] == "/jobs/new?again=1"
    assert "a (job 1) ran out of time" in visitor("owner").read("/")
    assert needs(cluster.as_user("teammate")) == {}
    cluster.advance(1)
    owner.post("/jobs/1/again", corrected=True)
    assert list(needs(owner)) == ["failed", "out_of_memory"]
    cluster.advance(3 * 86_400)
    assert needs(owner) == {}


def test_held_stuck_and_nearly_timed_out_jobs_are_named_and_plain_waiting_is_not(
    cluster, admin, owner
):
    owner.submit(name="sweep", array="1-30", hold=True)
    owner.submit(name="long", time_limit_s=3600, nodes=2, exclusive=True)
    owner.submit(name="waits", time_limit_s=60)
    owner.submit(name="wide", time_limit_s=60, cpus_per_task=4)
    cluster.advance(3000)
    assert [each["title"] for each in needs(owner).values()] == ["30 tasks of sweep are held."]
    adopt(admin, limits=[{"user": "owner", "cpus": 3}])
    cluster.advance(300)
    found = needs(owner)
    assert found["time_limit"]["detail"] == "About 5 min of 1 h is left."
    assert found["stuck"]["title"] == "wide (job 33) cannot start as it is."
    assert len(owner.items("/attention")) == 3


def test_budgets_quotas_and_approvals_reach_those_whom_they_concern(cluster, admin, owner):
    pi, student, outsider = map(cluster.as_user, ("pi", "student", "outsider"))
    pi.call("PUT", "/accounts/lab/budget", json={"billing_units": 105})
    store = Store(cluster)
    store.allocate("lab", "/lab", 10, "2026-03-01")
    store.read("2026-03-01", {"/lab": 8.9})
    assert needs(owner) == {}
    store.read("2026-03-02", {"/lab": 9.5})
    owner.submit(time_limit_s=100)
    cluster.advance(100)
    cluster.score()
    assert [each["title"] for each in needs(owner).values()] == [
        "lab has spent 95% of this month's budget.",
        "lab has filled 95% of its space on vast.",
    ]
    assert (list(needs(student)), needs(outsider)) == (["budget"], {})
    pi.post("/storage/requests", account="lab", tier="vast", size_bytes=2 * 10**13, reason="more")
    assert needs(admin)["approvals"]["page"] == "/inbox"


def test_a_user_in_no_lab_is_led_to_join_one(visitor):
    assert 'href="/join"' in visitor("committee").get("/").text
    assert "not in a lab" not in visitor("owner").read("/")
