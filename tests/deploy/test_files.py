"""The files that a site deploys with, checked by the programs that will read them."""

import re
import shutil
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

from app.platform import secrets
from app.platform.settings import Settings
from app.platform.wakeups import TASK_TOPICS, task_name
from tests.deploy import shipped
from tests.deploy.shipped import ROOT, assignments, run, swap
from tests.support.live import clean_environment
from tests.support.programs import need

UNITS = sorted((ROOT / "deploy/systemd").glob("*.service"))
PROMETHEUS = ROOT / "deploy/prometheus"


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    need("openssl")
    folder = tmp_path_factory.mktemp("compose")
    shipped.shell(shipped.blocks("deployment.md", "With Compose")[0], cwd=folder)
    return folder / ".env"


@pytest.fixture(scope="module")
def services(env_file):
    return shipped.compose_services(env_file, clean_environment())


def test_only_the_proxy_is_published(services):
    assert [name for name, service in services.items() if service.get("ports")] == ["proxy"]


def test_every_lasting_service_is_checked_and_restarted(services):
    for name in services.keys() - {"migrate"}:
        assert services[name]["restart"] == "unless-stopped"
        assert services[name]["healthcheck"]["test"]


def test_nothing_of_fairgate_starts_before_the_migration(services):
    assert services["migrate"]["restart"] == "no"
    for name in ("api", "scheduler", "worker", "beat"):
        waits_for = services[name]["depends_on"]
        assert waits_for["migrate"]["condition"] == "service_completed_successfully"


def test_the_data_folder_is_one_volume_for_all(services):
    folder = shipped.image_environment()["FAIRGATE_DATA_DIR"]
    for service in filter(lambda each: "build" in each, services.values()):
        assert [(each["source"], each["target"]) for each in service["volumes"]] == [
            ("data", folder)
        ]


def test_the_api_trusts_the_proxy_alone(services):
    address = services["proxy"]["networks"]["front"]["ipv4_address"]
    assert services["api"]["environment"]["FAIRGATE_TRUSTED_PROXIES"] == address
    assert "back" not in services["proxy"]["networks"]


@pytest.mark.parametrize("secret", ["POSTGRES_PASSWORD", "REDIS_PASSWORD"])
def test_compose_has_no_password_to_fall_back_on(env_file, tmp_path, secret):
    (tmp_path / ".env").write_text(re.sub(f"{secret}=.*", "", env_file.read_text()))
    done = shipped.compose_config(tmp_path / ".env", clean_environment(**{secret: ""}))
    assert done.returncode != 0
    assert secret in done.stderr


def test_the_image_does_not_run_as_root():
    assert shipped.dockerfile("USER") == ["fairgate"]


def test_a_build_is_sent_just_what_it_copies():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    copies = [line.split() for line in shipped.dockerfile("COPY") if not line.startswith("--")]
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == {
        source for words in copies for source in words[:-1]
    }


def test_systemd_accepts_the_units(tmp_path):
    prefixes = dict.fromkeys(("/opt/fairgate", "/opt/fairgate-agent"), sys.prefix)
    for unit in UNITS:
        (tmp_path / unit.name).write_text(swap(unit.read_text(), prefixes))
    # A misspelt key is only a warning.
    said = shipped.shell(f"{need('systemd-analyze')} verify {tmp_path}/*.service 2>&1")
    assert "fairgate" not in said


def test_systemd_and_compose_run_the_same_commands(services):
    for name in ("scheduler", "worker", "beat"):
        unit = assignments((ROOT / f"deploy/systemd/fairgate-{name}.service").read_text())
        assert unit["ExecStart"] == "/opt/fairgate/bin/" + " ".join(services[name]["command"])


def test_every_task_exists_and_goes_to_a_queue_that_a_unit_serves(monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRGATE_DATA_DIR", str(tmp_path))
    celery = import_module("workers.tasks").app
    tasks = {name for name in celery.tasks if not name.startswith("celery.")}
    assert tasks == {*map(task_name, TASK_TOPICS)}
    assert {entry["task"] for entry in celery.conf.beat_schedule.values()} < tasks
    served = re.findall(r"--queues (\S+)", "".join(unit.read_text() for unit in UNITS))
    routed = {celery.amqp.router.route({}, name)["queue"].name for name in tasks}
    assert routed == {*",".join(served).split(",")}


def test_restarting_the_agents_unit_spares_its_jobs():
    unit = assignments((ROOT / "deploy/systemd/fairgate-agent.service").read_text())
    assert (unit["KillMode"], unit["OOMPolicy"]) == ("process", "continue")


def test_the_agent_alone_asks_for_the_same_versions_as_the_whole():
    whole, agent = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "deploy/agent")
    )
    assert set(agent["dependencies"]) < set(whole["dependencies"])
    assert agent["requires-python"] == whole["requires-python"]


def test_the_settings_in_the_docs_are_those_that_exist():
    def settings_in(file):
        """A site names its own secrets, so they all count as one."""
        found = re.findall(r"FAIRGATE_[A-Z_]+", (ROOT / file).read_text())
        return {secrets.PREFIX if name.startswith(secrets.PREFIX) else name for name in found}

    names = {f"FAIRGATE_{name.upper()}" for name in Settings.model_fields} | {secrets.PREFIX}
    assert settings_in("docs/deployment.md") == names - {"FAIRGATE_EMBEDDED", "FAIRGATE_WAKE_PIPES"}
    for name in ("docker-compose.yml", "Dockerfile", "deploy/systemd/server.env"):
        assert settings_in(name) <= names


def test_prometheus_accepts_the_scrape_configuration(tmp_path):
    config = Path(shutil.copytree(PROMETHEUS, tmp_path / "prometheus"), "prometheus.yml")
    config.write_text(swap(config.read_text(), {"/etc/prometheus": tmp_path}))
    (tmp_path / "fairgate.token").write_text("token")
    run(need("promtool"), "check", "config", config)


def test_every_alert_fires_when_it_is_due():
    run(need("promtool"), "test", "rules", PROMETHEUS / "alerts.test.yml")
    alerts = re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text())
    tested = re.findall(r"alertname: (\w+)", (PROMETHEUS / "alerts.test.yml").read_text())
    assert set(alerts) == set(tested)
