import pytest

from app.formats.script import MAX_SCRIPT_BYTES
from app.pages.submit import EXAMPLE
from tests.pages.visitors import error_at, value_of, words


@pytest.fixture
def submit(visitor):
    return lambda **fields: visitor("owner").post("/jobs/new", **fields)


def test_the_example_is_previewed_at_once_and_has_no_fault(visitor, admin):
    assert "It would start now in cpu" in visitor("owner").read("/jobs/new")
    assert admin.post("/jobs/preview", script=EXAMPLE, partition="local")["warnings"] == []


def test_overrides_are_typed_as_people_type_them(submit, owner):
    typed = {"time": "1h30m", "cpus": "2", "memory": "1.5G", "gpus": "A100:2", "name": " fit "}
    response = submit(script="#SBATCH -t 5 -J old\ntrue", partition="gpu", **typed)
    assert response.headers["location"] == "/jobs/1"
    wanted = {"time_limit_s": 5400, "cpus": 2, "memory_mb": 1536, "gpus": 2, "name": "fit"}
    assert wanted.items() <= owner.job(1).items()


def test_a_browsers_line_ends_draw_no_warning(submit, owner):
    submit(script="#!/bin/bash\r\n#SBATCH -t 5\r\ntrue\r\n")
    assert owner.get("/jobs/1/script") == "#!/bin/bash\n#SBATCH -t 5\ntrue\n"
    assert [each for each in owner.job(1)["warnings"] if "simulated" not in each] == []


def test_an_error_sits_beside_its_field_and_what_was_typed_is_kept(submit, owner):
    for field, typed, message in [
        ("time", "soon", "not a length of time"),
        ("time", "30d", "can never run"),
        ("memory", "lots", "not a size"),
        ("memory", "9T", "can never run"),
        ("cpus", "nan", "not a number of CPUs"),
        ("cpus", "0", "0.001"),
        ("gpus", "two", "not a number of GPUs"),
        ("name", "x" * 201, "200"),
        ("account", "other", "not a member"),
        ("partition", "gpus", "Did you mean gpu?"),
    ]:
        response = submit(**{"script": "echo kept", "partition": "cpu", field: typed})
        assert response.is_client_error
        assert message in error_at(response, field)
        assert "\necho kept</textarea>" in response.text
        assert f'value="{typed}"' in response.text or f"selected>{typed}<" in response.text
    assert owner.items("/jobs") == []


def test_a_bad_script_is_explained_at_the_script(submit):
    assert "Line 2" in error_at(submit(script="#!/bin/sh\n#SBATCH --mem=lots\n"), "script")
    assert "Paste a script" in error_at(submit(script=" \r\n"), "script")
    assert "NUL" in error_at(submit(script="a\0b"), "script")


def test_a_double_click_makes_one_job_and_an_edit_makes_another(submit, visitor):
    key = value_of(visitor("owner").get("/jobs/new"), "idempotency_key")
    fresh_key = value_of(visitor("owner").get("/jobs/new"), "idempotency_key")
    sent = [(key, "true"), (key, "true"), (key, "false"), (fresh_key, "true")]
    made = [submit(idempotency_key=k, script=script).headers["location"] for k, script in sent]
    assert made == ["/jobs/1", "/jobs/1", "/jobs/2", "/jobs/3"]


def test_a_file_replaces_the_text_and_names_the_job(submit, owner):
    submit(script=EXAMPLE, files={"file": ("fit.sh", "echo é".encode("utf-16"))})
    assert owner.job(1)["name"] == "fit.sh"
    assert owner.get("/jobs/1/script").endswith("echo é")


def test_a_file_outlives_an_error_in_another_field(submit):
    response = submit(time="soon", files={"file": ("fit.sh", b"echo from the file")})
    assert "echo from the file</textarea>" in response.text
    assert value_of(response, "script_name") == "fit.sh"


def test_a_file_that_is_not_text_is_refused(submit):
    assert "UTF-8" in error_at(submit(script="true", files={"file": ("a", b"\x89PNG")}), "script")


def test_a_script_may_fill_its_limit_whatever_the_browser_adds(submit):
    lines = MAX_SCRIPT_BYTES // 16
    assert submit(script="echo '%&=+ 123'\r\n" * lines).status_code == 303
    assert "1 MiB" in error_at(submit(script="echo '%&=+ 123'\r\n" * (lines + 1)), "script")


def test_a_preview_stores_nothing_and_foresees_a_refusal(submit, owner):
    quoted = words(submit(script="#SBTACH -c 2\ntrue", cpus="2", time="1h", preview="1"))
    assert "#SBTACH" in quoted.partition("Preview")[2]
    assert "Billing units an hour 7,200" in quoted
    refused = submit(script="true", cpus="999", preview="1", headers={"X-Refresh": "1"})
    assert refused.status_code == 200
    assert words(refused).startswith("It cannot be submitted yet.")
    assert owner.items("/jobs") == []
