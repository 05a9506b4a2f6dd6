"""From an empty PostgreSQL to a job on a second node, by the commands in the docs.

One folder stands for each machine. `systemctl` is a stand-in that starts what the installed unit
says, and the server runs as whoever runs the tests.
"""

import grp
import os
import pwd
import secrets
import shlex
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from tests.deploy import shipped
from tests.deploy.shipped import assignments, blocks, run, swap
from tests.support.production import Service
from tests.support.programs import need
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]

SYSTEMCTL = 'systemctl() { [ "$1 $2" = "enable --now" ] && echo "${@:3}" > enabled; }\n'
SYSTEM_FOLDERS = ("/opt/", "/etc/", "/var/lib/")


class Machine:
    def __init__(self, root, environment, changes, stack):
        self.root, self.environment, self._stack = root, environment, stack
        self.changes = changes | {folder: f"{root}{folder}" for folder in SYSTEM_FOLDERS}
        self.home = root / "home"
        self.units = {}
        for folder in (self.home, root / "etc/systemd/system", root / "etc/fairgate"):
            folder.mkdir(parents=True)

    def type(self, commands, **variables):
        script = SYSTEMCTL + swap(commands, self.changes)
        said = shipped.shell(script, cwd=self.home, env=self.environment | variables)
        if (enabled := self.home / "enabled").exists():
            self.units |= {name: self._start(name) for name in enabled.read_text().split()}
            enabled.unlink()
        return said

    def _start(self, name):
        text = (self.root / f"etc/systemd/system/{name}.service").read_text()
        unit = assignments(swap(text, self.changes))
        variables = assignments(Path(unit["EnvironmentFile"]).read_text())
        command = shlex.split(swap(unit["ExecStart"], {"$AGENT_FLAGS": ""}))
        service = Service(command, variables, self.root / f"{name}.log")
        self._stack.callback(service.kill)
        return service


@pytest.fixture
def person(open_folder):
    """A Unix user who is in one more group, `NAME-lab`."""
    name = f"fgd{secrets.token_hex(4)}"
    with ExitStack() as cleanup:
        run(need("groupadd"), f"{name}-lab")
        cleanup.callback(run, need("groupdel"), f"{name}-lab")
        run(need("useradd"), "-m", "-d", open_folder / name, "-G", f"{name}-lab", name)
        cleanup.callback(run, need("userdel"), name)
        yield pwd.getpwnam(name)


@pytest.fixture
def stack(person, empty_postgres, redis):
    """Ends the services before what they use goes."""
    with ExitStack() as stack:
        yield stack


@pytest.mark.timeout(600)
def test_the_docs_lead_to_a_job_on_a_second_node(
    open_folder, offline, empty_postgres, redis, person, stack
):
    address = f"127.0.0.1:{free_port()}"
    ours = {
        "https://fairgate.example.org": f"http://{address}",
        "127.0.0.1:8000": address,
        "postgresql://fairgate@127.0.0.1:5432/fairgate": empty_postgres,
        "redis://127.0.0.1:6379/0": redis.url,
        "python3 ": f"{sys.executable} ",
    }
    path = f"{open_folder}/server/opt/fairgate/bin:/usr/bin:/bin"
    config = {"PATH": path, "PYTHON": sys.executable, "XDG_CONFIG_HOME": str(open_folder)}
    server = Machine(open_folder / "server", offline | config, ours, stack)
    shipped.copy_checkout(server.home)
    (server.home / "site.toml").write_text(blocks("deployment.md", "The site file")[0])
    example = (server.home / "deploy/systemd/server.env").read_text()
    (server.root / "etc/fairgate/server.env").write_text(swap(example, server.changes))

    _make_the_database, install, init, start = blocks("deployment.md", "With systemd")
    server.type(install)
    assert f"http://{address}/sign-in/" in server.type(init)
    server.type(start)
    until(lambda: is_healthy(server, address), "the site to be healthy", timeout_s=120)

    server.type(blocks("nodes.md", "Make the bundle")[0])
    shutil.copy(server.root / "var/lib/fairgate/admin.token", server.home)
    log_in, enrol = blocks("nodes.md", "Enrol")
    server.type(log_in)
    nodes = {}
    for name in ("n1", "n2"):
        server.type(swap(enrol, {"n1": name}))
        no_index = {key: value for key, value in offline.items() if key != "PIP_FIND_LINKS"}
        node = nodes[name] = Machine(open_folder / name, no_index, ours | {"n1": name}, stack)
        shutil.copytree(server.home / "agent-bundle", node.home / "agent-bundle")
        shutil.move(server.home / f"{name}.token", node.home)
        node.type(blocks("nodes.md", "Install")[0])
    installed = node.type("/opt/fairgate-agent/bin/pip list").lower().split()
    assert "fairgate-agent" in installed
    assert not {"fastapi", "sqlalchemy", "celery", "pydantic", "fairgate"} & set(installed)

    first_job = swap(blocks("nodes.md", "Run a first job")[0], {"n1": "n2"})
    said = server.type(first_job, USER=person.pw_name, HOME=person.pw_dir)
    own, lab = f"{person.pw_gid}({person.pw_name})", grp.getgrnam(f"{person.pw_name}-lab")
    groups = f"groups={own},{lab.gr_gid}({lab.gr_name})"
    assert f"uid={person.pw_uid}({person.pw_name}) gid={own} {groups}\n" in said

    refused = server.type(f"{first_job.strip()} 2>&1 || true", USER="daemon", HOME="/")
    assert "runs no job under uid 1000" in refused

    server.type(swap(blocks("nodes.md", "Revoke")[0], {"n1": "n2"}))
    revoked, other = (nodes[name].units["fairgate-agent"] for name in ("n2", "n1"))
    assert revoked.process.wait(60) == 1
    assert "refused this agent's token" in revoked.log
    assert other.process.poll() is None


def is_healthy(server, address):
    for service in server.units.values():
        assert service.process.poll() is None, service.log
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{address}/healthz", trust_env=False).is_success
