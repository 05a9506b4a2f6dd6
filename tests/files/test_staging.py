"""Inputs on their way to a node, and results on their way back."""

import os
from contextlib import closing
from datetime import timedelta

import pytest

from app import protocol
from app.files import task
from app.inventory import slurm_link
from app.pages.files import request_fields
from app.pages.forms import Form
from app.platform.runtime import open_runtime
from app.platform.settings import Settings
from app.protocol import PIECE_BYTES, name_fault
from app.site import backup
from app.web.context import Context
from tests.files.couriers import configure, unzipped, upload, write
from tests.services.test_slurm_cycles import StandIn
from workers.agent.files import disk


def refusal(user, **fields):
    return user.refused(422, "POST", "/jobs", json={"script": "true", **fields})["detail"]


def kept_bytes(cluster):
    files = (cluster.runtime.blobs.root / "files").rglob("*")
    return sum(each.stat().st_size for each in files if each.is_file())


def test_names_that_could_leave_a_folder_or_that_windows_reserves_are_refused():
    for name in ("../a", "a/../b", "/a", "a//b", "", "C:a", "a\\b", "a\nb", "\udcff", "é" * 128):
        assert name_fault(name), name
    for name in ("NUL", "a/con.txt", "Com1.tar.gz", "aux .c", "a.", "a /b", "ab:c", "what?"):
        assert name_fault(name, windows=True), name
        assert not name_fault(name), name
    assert not name_fault("frames/console 1.é.png", windows=True)


def test_patterns_match_as_in_a_shell_and_a_folder_brings_all_under_it(tmp_path):
    write(tmp_path, dict.fromkeys(("a.png", "b.txt", "x/c.png", "x/y/d.png", "x/y/e"), b""))
    for patterns, found in {
        "*.png": "a.png",
        "**/*.png": "a.png x/c.png x/y/d.png",
        "x/y b.*": "b.txt x/y/d.png x/y/e",
        "*/?.png": "x/c.png",
        "none": "",
    }.items():
        assert [
            each.name for each in disk.walk(tmp_path, patterns.split()).entries
        ] == found.split()


def test_a_job_is_staged_where_it_must_be_and_bad_inputs_are_refused(cluster, owner, admin):
    admin.post("/nodes", names="w", cpus=1, memory_mb=100, bootable=["windows"], mock=True)
    admin.post("/partitions", name="win", nodes="w")
    windows, sent = {"os": "windows", "partition": "win"}, upload(owner, "a", b"1")
    assert not owner.submit(inputs=["~/a"], results=["*"])["stage"]
    assert not owner.submit(**windows)["stage"]
    assert owner.submit(**windows, results=["out\\*.png"])["results"] == ["out/*.png"]
    job = owner.submit(inputs=[sent], workdir="/elsewhere")
    assert (job["stage"], job["workdir"]) == (True, None)
    assert "Simulated nodes stage no inputs and send no results." in job["warnings"]
    assert "simulated" in owner.get(f"/jobs/{job['id']}/results")["note"]
    assert cluster.as_user("teammate").job(job)["inputs"] is None
    configure(cluster, unshared_partitions=["gpu"])
    assert owner.submit(partition="gpu")["stage"]

    assert "no finished upload 1" in refusal(cluster.as_user("teammate"), inputs=[sent])
    assert "Windows reserves" in refusal(owner, **windows, inputs=["upload:1/nul.txt"])
    assert "Two inputs" in refusal(owner, **windows, inputs=[sent, "upload:1/A/b"])
    assert "not a plain name" in refusal(owner, inputs=["upload:1/../a"])
    assert "not an input" in refusal(owner, inputs=["data.csv"])
    assert "not a plain name" in refusal(owner, results=["/etc/*"])
    assert "Upload it instead" in refusal(owner, inputs=["~/a"], stage=True)


def test_slurms_partitions_stage_nothing_and_say_so(make_cluster, monkeypatch):
    monkeypatch.setattr(slurm_link, "is_root", lambda: False)
    slurm = StandIn(make_cluster('[slurm]\ndiscover = true\nallow = ["jobs"]'), monkeypatch)
    slurm.cycle()
    slurm.admin.patch("/users/admin", unix_name="ann")
    assert "nothing is staged" in refusal(slurm.admin, partition="main", inputs=["~/a"])


def test_the_forms_fields_become_those_of_a_request():
    form = Form({"workdir": "~/run", "inputs": "~/a b\n\n upload:1/c ", "results": ""})
    assert request_fields(form) == {"workdir": "run", "inputs": ["~/a b", "upload:1/c"]}


