"""Whatever is sent, the answer is a success or a problem document, and never a server error."""

import json
import re

import pytest

from app.formats.script import MAX_SCRIPT_BYTES
from tests.guards.fence import fenced
from tests.pages.visitors import Visitor, words
from tests.services.tables import contents

NEVER_VALID = ["a\0b", "\ud800", 10**40, float("nan"), [["x"]], {"a\0": {"\ud800": 1}}]
AWKWARD_TEXT = [None, "", " ", "n[1-"]
AWKWARD_NUMBERS = [None, 0, 1.5, 2**31]
AWKWARD_IN_ADDRESS = ["%00", "%ED%A0%80", "9" * 30, "9" * 18, "%E2%91%A0"]

# With each of these, the one field under test is the only thing that can be wrong.
SOUND_BODIES = {
    "/jobs": {"script": "true", "hold": True},
    "/jobs/preview": {"script": "true"},
    "/nodes": {"names": "new", "cpus": 1, "memory_mb": 1},
    "/nodes/{name}/drain": {"reason": "repair"},
    "/nodes/{name}/retire": {"reason": "repair"},
    "/partitions": {"name": "new"},
    "/users": {"name": "new"},
    "/users/{name}/password": {"password": "short"},
    "/accounts": {"name": "new"},
    "/sign-in": {"name": "owner", "password": "wrong"},
    "/site/apply": {"file": ""},
}
SUBJECTS = {
    "jobs": "1",
    "nodes": "c2",
    "partitions": "gpu",
    "users": "student",
    "accounts": "other",
}


def operations(cluster):
    """(method, path, query parameters, body fields or None), from the API's own description."""
    api = cluster.app.openapi()
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            if not path.startswith("/api/v1"):
                continue
            query = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
            fields = None
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                name = re.search(r"schemas/(\w[\w-]*)", json.dumps(body))[1]
                fields = api["components"]["schemas"][name]["properties"]
            yield method.upper(), path.removeprefix("/api/v1"), query, fields


def filled(path, value=None):
    path = path if value else path.replace("{step}", "reject").replace("{provider}", "oidc")
    return re.sub(r"\{\w+\}", value or SUBJECTS.get(path.split("/")[1], "999"), path)


def send(user, method, path, content, kind="application/json"):
    return user.send(method, path, content=content, headers={"Content-Type": kind})


def is_problem(response):
    return (
        400 <= response.status_code < 500
        and response.headers["content-type"] == "application/problem+json"
        and response.json()["status"] == response.status_code
    )


def test_a_field_that_cannot_be_stored_is_refused_by_name_and_nothing_is_stored(cluster, admin):
    before = contents(cluster)
    for method, path, _, fields in operations(cluster):
        # One request carries a bad value in several fields, since each is checked on its own.
        for start in range(0, len(fields or ()), 6):
            for value in NEVER_VALID:
                some = list(fields)[start : start + 6]
                body = SOUND_BODIES.get(path, {}) | dict.fromkeys(some, value)
                response = send(admin, method, filled(path), json.dumps(body))
                assert is_problem(response), (method, path, some, value)
                for field in some:
                    assert field in response.json()["detail"], (method, path, field, value)
    assert contents(cluster) == before


@pytest.mark.long
def test_an_awkward_value_in_any_field_is_taken_or_refused(cluster, admin):
    for method, path, _, fields in operations(cluster):
        for number, field in enumerate(fields if fields and path != "/jobs/preview" else ()):
            is_text = "string" in json.dumps(fields[field])
            for turn, value in enumerate(AWKWARD_TEXT if is_text else AWKWARD_NUMBERS):
                sound = json.dumps(SOUND_BODIES.get(path, {})).replace("new", f"n{number}x{turn}")
                body = json.loads(sound) | {field: value}
                response = admin.send(method, filled(path), json=body)
                assert response.is_success or is_problem(response), (method, path, field, value)
    admin.get("/jobs")
    admin.get("/site/export")


