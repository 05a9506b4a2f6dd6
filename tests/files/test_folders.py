"""A user's folders, through an agent."""

import os
import tomllib
from datetime import timedelta

from app.files import orders
from app.protocol import PIECE_BYTES, AttemptFact
from tests.files.couriers import configure, unzipped, write
from tests.pages.visitors import Visitor, error_at, value_of, words
from tests.support.rest import Rest


def names(user, route="/files", **query):
    return [each["name"] for each in user.items(route, **query)]


def test_a_folder_lists_in_pages_and_takes_new_files_in_pieces(courier, owner):
    write(courier.home, {"b.txt": b"b", ".hidden": b"", "z/c": b"", "A.txt": b"a"})
    (courier.home / "broken").symlink_to("nowhere")
    assert names(owner, limit=2) == ["z", "A.txt", "b.txt", "broken", ".hidden"]
    assert names(owner, path=str(courier.home / "z")) == ["c"]

    owner.post("/files/folders", path="~/new")
    put = {"method": "PUT", "path": "/files/content"}
    owner.call(**put, params={"path": "new/f", "more": True}, content=b"abc")
    assert not (courier.home / "new/f").exists()
    gap = owner.refused(409, **put, params={"path": "new/f", "offset": 9}, content=b"x")
    assert "Only 3 bytes" in gap["detail"]
    owner.call(**put, params={"path": "new/f", "offset": 3}, content=b"def")
    assert owner.get("/files/content", path="~/new/f", offset=2, length=3) == "cde"
    assert "there already" in owner.refused(409, **put, params={"path": "new/f"})["detail"]
    owner.call(**put, params={"path": "new/f", "replace": True}, content=b"2")
    assert [(f.name, f.read_bytes()) for f in (courier.home / "new").iterdir()] == [("f", b"2")]


def test_only_the_home_folder_and_the_labs_are_offered(courier, cluster, owner, admin, tmp_path):
    write(tmp_path, {"held/a": b"", "labs/lab/b": b"", "labs/other/c": b"", "scratch/ann/d": b""})
    admin.post("/storage/tiers", name="fast", price_per_tb_month="1")
    held = {"account": "lab", "tier": "fast", "size_bytes": 10**12, "starts_on": "2026-03-01"}
    admin.post("/storage/allocations", path=f"{tmp_path}/held", **held)
    configure(cluster, folders=[f"{tmp_path}/labs/{{lab}}", f"{tmp_path}/scratch/{{user}}"])
    offered = owner.get("/files/folders")["items"]
    assert [each["name"] for each in offered] == ["Home", "lab on fast", "lab", "ann"]
    assert [names(owner, path=each["path"]) for each in offered] == [[], ["a"], ["b"], ["d"]]
    for path, status in (f"{tmp_path}/labs/other", 403), ("~/../labs", 422), ("~/none", 404):
        owner.refused(status, "GET", "/files", params={"path": path})
    os.mkfifo(courier.home / "pipe")
    refusal = owner.refused(422, "GET", "/files/content", params={"path": "pipe"})
    assert "not an ordinary file" in refusal["detail"]
    assert tomllib.loads(admin.get("/site/export"))["files"]["agents"] == ["r1"]


def test_a_zip_holds_a_folder_of_many_pieces_and_leaves_nothing_behind(courier, cluster, owner):
    files = {"big": os.urandom(4 * PIECE_BYTES + 5), "empty": b"", "sub/é.txt": b"text"}
    write(courier.home / "run", files)
    (courier.home / "run/link").symlink_to("big")
    got = unzipped(owner.send("GET", "/files/zip", params={"path": "run"}))
    assert got.pop("NOT-INCLUDED.txt") == b"link: is a link\n"
    assert got == {f"run/{name}": data for name, data in files.items()}
    assert not list((cluster.runtime.blobs.root / orders.pieces_key("")).iterdir())


def test_a_page_shows_a_users_markup_as_text_and_sends_it_as_an_attachment(courier, cluster):
    markup = b"<script>alert(1)</script>"
    write(courier.home, {"<b>.html": markup, "a.svg": markup, "a.png": b"\x89PNG", "bin": b"\0"})
    write(courier.home, {"wide.txt": "déjà".encode("utf-16")})
    visitor = Visitor(cluster, "owner")
    assert "&lt;b&gt;.html" in visitor.get("/files").text
    assert "&lt;script&gt;alert" in visitor.get("/files/view", path="<b>.html").text
    assert "déjà" in visitor.read("/files/view", path="wide.txt")
    assert "cannot be shown" in visitor.read("/files/view", path="bin")
    sent = visitor.get("/files/content", path="<b>.html").headers
    assert sent["content-type"] == "application/octet-stream"
    assert sent["content-disposition"] == "attachment; filename*=UTF-8''%3Cb%3E.html"
    assert visitor.get("/files/image", path="a.png").headers["content-type"] == "image/png"
    assert visitor.http.get("/files/image", params={"path": "a.svg"}).status_code == 422
    again = visitor.post("/files/content", {"file": ("bin", b"x")}, path="~")
    assert error_at(again, "file") == "bin is there already."
    assert value_of(visitor.get("/jobs/new", workdir="~/a"), "workdir") == "~/a"
    assert "No such file" in words(visitor.http.get("/files", params={"path": "none"}))


