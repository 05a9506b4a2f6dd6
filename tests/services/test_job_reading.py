"""The queue, and who sees what of a job."""

from tests.services.scenes import end, order_for


def test_everyone_sees_a_job_but_only_its_owner_and_admins_see_inside(cluster, owner):
    private = {
        "environment": {"KEY": "secret"},
        "arguments": ["secret"],
        "export": "KEY=secret",
        "mail_user": "secret@example.org",
        **dict.fromkeys(("workdir", "submit_dir", "output", "error", "comment"), "/secret"),
    }
    job = owner.submit("echo secret\n#SBATCH -J secret", name="open", **private)
    cluster.mock.upload(order_for(cluster, job).attempt_id, 0, b"secret\n")
    for name in ("owner", "admin"):
        user = cluster.as_user(name)
        assert {key: user.job(job)[key] for key in private} == private
        assert "echo secret" in user.get("/jobs/1/script")
        assert user.output(job) == "secret\n"
    for name in ("teammate", "pi", "committee", "outsider"):
        user = cluster.as_user(name)
        assert (user.job(job)["name"], user.job(job)["warnings"]) == ("open", [])
        for path in ("/jobs", "/jobs/1", "/jobs/1/events", "/jobs/1/attempts", "/nodes"):
            assert "secret" not in user.send("GET", path).text, path
        for path in ("/jobs/1/script", "/jobs/1/output"):
            user.refused(403, "GET", path)


def test_the_queue_is_filtered_and_paged_newest_first(cluster, owner):
    owner.submit(name="Align_1")
    cluster.advance(3600)
    owner.submit(name="align-2", partition="cpu,gpu", hold=True)
    cluster.as_user("outsider").submit(name="100%", partition="gpu", array="1-2", time_limit_s=60)
    cluster.settle()

    def ids(**filters):
        return [job["id"] for job in owner.items("/jobs", **filters)]

    assert ids() == ids(limit=1) == ids(limit=3) == [4, 3, 2, 1]
    assert ids(state="running", limit=1) == ids(user="outsider") == ids(array_id=3) == [4, 3]
    assert ids(state="held,COMPLETED") == ids(state=["held", "ended"]) == [2, 1]
    assert ids(state="active") == ids(partition="gpu") == [4, 3, 2]
    assert ids(account="lab") == ids(name="ALIGN") == [2, 1]
    assert (ids(name="n_"), ids(name="%"), ids(partition="pu"), ids(user="x")) == (
        [1],
        [4, 3],
        [],
        [],
    )
    assert ids(since="2026-03-02T11:00") == ids(since="2026-03-02T18:00 02:00") == [4, 3, 2]
    assert ids(until="2026-03-02T16:00:00Z") == [1]
    assert owner.get("/jobs", limit=4)["next"] is None
    assert owner.refused(422, "GET", "/jobs?state=runing")["detail"] == (
        "There is no state runing. Did you mean running?"
    )
    for field in ("since", "cursor"):
        assert owner.refused(422, "GET", f"/jobs?{field}=soon")["field"] == field


def test_output_is_written_and_read_by_offset(cluster, owner):
    def read(**params):
        response = owner.send("GET", "/jobs/1/output", params=params)
        assert response.headers["content-type"].startswith("text/plain")
        headers = (response.headers[name] for name in ("X-Next-Offset", "X-Output-Complete"))
        return response.content, *headers

    job = owner.submit()
    assert read() == (b"", "0", "false")
    attempt_id = order_for(cluster, job).attempt_id
    pieces = ((0, b"one "), (0, b"one "), (9, b"gap"), (2, b"e two\xff"))
    assert [cluster.mock.upload(attempt_id, *each).size_bytes for each in pieces] == [4, 4, 4, 8]
    assert cluster.local.upload(attempt_id, 8, b"not its own").closed
    assert read(offset=4) == (b"two\xff", "8", "false")
    end(cluster, job)
    assert cluster.mock.upload(attempt_id, 8, b"late").closed
    assert read(max_bytes=3) == (b"one", "3", "false")
    assert read(offset=8) == (b"", "8", "true")


def test_each_attempt_has_its_own_output(cluster, owner):
    job = owner.submit()
    cluster.mock.upload(order_for(cluster, job).attempt_id, 0, b"first")
    end(cluster, job, "lost", None)
    cluster.mock.upload(order_for(cluster, job).attempt_id, 0, b"second")
    assert (owner.output(job), owner.get("/jobs/1/output", attempt=1)) == ("second", "first")
    owner.refused(404, "GET", "/jobs/1/output?attempt=3")


def test_a_mistyped_filter_is_refused_and_not_ignored(owner):
    problem = owner.refused(422, "GET", "/jobs", params={"status": "failed"})
    assert (problem["field"], "Did you mean state?" in problem["detail"]) == ("status", True)
