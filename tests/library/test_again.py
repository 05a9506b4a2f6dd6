from tests.library.endings import end
from tests.pages.visitors import value_of, words
from tests.services.scenes import adopt

SCRIPT = "#!/bin/bash\n#SBATCH -J fit -t 10:00:00 --mem-per-cpu=3G\ntrue\n"


def corrected(user, job):
    return user.post(f"/jobs/{job['id']}/again", corrected=True)


def test_a_job_runs_again_with_all_that_it_had_but_its_moment(cluster, owner):
    asked = {"arguments": ["a b"], "environment": {"X": "1"}, "output": "o-%j", "tasks": 2}
    asked |= {"submit_dir": "/work", "submit_environment": {"SHELLS": "own"}, "script_name": "a.sh"}
    job = owner.submit("true", hold=True, begin="now+1hour", **asked)
    owner.patch(f"/jobs/{job['id']}", time_limit_s=600)
    owner.post(f"/jobs/{job['id']}/cancel")
    new = owner.post(f"/jobs/{job['id']}/again")
    for name in ("name", "arguments", "environment", "output", "tasks", "workdir", "account"):
        assert new[name] == job[name]
    assert (new["state"], new["begin"], new["time_limit_s"]) == ("pending", None, 600)
    request = owner.get(f"/jobs/{new['id']}/again")["request"]
    assert request["submit_environment"]["SHELLS"] == "own"
    refused = owner.refused(409, "POST", f"/jobs/{job['id']}/again", json={"corrected": True})
    assert "neither time nor memory" in refused["detail"]


def test_time_doubles_up_to_the_partitions_limit_and_then_says_so(cluster, owner):
    job, limits = owner.submit(SCRIPT), []
    for _ in range(2):
        job = corrected(owner, end(cluster, owner, job, "timeout"))
        limits.append((job["partition"], job["time_limit_s"] / 3600))
    assert limits == [("cpu", 20), ("cpu", 24)]
    end(cluster, owner, job, "timeout")
    refused = owner.refused(409, "POST", f"/jobs/{job['id']}/again", json={"corrected": True})
    assert "Have it save and resume" in refused["detail"]


def test_memory_doubles_up_to_what_a_node_and_the_policy_allow(cluster, admin, owner):
    job = corrected(owner, end(cluster, owner, owner.submit(SCRIPT), "out_of_memory"))
    assert (job["memory_mb"], job["memory_per_cpu_mb"]) == (6144, None)
    end(cluster, owner, job, "out_of_memory")
    assert corrected(owner, job)["memory_mb"] == 8192
    adopt(admin, limits=[{"user": "owner", "memory_mb": 7500}])
    assert corrected(owner, job)["memory_mb"] == 7168


def test_of_an_array_only_the_tasks_that_ran_out_are_corrected(cluster, owner):
    array = owner.submit(array="1-4%4", time_limit_s=600)
    for label in ("1_1", "1_4"):
        end(cluster, owner, label, "timeout")
    new = corrected(owner, array)
    assert (new["array"], new["time_limit_s"]) == ("1,4%4", 1200)
    assert owner.post("/jobs/1/again")["array"] == "1-4%4"
    assert owner.post("/jobs/1_1/again")["array"] == "1"


def test_the_page_offers_one_click_and_the_corrected_form(cluster, owner, visitor):
    browser = visitor("owner")
    end(cluster, owner, owner.submit(SCRIPT, arguments=["kept"]), "timeout")
    assert "Run again with more time" in browser.read("/jobs/1")
    assert "Run again" not in visitor("admin").read("/jobs/1")
    twice = [browser.post("/jobs/1/again", idempotency_key="k") for _ in range(2)]
    assert [each.headers["location"] for each in twice] == ["/jobs/2", "/jobs/2"]

    form = browser.get("/jobs/new", again=1)
    assert "raised from 10 h to 20 h" in words(form)
    typed = {name: value_of(form, name) for name in ("again", "time", "name", "said_name")}
    browser.post("/jobs/new", script=SCRIPT.replace("fit", "refit"), **typed)
    wanted = {"name": "refit", "time_limit_s": 72_000, "arguments": ["kept"]}
    assert wanted.items() <= owner.job(3).items()


def test_the_form_follows_the_script_except_where_it_was_edited(owner, visitor):
    browser = visitor("owner")
    script = "#SBATCH -t 5 -c 2 -p gpu --gres=gpu:a100:1 -N 1-2\ntrue"
    form = browser.post("/jobs/new", script=script, preview="1")
    names = ("time", "cpus", "gpus", "nodes")
    assert [value_of(form, name) for name in names] == ["00:05:00", "2", "a100:1", "1-2"]
    assert "gpu (as read)" in words(form)
    typed = {key: value_of(form, key) for name in names for key in (name, f"said_{name}")}
    typed |= {"script": "#SBATCH -t 9 -c 1\ntrue", "cpus": "3"}
    form = browser.post("/jobs/new", preview="1", **typed)
    assert [value_of(form, name) for name in names] == ["00:09:00", "3", "", ""]
    assert "overrides the script’s CPUs (1)" in words(form)  # noqa: RUF001
    browser.post("/jobs/new", **typed)
    assert {"time_limit_s": 540, "cpus": 3, "gpus": 0}.items() <= owner.job(1).items()


def test_the_forms_files_reach_the_job_and_come_back_with_it(owner, visitor):
    browser = visitor("owner")
    typed = {"workdir": "/lab/run", "inputs": "~/a\n/lab/b", "results": "*.png"}
    browser.post("/jobs/new", script="true", **typed)
    wanted = {"workdir": "/lab/run", "inputs": ["~/a", "/lab/b"], "results": ["*.png"]}
    for job in (owner.job(1), owner.post("/jobs/1/again")):
        assert wanted.items() <= job.items()
    form = browser.get("/jobs/new", again=1)
    assert value_of(form, "workdir") == "/lab/run"
    assert ">~/a\n/lab/b</textarea>" in form.text