def test_with_no_agent_able_to_serve_the_page_says_what_an_admin_must_do(courier, cluster, owner):
    reader = Rest(cluster.http, owner.post("/tokens", scope="read")["token"])
    assert "may hold your keys" in reader.refused(403, "GET", "/files")["detail"]
    teammate = Visitor(cluster, "teammate")
    assert "You have no Unix account" in teammate.read("/files")
    courier.nodes.describe(courier.agent, serves_files=True, as_owners=False)
    assert "--as-self" in owner.refused(403, "GET", "/files")["detail"]
    courier.nodes.describe(courier.agent, serves_files=True, as_owners=True)
    cluster.clock.now += timedelta(minutes=2)
    assert "r1, is silent" in owner.refused(503, "GET", "/files")["detail"]
    configure(cluster, agents=[])
    courier.nodes.describe(cluster.local, serves_files=True)
    assert "--serve-files, and name it in the site file" in teammate.read("/files")
    assert cluster.as_user("admin").get("/files/folders")["problem"] is None


def test_a_jobs_working_folder_is_its_results_and_links_lead_nowhere_else(courier, owner, admin):
    write(courier.home, {"run/out/1.png": b"1", "run/out/log": b"", "run/a": b"", "secret": b"s"})
    (courier.home / "run/link").symlink_to("../secret")
    whole, _ = courier.start(workdir="run")
    route = f"/jobs/{whole['id']}/results"
    assert (owner.get(route)["folder"], names(owner, route)) == ("~/run", ["out", "a", "link"])
    assert admin.get(f"{route}/content", path="out/1.png") == "1"
    assert admin.items("/audit")[0]["action"] == "files.read"
    admin.refused(403, "GET", f"{route}/content", params={"path": "link"})

    some, _ = courier.start(workdir="run", results=["**/*.png"])
    route = f"/jobs/{some['id']}/results"
    assert (names(owner, route), names(owner, route, path="out")) == (["out"], ["1.png"])
    for path, name in ("", f"job-{some['id']}/out/1.png"), ("out", "out/1.png"):
        assert unzipped(owner.send("GET", f"{route}/zip", params={"path": path})) == {name: b"1"}
    (courier.home / "run/log.png").symlink_to("out/log")
    assert owner.get(f"{route}/content", path="out/1.png") == "1"
    for path in ("a", "out/log", "log.png"):
        for how in ("content", "zip"):
            owner.refused(404, "GET", f"{route}/{how}", params={"path": path})


def test_a_home_folder_is_no_jobs_results(courier, cluster, owner):
    write(courier.home, {".ssh/key": b"secret", "a.png": b"a"})
    key = {"params": {"path": ".ssh/key"}}
    for workdir in (None, str(courier.home), str(courier.home.parent)):
        job, order = courier.start(workdir=workdir)
        route = f"/jobs/{job['id']}/results"
        found = owner.get(route)
        assert (found["items"], "under Files" in found["note"]) == ([], True)
        owner.refused(404, "GET", f"{route}/zip")
        owner.refused(404, "GET", f"{route}/content", **key)
        courier.agent.report(AttemptFact(order.attempt_id, 1.0, "exited", exit_code=0))
    assert "under Files" in Visitor(cluster, "owner").read(route)
    job, _ = courier.start(results=["*.png"])
    route = f"/jobs/{job['id']}/results"
    assert names(owner, route) == ["a.png"]
    owner.refused(404, "GET", f"{route}/content", **key)


def test_an_admin_needs_a_full_token_for_someone_elses_results(courier, cluster, owner, admin):
    write(courier.home, {"run/a": b"a"})
    (shared, _), (staged, order) = courier.start(workdir="run"), courier.start(stage=True)
    courier.finish(order, {"a": b"a"})
    theirs, own = (
        Rest(cluster.http, each.post("/tokens", scope="jobs")["token"]) for each in (admin, owner)
    )
    for job in (shared, staged):
        route = f"/jobs/{job['id']}/results"
        assert [each.get(f"{route}/content", path="a") for each in (own, admin)] == ["a", "a"]
        for method, how in ("GET", ""), ("GET", "/content?path=a"), ("GET", "/zip"), ("DELETE", ""):
            assert "scope is full" in theirs.refused(403, method, route + how)["detail"]
