import pytest

from tests.cli.shell import rows

pytestmark = pytest.mark.long


def test_a_template_is_copied_run_run_again_and_saved_from_its_job(shell, site, tmp_path):
    text = shell.out("templates", "export", "array-sweep").replace("array-sweep", "mine")
    (tmp_path / "mine.toml").write_text(text)
    assert "the lab template mine" in shell.out("templates", "add", "mine.toml", "--lab", "lab")
    assert rows(shell.out("templates", "show", "mine"))["program"][:2] == ["path", "(needed)"]
    assert "program: This needs a value" in shell.fails("templates", "run", "mine")
    values = ("program=echo", "arguments=a=b", "tasks=3", "memory=100M")
    job = shell.json("templates", "run", "mine", *values, "-p", "local")
    again = shell.json("again", str(job["id"]))
    assert site.admin.output(site.admin.wait(again)) == "a=b 3\n"
    saved = shell.json("templates", "from-job", str(job["id"]), "saved")
    assert "--partition=local" in saved["definition"]["flags"]
    assert "is not a template in TOML" in shell.fails(
        "templates", "replace", "mine", "-", stdin="="
    )
