"""Each way of installing gives a product that works with no checkout in sight."""

import re
import shutil
import sys
import zipfile
from contextlib import closing

import pytest

from tests.deploy.shipped import ROOT, copy_checkout, run
from tests.support import live
from tests.support.programs import need

pytestmark = pytest.mark.long


def wheel_of(source, environment):
    folder = source.with_name("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, source, env=environment)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def git_url_of(source, environment):
    git = [need("git"), "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    bare = {"PATH": environment["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for step in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        run(*git, *step, env=bare)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_an_installed_fairgate_runs_a_job_and_serves_pages(tmp_path, offline, monkeypatch, package):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it may name a checkout
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", package(copy_checkout(tmp_path / "source"), offline), env=offline)
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    where = run(venv / "bin/python", "-c", "import app; print(app.__file__)", cwd=tmp_path)
    assert where.startswith(str(venv))

    monkeypatch.setattr(live, "FAIRGATE", str(venv / "bin/fairgate"))
    with closing(live.LiveSite(tmp_path)) as site:
        job = site.admin.wait(site.admin.submit("echo installed"))
        assert (job["state"], site.admin.output(job)) == ("completed", "installed\n")
        page = site.http.post(site.link_for("admin"), follow_redirects=True)
        assert (page.status_code, page.url.path) == (200, "/")
        stylesheet = site.http.get(re.search(r'href="([^"]+\.css[^"]*)"', page.text)[1])
        assert stylesheet.headers["content-type"].startswith("text/css")


def test_a_bundle_for_another_python_holds_the_agent_and_nothing_of_the_server(tmp_path, offline):
    script = ROOT / "scripts/bundle-agent"
    older = ["--python-version", "3.11"]
    run(script, "bundle", *older, cwd=tmp_path, env=offline | {"PYTHON": sys.executable})
    wheels = {path.name.partition("-")[0]: path for path in tmp_path.glob("bundle/*.whl")}
    assert {"httpx", "psutil", "typing_extensions"} < wheels.keys()
    with zipfile.ZipFile(wheels["fairgate_agent"]) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    packages = ("workers/agent", "app/client", "app/launcher")
    agent = {
        str(path.relative_to(ROOT)) for each in packages for path in ROOT.glob(f"{each}/**/*.py")
    }
    protocol = {f"app/protocol/{name}.py" for name in ("__init__", "encoding", "files")}
    assert files == agent | protocol | {"app/__init__.py", "workers/__init__.py"}