def test_an_arrays_tasks_share_one_copy_and_their_results_come_as_one_zip(courier, cluster, owner):
    write(courier.home, {"tex/wood.png": b"wood", "tex/bin/tool": b"#!"})
    (courier.home / "tex/bin/tool").chmod(0o755)
    inputs = [upload(owner, "scene", b"scene"), "~/tex"]
    job, *tasks = courier.start(array="1-2", inputs=inputs)
    assert tasks[0].launch.environment["FAIRGATE_INPUTS"] == "scene\ntex"
    for number, order in enumerate(tasks):
        assert courier.stage("inputs", order) is None
        write(courier.home, {"tex/wood.png": b"later"})
        assert (courier.folder_of(order) / "tex/wood.png").read_bytes() == b"wood"
        assert os.access(courier.folder_of(order) / "tex/bin/tool", os.X_OK)
        changed = {"scene": b"SCENE"} if number else {}
        assert courier.finish(order, {f"frames/{number}": b"f"} | changed) is None
    top, route = f"job-{job['id']}", f"/jobs/{job['id']}/results"
    assert unzipped(owner.send("GET", f"{route}/zip")) == {
        f"{top}/frames/0": b"f",
        f"{top}/frames/1": b"f",
        f"{top}/scene": b"SCENE",
    }
    assert owner.get(f"{route}/content", path="scene", offset=1, length=2) == "CE"
    assert [each["name"] for each in owner.items(f"/jobs/{job['id']}_1/results")] == ["frames"]

    clashing, *tasks = courier.start(array="1-2", stage=True)
    for order in tasks:
        courier.finish(order, {"out": b""})
    found = owner.items(f"/jobs/{clashing['id']}/results")
    assert [each["name"] for each in found] == [order.launch.label for order in tasks]


def test_a_transfer_that_is_cut_off_goes_on_from_where_it_was(courier, owner):
    data = os.urandom(PIECE_BYTES + 10)

    def cut_off(path, method, offset, body):
        if offset:
            raise KeyboardInterrupt
        return courier.call(path, method, offset, body)

    job, order = courier.start(inputs=[upload(owner, "in", data)])
    for kind, method in ("inputs", "GET"), ("results", "PUT"):
        with pytest.raises(KeyboardInterrupt):
            courier.stage(kind, order, cut_off)
        courier.calls.clear()
        assert courier.stage(kind, order) is None
        assert [call for call in courier.calls if call[1] is not None] == [(method, PIECE_BYTES)]
        write(courier.folder_of(order), {"out": (courier.folder_of(order) / "in").read_bytes()})
    route = f"/jobs/{job['id']}/results/content"
    assert owner.send("GET", route, params={"path": "out"}).content == data


def test_an_input_that_cannot_be_copied_is_named_and_a_later_attempt_tries_again(courier, cluster):
    job, order = courier.start(inputs=["~/late"], stage=True)
    assert "late: No such file" in courier.stage("inputs", order)
    courier.agent.report(protocol.AttemptFact(order.attempt_id, None, "lost"))
    write(courier.home, {"late": b"here"})
    cluster.clock.now += timedelta(seconds=1)
    cluster.schedule()
    (again,) = courier.agent.watch().orders
    assert (again.launch.job_id, courier.stage("inputs", again)) == (job["id"], None)


def test_a_retry_reads_its_inputs_afresh_and_leaves_a_running_task_its_own(courier, cluster, owner):
    def given(order):
        assert courier.stage("inputs", order) is None
        return (courier.folder_of(order) / "in").read_bytes()

    def retried(order, text):
        courier.agent.report(protocol.AttemptFact(order.attempt_id, 1.0, "exited", exit_code=1))
        write(courier.home, {"in": text})
        cluster.clock.now += timedelta(seconds=1)
        owner.post(f"/jobs/{order.launch.label}/retry")
        cluster.schedule()
        return max(courier.agent.watch().orders, key=lambda each: each.attempt_id)

    write(courier.home, {"in": b"old"})
    _, first, second = courier.start(array="1-2", inputs=["~/in"], stage=True)
    assert given(first) == b"old"
    first = retried(first, b"fixed")
    assert (given(first), given(second)) == (b"fixed", b"old")
    assert courier.finish(second, {"out": b""}) is None
    assert [each["name"] for each in owner.items("/jobs/1_2/results")] == ["out"]
    assert given(retried(first, b"fixed again")) == b"fixed again"
    assert kept_bytes(cluster) == len(b"fixed again")


