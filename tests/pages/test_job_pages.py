import html
import re

from app.pages import queue
from tests.pages.visitors import words


def labels(response):
    return re.findall(r'<td class="id muted">([^<]*)', response.text)


def test_home_invites_a_newcomer_to_run_a_first_job(visitor):
    assert "Run your first job" in visitor("owner").read("/")


def test_home_says_how_my_jobs_are_and_what_my_lab_used(cluster, owner, visitor):
    owner.submit(time_limit_s=7200, cpus_per_task=2)
    owner.submit(hold=True)
    cluster.as_user("outsider").submit(time_limit_s=7200)
    cluster.advance(3600)
    said = visitor("owner").read("/")
    assert "You have 2 jobs in the queue: 1 running and 1 held." in said
    assert "This month lab has used 2 h of CPU time." in said


def test_an_array_takes_one_row_at_home(owner, visitor):
    for fields in ({}, {"array": "1-30"}, {}):
        owner.submit(hold=True, **fields)
    assert labels(visitor("owner").get("/")) == ["32", "2", "1"]


def test_the_queue_is_filtered_by_its_address(cluster, owner, visitor):
    owner.submit(name="Alpha", hold=True)
    owner.submit(name="beta", partition="gpu")
    cluster.as_user("outsider").submit(name="alphabet")
    for query, wanted in {
        "": "321",
        "name=&user=&account=&partition=": "321",
        "state=held": "1",
        "mine=1": "21",
        "user=outsider": "3",
        "account=lab&partition=gpu": "2",
        "name=alpha&state=pending": "3",
        "name=gamma": "",
    }.items():
        assert labels(visitor("owner").get(f"/jobs?{query}")) == list(wanted), query


def test_the_next_page_of_the_queue_keeps_its_filters(owner, visitor, monkeypatch):
    owner.submit(name="other", hold=True)
    for _ in range(3):
        owner.submit(name="sweep", hold=True, array="1-3")
    monkeypatch.setattr(queue, "PAGE_SIZE", 2)
    for query, rest in ({"name": "sweep"}, ["2"]), ({"array_id": 2}, ["2_1"]):
        first = visitor("owner").get("/jobs", **query)
        following = html.unescape(re.search('rel="next" href="([^"]*)"', first.text)[1])
        assert labels(visitor("owner").get(following)) == rest


def test_a_waiting_job_says_why_in_the_queue_and_on_its_page(cluster, owner, visitor):
    jobs = [owner.submit(cpus_per_task=4, time_limit_s=600) for _ in range(3)]
    cluster.settle()
    for path in ("/jobs", "/jobs/3"):
        assert owner.job(jobs[2])["reason"] in visitor("outsider").read(path)


def test_a_job_page_answers_first_at_each_stage(cluster, owner, visitor):
    owner.submit(name="fit", partition="gpu", gpus=2, time_limit_s=600)
    user = visitor("owner")
    assert "fit has been waiting for 0 s." in user.read("/jobs/1")
    cluster.schedule()
    assert "fit is starting on g1." in user.read("/jobs/1")
    cluster.advance(60)
    running = user.read("/jobs/1")
    assert "fit has been running on g1 for 1 min." in running
    assert "its script does not run" in running
    assert 'title="GPU 1"' in user.get("/jobs/1").text
    cluster.advance(600)
    ended = user.read("/jobs/1")
    assert "fit completed in 10 min on g1." in ended
    assert "Charged to lab Usage Billing units 120,600 CPU time 10 min GPU time 20 min" in ended
    assert "Cancel job" not in ended


def test_a_task_is_acted_on_by_its_label_and_an_array_by_its_id(owner, visitor):
    owner.submit(array="1-3")
    user = visitor("owner")

    def states():
        return [owner.job(f"1_{index}")["state"] for index in (1, 2, 3)]

    offered = re.findall('action="(/jobs/[^"]*)"', user.get("/jobs/1").text)
    assert offered == ["/jobs/1_1/hold", "/jobs/1_1/cancel", "/jobs/1/hold", "/jobs/1/cancel"]
    assert user.post("/jobs/1_1/cancel").headers["location"] == "/jobs/1_1"
    assert states() == ["cancelled", "pending", "pending"]
    assert user.post("/jobs/1/hold").headers["location"] == "/jobs?array_id=1"
    user.post("/jobs/1_3/release")
    assert states() == ["cancelled", "held", "pending"]


def test_an_action_that_came_too_late_is_explained_on_the_jobs_page(cluster, owner, visitor):
    owner.submit(time_limit_s=600)
    cluster.settle()
    response = visitor("owner").post("/jobs/1/hold")
    assert response.status_code == 409
    assert "nothing to hold" in words(response)
    assert 'data-refresh-url="/jobs/1"' in response.text


def test_output_is_downloaded_untouched_and_never_as_a_page(cluster, owner, visitor):
    owner.submit(time_limit_s=600)
    cluster.settle()
    cluster.mock.upload(1, 0, b"<html>\xff\r\n")
    response = visitor("owner").get("/jobs/1/output")
    assert response.content == b"<html>\xff\r\n"
    assert response.headers["content-disposition"] == 'attachment; filename="job-1.out"'


def test_a_refresh_leaves_out_the_frame_the_script_and_the_output(cluster, owner, visitor):
    owner.submit("echo the-script", time_limit_s=600)
    cluster.settle()
    cluster.mock.upload(1, 0, b"the-output")
    text = visitor("owner").http.get("/jobs/1", headers={"X-Refresh": "1"}).text
    assert "has been running" in text
    assert not re.search("masthead|the-script|the-output", text)
