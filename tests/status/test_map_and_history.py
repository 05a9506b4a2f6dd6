from app.pages import node_map
from tests.support import dual_boot


def test_the_map_sums_each_partition_and_counts_a_shared_node_once(cluster, admin):
    admin.post("/partitions", name="all", nodes="c[1-2],g[1-2]")
    cluster.as_user("owner").submit(partition="gpu", gpus=3, memory_mb=1000, time_limit_s=600)
    cluster.as_user("outsider").submit(cpus_per_task=4, memory_mb=500, time_limit_s=600)
    cluster.settle()
    admin.post("/nodes/g2/drain", reason="fan")

    found = admin.get("/map")
    total, by_name = found["total"], {each["name"]: each for each in found["partitions"]}
    assert total["states"] == {"allocated": 1, "mixed": 1, "drained": 1, "idle": 2}
    assert (total["cpus"], total["allocated_cpus"], total["allocated_memory_mb"]) == (26, 5, 1500)
    assert (by_name["all"]["nodes"], by_name["all"]["allocated_cpus"]) == (4, 5)
    assert (by_name["gpu"]["gpus"], by_name["gpu"]["allocated_gpus"]) == (8, 3)
    for chosen, names in [
        ({"account": "lab"}, ["g1"]),
        ({"account": "nobody's"}, []),
        ({"state": "allocated"}, ["c1"]),
        ({"state": "mixed"}, ["g1"]),
        ({"state": "drained"}, ["g2"]),
        ({"state": "idle", "partition": "cpu"}, ["c2"]),
    ]:
        assert [node["name"] for node in admin.items("/nodes", **chosen)] == names
        assert admin.get("/map", **chosen)["total"]["nodes"] == len(names)


def test_each_gpu_on_the_map_names_its_job_and_lab(cluster, visitor):
    job = cluster.as_user("owner").submit(name="<fit>", partition="gpu", gpus=1, time_limit_s=600)
    cluster.settle()

    page = visitor("outsider").get("/map", lab="lab").text
    assert f'href="/jobs/{job["id"]}" title="GPU 0: job 1, &lt;fit&gt;, of owner in lab"' in page
    assert "GPU 1: free" in page
    assert 'href="/nodes/g1"' in page
    assert 'href="/nodes/g2"' not in page


def test_a_large_site_is_shown_by_partition_and_then_page_by_page(visitor, monkeypatch):
    monkeypatch.setattr(node_map, "DRAWN_WHOLE", 1)
    monkeypatch.setattr(node_map, "PAGE_SIZE", 1)
    user = visitor("owner")

    whole = user.get("/map").text
    assert 'href="/map?partition=gpu"' in whole
    assert 'class="tile"' not in whole
    assert 'href="/map?partition=gpu&amp;cursor=g1"' in user.get("/map", partition="gpu").text
    assert 'href="/nodes/g2"' in user.get("/map", partition="gpu", cursor="g1").text
    assert 'href="/nodes/c1"' in user.get("/map", cursor="").text


def test_a_nodes_history_says_what_changed_why_and_to_admins_by_whom(cluster, admin, visitor):
    for step in (
        lambda: admin.post("/nodes/c1/drain", reason="A noisy fan"),
        lambda: admin.patch("/nodes/c1", cpus=8),
        lambda: admin.patch("/nodes/c2", note="not c1"),
        lambda: admin.patch("/nodes/c1", note="new fan"),
        lambda: admin.post("/nodes/c1/resume"),
    ):
        cluster.advance(60)
        step()

    events = admin.items("/nodes/c1/history")
    assert [(each["what"], each["reason"], each["by"]) for each in events] == [
        ("Put back in service", None, "admin"),
        ("Settings saved: note", None, "admin"),
        ("Changed CPUs from 4 to 8", None, "admin"),
        ("Drained", "A noisy fan", "admin"),
        ("Came up in Linux", None, None),
        ("Added, with 4 CPUs, 8 GB", None, "(operator)"),
    ]
    assert admin.items("/nodes/c1/history", limit=1) == events
    assert {each["by"] for each in cluster.as_user("owner").items("/nodes/c1/history")} == {None}
    assert "Drained A noisy fan" in visitor("owner").read("/nodes/c1/history")
    admin.refused(422, "GET", "/nodes/c1/history", params={"cursor": "1.2"})
    admin.refused(404, "GET", "/nodes/c9/history")


def test_a_nodes_history_has_its_switches_and_the_jobs_that_ran_there(make_cluster):
    cluster = make_cluster(dual_boot.site("qg01"))
    admin = cluster.as_user("admin")
    admin.submit(name="first", time_limit_s=60)
    cluster.advance(120)
    admin.post("/nodes/qg01/switch", os="windows")
    cluster.advance(400)
    admin.submit("echo", name="second", os="windows", time_limit_s=600)
    cluster.settle()

    by = {each["what"]: each["by"] for each in admin.items("/nodes/qg01/history")}
    assert by["Switch from Linux to Windows: done"] == "admin"
    assert "Changed OS from Linux to Windows" in by
    runs = [(run["name"], run["state"]) for run in admin.items("/nodes/qg01/jobs", limit=1)]
    assert runs == [("second", "running"), ("first", "completed")]
