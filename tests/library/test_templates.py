import html
import re

import pytest

from app.formats.errors import FormatError
from app.job_templates import checking, library, values
from app.site import snapshot
from app.site.applying import apply_site_file
from app.site.document import read_site_file
from app.site.setup import caller_named
from tests.pages.visitors import error_at, words

EVERY_TYPE = {
    "name": "every",
    "script": "#!/bin/bash\n#SBATCH --time=1 --mem-per-cpu=1G\ndocker ps -f '{{.ID}}' {{ 7*7 }}\n",
    "flags": [
        *("--time={{time}}", "--mem={{size}}", "--array={{span}}", "--job-name=run {{text}}"),
        *("--chdir={{path}}", "--exclusive {{alone}}"),
    ],
    "fields": [
        {"name": "text", "default": "a"},
        {"name": "count", "type": "integer", "default": 2, "min": 1, "max": 9},
        {"name": "rate", "type": "number", "default": 0.5},
        {"name": "mode", "type": "choice", "choices": ["x", "y z"], "default": "x"},
        {"name": "alone", "type": "boolean", "default": False},
        {"name": "time", "type": "duration", "default": "90m"},
        {"name": "size", "type": "size", "default": "1.5G"},
        {"name": "path", "type": "path", "optional": True},
        {"name": "span", "type": "range", "default": "01 - 3"},
    ],
}


def typed_in(page):
    """What a browser would post from the editor."""
    found = dict(re.findall(r'<input type="text"[^>]* name="(\w+)"[^>]* value="([^"]*)"', page))
    found |= dict(re.findall(r'(?s)<textarea[^>]* name="(\w+)"[^>]*>\n(.*?)</textarea>', page))
    found |= dict(re.findall(r'name="(\w+)" value="(1)" checked', page))
    for name, options in re.findall(r'(?s)<select[^>]* name="(\w+)"(.*?)</select>', page):
        found[name] = "".join(re.findall(r'value="([^"]*)" selected', options))
    return {name: html.unescape(text) for name, text in found.items()}


def test_values_are_read_by_type_and_the_script_is_left_alone(owner):
    owner.post("/templates", **EVERY_TYPE)
    given = {"count": "+08", "rate": "1e-3", "alone": "yes", "path": '"/a b"'}
    job = owner.post("/templates/every/submit", values=given, overrides={"hold": True})
    wanted = {"time_limit_s": 5400, "memory_mb": 1536, "array": "1-3", "exclusive": True}
    assert (wanted | {"workdir": "/a b", "state": "held"}).items() <= job.items()
    wanted = {"FIELD_COUNT": "8", "FIELD_RATE": "0.001", "FIELD_SPAN_LAST": "3"}
    assert wanted.items() <= job["environment"].items()
    assert owner.get(f"/jobs/{job['id']}/script") == EVERY_TYPE["script"]
    assert not {"workdir", "exclusive"} & owner.post("/templates/every/fill").keys()


def test_a_value_never_becomes_a_directive(owner):
    owner.post("/templates", **EVERY_TYPE)
    plain = owner.post("/templates/every/fill")
    for text in ("x --exclusive", '" --nodes=2 "', "'; #SBATCH -N2", "{{time}}", "$(id) `id` \\"):
        filled = owner.post("/templates/every/fill", values={"text": text})
        environment = plain["environment"] | {"FIELD_TEXT": text}
        assert filled == plain | {"name": f"run {text}", "environment": environment}


def test_a_bad_value_is_explained_beside_its_field_and_kept(owner, visitor):
    owner.post("/templates", **EVERY_TYPE)
    wrong = {
        "text": ("a\n#SBATCH -N2", "one line"),
        "count": ("10", "The most is 9"),
        "rate": ("1,5", "not a number"),
        "mode": ("z", "not one of x, y z"),
        "time": ("", "needs a value"),
        "size": ("lots", "not a size"),
        "path": ("-rf", "for an option"),
        "span": ("9-2", "Write 2-9"),
    }
    typed = {f"value_{name}": text for name, (text, _) in wrong.items()}
    response = visitor("owner").post("/templates/every", **typed)
    assert response.status_code == 422
    for name, (_, cause) in wrong.items():
        assert cause in error_at(response, f"value_{name}")
    assert 'value="1,5"' in response.text
    refused = owner.refused(422, "POST", "/templates/every/fill", json={"values": {"cont": 1}})
    assert "Did you mean count?" in refused["detail"]