def test_a_body_that_is_not_a_json_object_is_refused(cluster, admin):
    bodies = [b"{", b"[]", b"\xff\xfe\x00", b"[" * 100_000, b'{"name": 1' + b"0" * 5000 + b"}"]
    for method, path, _, fields in operations(cluster):
        if fields:
            for body in bodies:
                assert is_problem(send(admin, method, filled(path), body)), (path, body[:9])
            form = send(admin, method, filled(path), b"a=\xff", "application/x-www-form-urlencoded")
            assert "Content-Type: application/json" in form.json()["detail"], path
    problem = admin.refused(422, "POST", "/jobs", json={"script": "true", "memory": 1})
    assert problem["detail"] == "unknown field 'memory'. Did you mean memory_mb?"


@pytest.mark.long
def test_an_awkward_address_is_answered_or_refused(cluster, admin):
    admin.submit(hold=True)
    for method, path, query, _ in operations(cluster):
        for value in AWKWARD_IN_ADDRESS:
            addresses = [f"{filled(path)}?{name}={value}" for name in query]
            for address in addresses + [filled(path, value)] * ("{" in path):
                if "timeout_s" in query and "timeout_s=" not in address:  # or it would wait
                    address += f"{'&' if '?' in address else '?'}timeout_s=0"
                response = admin.send(method, address, json=SOUND_BODIES.get(path, {}))
                assert response.is_success or is_problem(response), (method, address[:80])


def test_only_sign_in_is_open_without_a_token(cluster):
    for method, path, _, _ in operations(cluster):
        if path != "/sign-in":
            response = cluster.http.request(method, f"/api/v1{filled(path)}")
            assert is_problem(response), path
            assert response.status_code == 401, path


def test_each_part_of_a_submission_has_a_limit(owner):
    for field, value in (
        ("script", "#" * (MAX_SCRIPT_BYTES + 1)),
        ("script", "\u00e9" * MAX_SCRIPT_BYTES),
        ("script", " \n"),
        ("script", f"#SBATCH -J {'x' * 201}\ntrue"),
        ("array", "0-100000"),
        ("arguments", ["x" * 100_001]),
        ("arguments", ["x"] * 5001),
        ("environment", {f"V{number}": "x" * 90_000 for number in range(6)}),
        ("environment", {"A=B": "x"}),
        ("dependency", "afterok:" + "9" * 19),
        ("dependency", "afterok" + "".join(f":{number + 1}" for number in range(10_001))),
        ("node_list", "n[1-99999999]"),
        ("begin", "9999-12-31"),
        ("time_limit_s", 10**9),
    ):
        problem = owner.refused(422, "POST", "/jobs", json={"script": "true", field: value})
        assert problem["field"].startswith(field), (field, problem)
        assert len(problem["detail"]) < 400, field
    owner.refused(413, "POST", "/jobs", content=b" " * (9 << 20))
    owner.refused(422, "GET", "/jobs", params={"limit": 1001})
    assert owner.items("/jobs") == []


def test_a_job_that_no_template_can_hold_is_refused_as_a_draft(owner):
    body = {"script": "true", "partition": "a" * 4096}
    assert "4,096" in owner.refused(422, "POST", "/templates/draft", json=body)["detail"]


def test_authorities_that_cannot_be_read_are_blamed_and_not_storage(admin, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    oidc = {"issuer": "https://id.invalid", "client_id": "fairgate"}
    with fenced(tmp_path):
        (check,) = admin.post("/settings/sign-in/test", oidc=oidc)["items"]
    assert (check["ok"], "No such file" in check["message"]) == (False, True)


def test_a_nul_in_a_form_is_refused_before_anything_is_looked_up(cluster):
    answer = Visitor(cluster, "admin").post("/people/standing", account="a\0b", suspended="1")
    assert (answer.status_code, "NUL" in words(answer)) == (422, True)
