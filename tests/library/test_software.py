import pytest

from tests.pages.visitors import error_at, words
from tests.services.scenes import adopt, refusal

SOLVER = {"name": "Solver", "image": "rocky-9", "license": "flow", "seats": 2}


@pytest.fixture(autouse=True)
def listed(admin):
    adopt(admin, licenses={"flow": {"count": 3}, "cad": {"count": 1, "os": "windows"}})
    admin.post("/software", **SOLVER)


def test_choosing_software_sets_os_image_and_licence_and_takes_seats(cluster, owner, visitor):
    first, second = (owner.submit(software="solver", time_limit_s=60) for _ in range(2))
    assert (first["software"], first["image"], first["licenses"]) == ("solver", "rocky-9", "flow:2")
    cluster.settle()
    assert "flow licences" in owner.job(second)["reason"]
    found = owner.get("/software/solver")
    assert (found["seats_free"], found["seats_total"], found["partitions"]) == (1, 3, ["cpu"])
    assert "1 of 3 seats free" in visitor("owner").read("/software")
    assert owner.submit(software="solver", licenses="flow:3")["licenses"] == "flow:3"


def test_a_request_that_contradicts_its_software_is_refused_with_the_cause(owner):
    for fields, cause in [
        ({"os": "windows"}, "solver runs on Linux, and the job asks for Windows"),
        ({"script": "@echo off\ndir"}, "the script is a batch file"),
        ({"script": "#SBATCH --image=old\ntrue"}, "Line 1: solver needs the image rocky-9"),
        ({"software": "solvr"}, "Did you mean solver?"),
    ]:
        assert cause in refusal(owner, **{"software": "solver"} | fields)


def test_a_change_cannot_contradict_a_jobs_software(admin, owner):
    route = f"/jobs/{owner.submit(software='solver', hold=True)['id']}"
    for change, cause in ({"os": "windows"}, "runs on Linux"), ({"image": "old"}, "the image"):
        assert cause in owner.refused(422, "PATCH", route, json=change)["detail"]
    job = owner.patch(route, os=None, image=None, licenses=None)
    assert (job["software"], job["image"], job["licenses"]) == ("solver", "rocky-9", "flow:2")
    admin.patch("/software/solver", image="newer")
    assert owner.patch(route, time_limit_s=60)["image"] == "rocky-9"


def test_windows_software_has_its_script_read_as_windows_would(cluster, admin, owner):
    admin.post("/nodes", names="w1", cpus=4, memory_mb=8192, bootable=["windows"], mock=True)
    admin.post("/partitions", name="win", nodes="w1")
    admin.post("/software", name="cad", os="windows", license="cad")
    job = owner.submit("#SBATCH --chdir=\\\\fs\\lab\ncad.exe", software="cad")
    assert (job["os"], job["partition"], job["workdir"]) == ("windows", "win", r"\\fs\lab")
    assert owner.post(f"/jobs/{job['id']}/again")["workdir"] == r"\\fs\lab"


def test_admins_keep_the_list_by_form_and_each_change_is_audited(admin, visitor):
    browser = visitor("admin")
    for field, typed, cause in [
        ("license", "flo", "Did you mean flow?"),
        ("name", "solver", "already"),
        ("seats", "many", "integer"),
    ]:
        response = browser.post("/software/edit", **{"name": "new", field: typed})
        assert cause in error_at(response, field)
    assert "only on Windows" in words(browser.post("/software/edit", name="x", license="cad"))
    browser.post("/software/edit", was="solver", description="<b>Flows</b>")
    assert "&lt;b&gt;Flows" in browser.get("/software", q="flows").text
    assert admin.patch("/software/solver", usage="run")["description"] == "<b>Flows</b>"
    browser.post("/software/solver/remove")
    assert "No software is listed" in browser.read("/software")
    actions = [each["action"] for each in admin.items("/audit")]
    assert actions[:3] == ["software.remove", "software.save", "software.save"]