@pytest.mark.parametrize("sign", '"&|<>^%!')
def test_a_batch_file_is_given_nothing_that_cmd_would_act_on(sign):
    scene = library.shipped()["windows-render"].fields[0]
    with pytest.raises(FormatError, match="part of a command"):
        values.read(scene, f"a{sign}b", in_batch_file=True)
    assert values.read(scene, f"a{sign}b") == f"a{sign}b"


def test_an_override_cannot_make_a_batch_file_of_a_template_that_was_checked_as_bash(owner):
    owner.post("/templates", name="t", script="echo %FIELD_A%", fields=[{"name": "a"}])
    body = {"values": {"a": "x & calc"}, "overrides": {"os": "windows"}}
    assert "batch file" in owner.refused(422, "POST", "/templates/t/fill", json=body)["detail"]
    body = {"values": {"scene": "x & calc"}}
    refused = owner.refused(422, "POST", "/templates/windows-render/fill", json=body)
    assert "scene: A batch file would take &" in refused["detail"]


def test_a_template_that_could_not_work_or_is_not_safe_is_refused(owner):
    ranged = [{"name": "a", "type": "range"}, {"name": "a_last"}]
    for change, cause in [
        ({"script": "echo {{ a }}"}, "Line 1: Nothing is written into a script"),
        ({"script": "@echo off\nif 1==1 (echo %field_a%)"}, 'Line 2: Write "%field_a%" in quotes'),
        ({"script": "#SBATCH --mem=lots\ntrue"}, "not a size"),
        ({"flags": ["--time={{b}}"]}, "no field b"),
        ({"flags": ["--{{a}}"]}, "Write --option=value"),
        ({"flags": ["--comment={{a.__class__}}"]}, "Only a field's name"),
        ({"flags": ["--export=X={{a}}"]}, "cannot set --export"),
        ({"flags": ["--comment", "--time={{a}}"]}, "--comment"),
        ({"flags": ["--tiem={{a}}"]}, "no such option"),
        ({"fields": ranged}, "both set FIELD_A_LAST"),
        ({"fields": [{"name": "a", "type": "choice"}]}, "needs choices"),
        ({"fields": [{"name": "a", "type": "size", "default": "x"}]}, "The default of a"),
        ({"software": "nothing"}, "no software nothing"),
        ({"name": "new"}, "not new"),
    ]:
        body = {"name": "t", "script": "true", "fields": [{"name": "a"}]} | change
        assert cause in owner.refused(422, "POST", "/templates", json=body)["detail"], change


def test_each_level_is_seen_and_changed_by_the_right_people(cluster, admin, owner):
    pi, student, outsider = map(cluster.as_user, ("pi", "student", "outsider"))
    mpi = {"name": "mpi", "script": "true"}
    owner.refused(403, "POST", "/templates", json=mpi | {"level": "lab", "account": "lab"})
    pi.refused(403, "POST", "/templates", json=mpi | {"level": "site"})
    admin.refused(403, "DELETE", "/templates/mpi")
    site = admin.post("/templates", **mpi, level="site")
    ours = mpi | {"name": "ours"}
    lab = pi.post("/templates", **ours, level="lab", account="lab")
    own = owner.post("/templates", **mpi)
    owner.refused(409, "POST", "/templates", json=mpi)
    nearest = [each.get("/templates/mpi")["id"] for each in (owner, student, outsider)]
    assert nearest == [own["id"], site["id"], site["id"]]
    assert student.get("/templates/ours")["id"] == lab["id"]
    outsider.refused(404, "GET", "/templates/ours")
    assert owner.get("/templates/built-in.mpi")["shipped"]
    levels = [(each["level"], each["shipped"]) for each in owner.items("/templates", limit=2)]
    assert levels == [("personal", False), ("lab", False), ("site", False), *[("site", True)] * 4]
    for shared in (site, lab):
        owner.refused(403, "PUT", f"/templates/{shared['id']}", json=mpi)
        owner.refused(403, "DELETE", f"/templates/{shared['id']}")
    owner.refused(403, "PUT", f"/templates/{own['id']}", json=mpi | {"level": "site"})
    assert pi.call("PUT", "/templates/ours", json=ours | {"title": "New"})["account"] == "lab"
    actions = [each["action"] for each in admin.items("/audit")]
    assert actions[:3] == ["template.change", "template.add", "template.add"]


