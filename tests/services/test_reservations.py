from tests.services.scenes import at, refusal, states

HOUR = 3600


def test_only_jobs_that_end_in_time_start_before_a_maintenance_window(cluster, admin, owner):
    running = owner.submit(time_limit_s=5 * HOUR)
    cluster.settle()
    window = {"starts_at": "2026-03-02T13:00", "duration_s": HOUR, "partition": "cpu"}
    made = admin.post("/reservations", name="power", maintenance=True, **window)
    assert (made["starts_at"], made["nodes"], made["state"]) == (at(3 * HOUR), "c[1-2]", "coming")
    assert made["warnings"] == [
        "1 running job may not have ended by then, and will not be stopped: 1."
    ]
    long, short = (owner.submit(time_limit_s=hours * HOUR) for hours in (4, 3))
    cluster.settle()
    assert states(owner, long, short) == ["pending", "running"]
    why = owner.get(f"/jobs/{long['id']}/why")
    assert why["reason"] == (
        "It would not end before maintenance window power, which lasts until 2026-03-02 14:00 EST."
    )
    assert why["advice"][0]["sentence"] == "Ask for 2 h 30 min or less and it starts now."
    assert "is for maintenance" in refusal(admin, 403, reservation="power")
    cluster.advance(4 * HOUR - 1)
    assert states(owner, running, long) == ["running", "pending"]
    cluster.advance(1)
    assert owner.job(long)["started_at"] == why["estimated_start"] == at(4 * HOUR)
    assert owner.items("/reservations") == []


def test_a_reservation_takes_only_its_own_jobs_and_stops_them_at_its_end(cluster, admin, owner):
    admin.post(
        "/reservations",
        name="class",
        nodes="c2",
        accounts=["lab"],
        starts_at="now+1hour",
        duration_s=HOUR,
    )
    inside = cluster.as_user("student").submit(reservation="class", time_limit_s=2 * HOUR)
    assert "stopped at 2026-03-02 12:00 EST" in inside["warnings"][0]
    outside = [owner.submit(cpus_per_task=4, time_limit_s=3 * HOUR) for _ in range(2)]
    cluster.settle()
    assert "begins at 2026-03-02 11:00 EST" in owner.job(inside)["reason"]
    assert "kept for reservation class" in owner.job(outside[1])["reason"]
    assert "not for you" in refusal(cluster.as_user("outsider"), 403, reservation="class")
    assert "Did you mean class?" in refusal(owner, reservation="clas")
    assert "has no node in gpu" in refusal(owner, reservation="class", partition="gpu")
    assert "--nodes=1" in refusal(owner, reservation="class", nodes=2)
    cluster.advance(HOUR)
    started = owner.job(inside)
    assert (started["node_names"], started["time_limit_s"]) == (["c2"], HOUR)

    stranded = owner.submit(reservation="class", cpus_per_task=4, time_limit_s=60)
    cluster.settle()
    assert "has no room for it before it ends" in owner.job(stranded)["reason"]
    admin.call("DELETE", "/reservations/class")
    cluster.settle()
    assert "is over" in owner.job(stranded)["reason"]
    owner.patch(f"/jobs/{stranded['id']}", reservation=None, partition="gpu")
    cluster.settle()
    assert states(owner, inside, stranded) == ["running", "running"]


def test_a_reservation_that_makes_no_sense_is_refused_with_its_cause(admin):
    usual = {"name": "r", "nodes": "c1", "users": ["owner"], "duration_s": HOUR}
    admin.post("/reservations", **usual | {"name": "first", "nodes": "c2"})
    for fields, status, cause in (
        ({"name": "first"}, 409, "already a reservation first"),
        ({"nodes": "c[1-2]"}, 409, "Reservation first has c2 at that time"),
        ({"nodes": "c9"}, 422, "no node c9"),
        ({"nodes": None}, 422, "Name its nodes"),
        ({"users": []}, 422, "Name the users or accounts"),
        ({"users": ["nobody"]}, 422, "no user nobody"),
        ({"maintenance": True}, 422, "name nobody"),
        ({"duration_s": None}, 422, "either its end or its duration"),
        ({"starts_at": "someday"}, 422, "is not a date or time"),
        ({"starts_at": "2020-01-01"}, 422, "in the past"),
        (
            {"starts_at": "2031-01-01", "ends_at": "2030-01-01", "duration_s": None},
            422,
            "before it starts",
        ),
    ):
        assert (
            cause in admin.refused(status, "POST", "/reservations", json=usual | fields)["detail"]
        )
    assert [each["name"] for each in admin.items("/reservations")] == ["first"]


def test_a_job_enters_a_later_reservation_of_the_same_name_only_if_that_is_for_it(
    cluster, admin, owner
):
    window = {"name": "class", "nodes": "c1", "duration_s": HOUR}
    admin.post("/reservations", users=["owner"], starts_at="now+1hour", **window)
    job = owner.submit(reservation="class", time_limit_s=60)
    admin.call("DELETE", "/reservations/class")
    (advice,) = owner.get("/jobs/1/why")["advice"]
    assert advice["sentence"] == "Drop its reservation and it starts now."
    for holders in ({"maintenance": True}, {"accounts": ["other"]}):
        refused = admin.refused(409, "POST", "/reservations", json=window | holders)
        assert refused["detail"].startswith("Job 1 still names an earlier reservation class")
    admin.post("/reservations", accounts=["lab"], **window)
    cluster.settle()
    assert states(owner, job) == ["running"]
