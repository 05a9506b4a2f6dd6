import pytest

pytestmark = pytest.mark.long


def test_slurms_jobs_are_run_again_and_acted_on_together(site):
    site.admin.post("/software", name="solver")
    asked = {"memory_mb": 200, "begin": "now+1hour", "software": "solver", "name": "twin"}
    job = site.alice.submit('#SBATCH -t 10\necho "$1"', arguments=["a"], **asked)
    array = site.alice.submit("true", array="1-2", begin="now+1hour", name="twin")
    for action, state in (("hold", "held"), ("cancel", "cancelled")):
        done = site.alice.post("/jobs/actions", action=action, matching={"name": "twin"})
        assert [each["result"] for each in done["items"]] == ["done", "done"]
        site.reaches(job, state)
        site.reaches(array, state)
    again = site.reaches(site.alice.post(f"/jobs/{job['id']}/again"), "completed")
    assert (again["software"], again["memory_mb"], again["time_limit_s"]) == ("solver", 200, 600)
    assert site.alice.output(again) == "a\n"

    values = {"program": "echo", "arguments": "$(id)", "tasks": "4", "memory": "100M"}
    task = site.reaches(
        site.alice.post("/templates/array-sweep/submit", values=values), "completed"
    )
    assert site.alice.output(task) == "$(id) 4\n"