def test_a_labs_template_never_passes_for_the_sites_or_a_built_in_one(
    cluster, admin, owner, monkeypatch
):
    pi, theirs = cluster.as_user("pi"), {"script": "true", "level": "lab", "account": "lab"}
    earlier = [pi.post("/templates", name=name, **theirs)["id"] for name in ("fit", "later")]
    site = admin.post("/templates", name="fit", script="true", level="site")
    monkeypatch.setitem(library.shipped(), "later", library.shipped()["mpi"])  # by an upgrade
    assert owner.get("/templates/fit")["id"] == site["id"]
    assert owner.get("/templates/later")["id"] == "built-in.later"
    assert owner.get(f"/templates/{earlier[0]}")["level"] == "lab"
    for method, path in ("POST", "/templates"), ("PUT", f"/templates/{earlier[1]}"):
        for name in ("array-sweep", "fit"):
            refused = pi.refused(409, method, path, json=theirs | {"name": name})
            assert "The whole site has" in refused["detail"]


def test_the_editor_keeps_every_part_of_a_template(owner, visitor):
    browser, made = visitor("owner"), owner.post("/templates", **EVERY_TYPE)
    path = f"/templates/{made['id']}/edit"
    typed = typed_in(browser.get(path).text)
    assert browser.post(path, **typed).status_code == 303
    assert owner.get("/templates/every")["definition"] == made["definition"]
    assert "Field 11" in words(browser.post(path, **typed | {"f9_name": "extra", "more": "1"}))
    wrong = browser.post(path, **typed | {"f2_name": "", "f3_default": "q"})
    assert "not one of" in error_at(wrong, "f3_default")


def test_a_job_or_the_form_is_saved_as_a_template_that_makes_the_same_job(owner, visitor):
    browser = visitor("owner")
    asked = {"partition": "gpu", "gpus": 2, "gpu_type": "a100", "nodes": 2, "workdir": "/a b"}
    job = owner.submit("#SBATCH -J Fit -t 30 --mem=2G\ntrue", arguments=["x"], **asked)
    page = browser.get("/templates/new", job=job["id"])
    assert "does not keep arguments" in words(page)
    assert browser.post("/templates/new", **typed_in(page.text)).status_code == 303
    again = owner.post("/templates/fit/submit", values={"time": "1h"})
    same = (*asked, "name", "memory_mb")
    assert [again[name] for name in same] == [job[name] for name in same]
    assert again["time_limit_s"] == 3600
    draft = browser.post("/jobs/new", script="true", memory="1G", as_template="1")
    assert typed_in(draft.text)["flags"] == "--mem={{memory}}"
    assert len(owner.items("/jobs")) == 2


def test_software_and_templates_go_round_through_the_site_file(cluster, admin):
    admin.post("/software", name="solver", image="Rocky 9")
    before = admin.post("/templates", **EVERY_TYPE, level="site", software="solver")
    with cluster.database.read() as tx:
        exported = snapshot.export_site(tx, caller_named(tx, "admin"))
    admin.call("DELETE", "/templates/every")
    admin.call("DELETE", "/software/solver")
    for changed in (["software", "template"], []):
        with cluster.database.write() as tx:
            applied = apply_site_file(tx, caller_named(tx, "admin"), read_site_file(exported))
        assert [each.kind for each in applied.differences] == changed
    assert admin.get("/templates/every")["definition"] == before["definition"]


def test_the_shipped_templates_pass_the_checks_and_are_submitted_from_their_pages(
    cluster, owner, visitor
):
    with cluster.database.read() as tx:
        for spec in library.shipped().values():
            checking.check(tx, spec)
    browser = visitor("owner")
    for name in ("python-gpu", "array-sweep", "mpi", "container"):
        page = browser.get(f"/templates/{name}")
        assert "Fill it in to see" in words(page)
        needed = {f"value_{each}": "x" for each in ("script", "program", "image")}
        assert browser.post(f"/templates/{name}", **typed_in(page.text) | needed).is_redirect
    jobs = {each["name"]: each for each in owner.items("/jobs")}
    assert (jobs["python-gpu"]["gpus"], jobs["container"]["gpus"]) == (1, 0)
    assert (jobs["mpi"]["tasks"], jobs["array-sweep"]["array"]) == (8, "1-10%50")
