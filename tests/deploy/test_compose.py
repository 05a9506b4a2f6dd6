"""The commands and health checks of the compose file, behind the example proxy, in one run."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from app import protocol
from app.web.problems import MAX_BODY_BYTES
from tests.deploy.shipped import ROOT, blocks, swap
from tests.deploy.stack import Stack
from tests.support.live import clean_environment
from tests.support.programs import need
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

CELERY = ("scheduler", "worker", "beat")
CUT_OFF = re.compile("consumer: Cannot connect|beat: Connection error|Message Error")


def test_the_stack_serves_its_users_and_knows_when_it_cannot(open_folder, offline):
    """One test, since a stack for each part would take minutes."""
    with Stack(open_folder, offline) as stack:
        stack.up()
        secrets = [
            "hunter2",
            stack.admin.token,
            sign_in_by_link(stack),
            run_a_job_on_an_agent(stack),
        ]
        send_the_largest_body(stack)
        forge_an_address(stack)
        scrape_with_prometheus(stack)
        backed_up = stack.type(blocks("operations.md", "Backup")[1].splitlines()[0])
        assert "1 job and 1 output file" in backed_up
        lose_redis(stack)
        secrets.append(lose_the_api(stack))
        check_logs(stack, secrets)


def secret_of(link):
    return link.rpartition("/")[2]


def sign_in_by_link(stack):
    with stack.client() as browser:
        assert browser.get(stack.link).status_code == 200
        browser.headers.update({"Referer": stack.link, "Origin": stack.url})
        assert browser.get("/static/fairgate.css").status_code == 200
        assert "; secure" in browser.post(stack.link).headers["set-cookie"].lower()
        assert browser.get("/jobs").status_code == 200
    return secret_of(stack.link)


def run_a_job_on_an_agent(stack):
    token = stack.admin.post("/agents", nodes="n1")["token"]
    command = ["fairgate-agent", "--url", stack.url, "--ca-file", stack.certificate, "--as-self"]
    command += ["--state-dir", stack.folder / "state"]
    agent = stack.add("agent", command, clean_environment(FAIRGATE_AGENT_TOKEN=token))
    job = stack.admin.wait(stack.admin.submit("yes | head -c 3000000"), timeout_s=90)
    assert (job["state"], len(stack.admin.output(job))) == ("completed", 3_000_000)
    assert "server answered" not in agent.log
    timeout = (stack.folder / "fairgate.conf").read_text().split("proxy_read_timeout ")[1]
    assert int(timeout.partition("s;")[0]) > protocol.MAX_WAIT_S
    return token


def send_the_largest_body(stack):
    body = json.dumps({"script": "true"}).ljust(MAX_BODY_BYTES)
    headers = {"Content-Type": "application/json"}
    stack.admin.call("POST", "/jobs/preview", content=body, headers=headers)


def forge_an_address(stack):
    forged = {"X-Forwarded-For": "192.0.2.1"}
    with stack.client("127.0.0.9") as client:
        client.get("/through-the-proxy", headers=forged)
    httpx.get(f"{stack.api_url}/past-the-proxy", headers=forged, trust_env=False)
    lines = stack.running["api"].log.splitlines()
    clients = {
        entry["path"]: entry["client"]
        for entry in (json.loads(line) for line in lines if "-the-proxy" in line)
    }
    assert clients == {"/through-the-proxy": "127.0.0.9", "/past-the-proxy": "127.0.0.1"}


def scrape_with_prometheus(stack):
    folder = Path(shutil.copytree(ROOT / "deploy/prometheus", stack.folder / "prometheus"))
    config, address = folder / "prometheus.yml", f"127.0.0.1:{free_port()}"
    site = stack.url.removeprefix("https://")
    changes = {"/etc/prometheus": folder, "fairgate.example.org": site, "30s": "1s"}
    config.write_text(swap(config.read_text(), changes))
    (folder / "fairgate.token").write_text(stack.admin.token)
    command = [need("prometheus"), f"--config.file={config}", f"--web.listen-address={address}"]
    command.append(f"--storage.tsdb.path={folder}/data")
    prometheus = stack.add("prometheus", command, {"SSL_CERT_FILE": str(stack.certificate)})

    def scraped():
        assert prometheus.process.poll() is None, prometheus.log
        query = {"query": 'fairgate_jobs_submitted_total{job="fairgate"} == 1'}
        with suppress(httpx.TransportError):
            answer = httpx.get(f"http://{address}/api/v1/query", params=query, trust_env=False)
            return answer.is_success and answer.json()["data"]["result"]

    until(scraped, "Prometheus to scrape the site", timeout_s=90)
    prometheus.kill()


def lose_redis(stack):
    logged = {name: len(stack.running[name].log) for name in CELERY}
    stack.running["redis"].kill()
    assert not stack.is_healthy("redis")
    for name in CELERY:
        until(
            lambda name=name: CUT_OFF.search(stack.running[name].log, logged[name]),
            f"{name} to miss Redis",
            timeout_s=90,
        )
        os.utime(stack.pulse_file(name), (0, 0))  # as if the check's 30 s had passed
    job = stack.admin.submit()
    assert stack.is_healthy("api")
    assert [name for name in CELERY if stack.is_healthy(name)] == []
    stack.start("redis")
    stack.wait_until_healthy("redis", *CELERY)
    assert stack.admin.wait(job, timeout_s=90)["state"] == "completed"


def lose_the_api(stack):
    """Returns the secret of a link that was opened meanwhile, and so is still good."""
    link = stack.admin.post("/users/admin/sign-in-link")["url"]
    stack.running["api"].process.terminate()
    stack.running["api"].process.wait(60)
    assert stack.http.get(link).status_code == 502
    assert stack.http.get("/", headers={"Referer": link}).status_code == 502
    assert not stack.is_healthy("api")
    assert not stack.is_healthy("proxy")
    return secret_of(link)


def check_logs(stack, secrets):
    for path in stack.folder.glob("*.log"):
        assert [secret for secret in secrets if secret in path.read_text()] == [], path.name
    for name in ("api", *CELERY):
        entries = [json.loads(line) for line in stack.running[name].log.splitlines()]
        assert entries
        assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries)
    requests = map(json.loads, (stack.folder / "access.log").read_text().splitlines())
    assert ("/sign-in/...", 502) in [(each["path"], each["status"]) for each in requests]
