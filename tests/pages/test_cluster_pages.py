import re

from app.site.demo import site_file_text
from tests.pages.visitors import Visitor, error_at, words


def names(response):
    return re.findall('<tr data-key="([^"]*)"', response.text)


def test_partitions_show_what_is_free_and_who_may_use_them(cluster, owner, visitor):
    owner.submit(partition="gpu", gpus=3, time_limit_s=600)
    cluster.settle()
    said = visitor("owner").read("/partitions")
    assert "gpu simulated 2 nodes. 15 of 16 5 of 8 a100" in said
    assert "local closed to you" in said


def test_nodes_show_who_holds_each_gpu(cluster, owner, visitor):
    owner.submit(name="fit", partition="gpu", gpus=1, time_limit_s=600)
    cluster.settle()
    for path in ("/nodes", "/nodes/g1"):
        text = visitor("outsider").get(path).text
        assert "GPU 0: job 1, fit, of owner in lab" in text
        assert "GPU 1: free" in text


def test_nodes_are_filtered_by_the_address(admin, visitor):
    admin.post("/nodes/c2/retire", reason="sold")
    for query, wanted in {
        "name=&os=&partition=": ["c1", "g1", "g2", "here"],
        "partition=gpu&name=2": ["g2"],
        "state=retired": ["c2"],
        "os=windows": [],
        "cursor=g1": ["g2", "here"],
    }.items():
        assert names(visitor("owner").get(f"/nodes?{query}")) == wanted


def test_an_admin_drains_resumes_and_retires_with_a_reason(cluster, owner, visitor):
    owner.submit(time_limit_s=60)
    cluster.settle()
    admin = visitor("admin")
    assert "Say why" in error_at(admin.post("/nodes/c1", action="drain", reason=" "), "reason")
    admin.post("/nodes/c1", action="drain", reason="A fan failed.")
    assert "c1 is finishing 1 job, and takes no more. A fan failed." in admin.read("/nodes/c1")
    assert "once it is empty" in words(admin.post("/nodes/c1", action="retire", reason="Old."))
    cluster.advance(60)
    admin.post("/nodes/c1", action="resume")
    assert "c1 is idle" in admin.read("/nodes/c1")
    admin.post("/nodes/c1", action="retire", reason="Old.")
    assert "c1 is retired" in admin.read("/nodes/c1")


def test_everyone_sees_each_lab_but_members_only_where_they_may(cluster, visitor):
    for name in ("owner", "teammate", "student", "outsider"):
        cluster.as_user(name).submit(time_limit_s=60)
    cluster.advance(60)
    for name, members in {
        "owner": {"owner"},
        "pi": {"owner", "teammate", "student"},
        "committee": {"owner", "teammate", "student", "outsider"},
    }.items():
        rows = names(visitor(name).get("/usage"))
        assert {"lab", "project", "other"} <= set(rows)
        assert {row.split()[0] for row in rows if " " in row} == members


def test_a_period_is_whole_days_in_the_sites_zone(cluster, owner, visitor):
    owner.submit(time_limit_s=20 * 3600)  # from 10:00 there
    cluster.advance(20 * 3600)
    user = visitor("owner")
    assert "This month jobs used 20 h of CPU time." in user.read("/usage")
    assert "used 14 h of CPU" in user.read("/usage?from=2026-03-02&to=2026-03-02")
    assert "Last month nothing was used" in user.read("/usage?from=2026-02-01&to=2026-02-28")
    assert "Write a date" in error_at(user.http.get("/usage?to=9999-12-31"), "to")
    assert "ends before" in error_at(user.http.get("/usage?from=2026-03-02&to=2026-03-01"), "to")


def test_the_demo_says_what_is_real_and_what_is_assumed(make_cluster):
    user = Visitor(make_cluster(site_file_text(), demo=True), "researcher")
    assert "run as the user who started the server" in user.get("/").text
    assert "assumed" in user.read("/partitions")
    assert "assumed" in user.read("/nodes/qg01")
    assert user.get("/nodes").text.count(">simulated<") == 60


def test_a_site_with_nothing_in_it_says_what_to_do_next(make_cluster):
    admin = Visitor(make_cluster('[site]\nname = "Empty"'), "admin")
    for path, advice in {
        "/": "No partition is open to you",
        "/jobs": "Submit a script",
        "/jobs/new": "no partition yet",
        "/partitions": "Take the first steps",
        "/nodes": "Take the first steps",
        "/usage": "Choose another period",
    }.items():
        assert advice in admin.read(path)
    assert "demo" not in admin.get("/").text