def test_a_job_that_is_moved_off_shared_storage_is_staged(courier, cluster, owner):
    write(courier.home, {"in": b"data"})
    configure(cluster, unshared_partitions=["real"])
    job = owner.submit(partition="cpu", hold=True, inputs=["~/in"], results=["a"], workdir="/lab")
    route = f"/jobs/{job['id']}"
    assert owner.patch(route, time_limit_s=60)["workdir"] == "/lab"
    moved = owner.patch(route, partition="real", node_list="r1")
    assert (moved["stage"], moved["workdir"], moved["results"]) == (True, None, ["a"])
    assert "now staged" in moved["warnings"][-1]
    owner.post(f"{route}/release")
    cluster.schedule()
    (order,) = courier.agent.watch().orders
    assert (order.launch.staged, courier.stage("inputs", order)) == (True, None)
    assert (courier.folder_of(order) / "in").read_bytes() == b"data"

    other = owner.submit(partition="cpu", hold=True, inputs=["~/a/in", "~/b/in"])
    refused = owner.refused(422, "PATCH", f"/jobs/{other['id']}", json={"partition": "real"})
    assert "Two inputs" in refused["detail"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_restore_forgets_files_whose_bytes_it_lacks(courier, cluster, owner, tmp_path):
    sent = upload(owner, "in", b"data")
    upload(owner, "unused", b"data")
    _, done = courier.start(stage=True)
    courier.finish(done, {"out": b"data"})
    job, running = courier.start(inputs=[sent])
    courier.stage("inputs", running)
    backup.back_up(cluster.runtime, tmp_path / "site.zip")
    target = open_runtime(Settings(data_dir=tmp_path / "restored"), alone=True)
    with closing(target.database), pytest.MonkeyPatch.context() as patch:
        backup.restore(target, tmp_path / "site.zip")
        patch.setattr(cluster.app.state, "context", Context(target))
        assert owner.items("/files/uploads") == []
        assert "upload it again" in refusal(owner, inputs=[sent])
        assert "There are none" in owner.get(f"/jobs/{done.launch.job_id}/results")["note"]
        assert courier.finish(running, {"made": b"1"}) is None
        assert [each["name"] for each in owner.items(f"/jobs/{job['id']}/results")] == ["made"]
        courier.stop()


def test_results_over_the_limit_keep_what_fits_and_links_stay_behind(courier, cluster, owner):
    configure(cluster, max_size="10 B", user_quota="12 B")
    job, order = courier.start(stage=True)
    courier.stage("inputs", order)
    (courier.folder_of(order) / "link").symlink_to(courier.home)
    error = courier.finish(order, {"small": b"1234", "large": b"123456789"})
    assert error == "The server had no room for the 1 largest of 2."
    found = owner.get(f"/jobs/{job['id']}/results")
    assert [each["name"] for each in found["items"]] == ["small"]
    assert found["skipped"] == ["large: the server had no room for it", "link: is a link"]
    over = {"method": "POST", "path": "/files/uploads", "json": {"name": "a", "size_bytes": 9}}
    assert "holds 4 B of yours" in owner.refused(413, **over)["detail"]
    owner.call("DELETE", f"/jobs/{job['id']}/results")
    assert (kept_bytes(cluster), owner.call(**over)["complete"]) == (0, False)


def test_a_node_can_name_no_result_outside_the_folder_and_read_no_other_nodes_job(courier, cluster):
    _, order = courier.start(stage=True)
    path = protocol.STAGE_PATH.format(attempt_id=order.attempt_id)
    body = {"entries": [{"name": "../a", "size_bytes": 1, "modified_s": 0}]}
    assert cluster.http.post(path, json=body, headers=courier.agent.headers).status_code == 422
    assert cluster.http.get(path, headers=courier.nodes.second.headers).status_code == 404


def test_files_are_kept_while_a_job_needs_them_and_then_for_the_sites_days(courier, cluster, owner):
    def after(days):
        cluster.clock.now += timedelta(days=days)
        task.run(cluster.runtime)
        return kept_bytes(cluster)

    write(courier.home, {"copied": b"c" * 10})
    upload(owner, "unused", b"u" * 1000)
    job, order = courier.start(inputs=[upload(owner, "used", b"u" * 100), "~/copied"])
    courier.stage("inputs", order)
    assert "still needs used" in owner.refused(409, "DELETE", "/files/uploads/2")["detail"]
    assert (after(13), after(2)) == (1110, 110)
    courier.finish(order, {"result": b"r"})
    assert (after(13), after(2)) == (101, 0)
    assert "kept for 14 days" in owner.get(f"/jobs/{job['id']}/results")["note"]
