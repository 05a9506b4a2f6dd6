"""The compose file's services as local processes, with only addresses and folders changed."""

import json
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing

import httpx
import psycopg
from psycopg import sql

from tests.deploy import shipped
from tests.deploy.shipped import ROOT, blocks, run, swap
from tests.support.production import Service
from tests.support.programs import need
from tests.support.rest import Rest
from tests.support.servers import Postgres, free_port
from tests.support.waiting import until

PASSWORD = 'hunter2 /?#[]@:;%41$HOME"\\é'
PROXY_ADDRESS = "127.0.0.2"

# What the nginx image's own configuration does, and where it keeps its files.
_NGINX = """
daemon off;
pid {folder}/nginx.pid;
error_log {folder}/error.log notice;
events {{}}
http {{
    proxy_bind {address};
    {temporary}
    include {folder}/fairgate.conf;
}}
"""


class Stack(ExitStack):
    def __init__(self, folder, offline):
        super().__init__()
        self.folder, self._offline = folder, offline
        self.running = {}

    def up(self):
        self._postgres = self.enter_context(closing(Postgres()))
        self._plan()
        self._build_image()
        self._set_up_postgres()
        self.start("redis")
        self.wait_until_healthy("postgres", "redis")
        self.run("migrate")
        (self.folder / "site.toml").write_text(blocks("deployment.md", "The site file")[0])
        said = self.type(blocks("deployment.md", "With Compose")[1].splitlines()[0])
        self.link = next(word for word in said.split() if word.startswith("https://"))
        for name in ("api", "scheduler", "worker", "beat"):
            self.start(name)
        self._start_proxy()
        self.wait_until_healthy(*self.running)
        self.http = self.enter_context(self.client())
        self.admin = Rest(self.http, (self.folder / "data/admin.token").read_text().strip())

    def client(self, address="127.0.0.1"):
        trust = ssl.create_default_context(cafile=self.certificate)
        transport = httpx.HTTPTransport(verify=trust, local_address=address)
        return httpx.Client(base_url=self.url, transport=transport, timeout=60, trust_env=False)

    def start(self, name):
        command = self._command(name, self.services[name].get("command"))
        if name == "redis":
            command += ["--bind", "127.0.0.1", "--port", str(self._redis_port)]
        self.add(name, command, self._environment(name))

    def add(self, name, command, environment):
        self.running[name] = Service(command, environment, self.folder / f"{name}.log")
        self.callback(self.running[name].kill)
        return self.running[name]

    def run(self, name, command=None):
        command = self._command(name, command or self.services[name]["command"])
        return run(*command, env=self._environment(name), cwd=self.folder)

    def type(self, line):
        """A `docker compose run` or `exec` of the docs."""
        words = shlex.split(line)
        start = words.index("fairgate")
        return self.run(words[start - 1], words[start:])

    def is_healthy(self, name):
        kind, *test = self.services[name]["healthcheck"]["test"]
        command = self._command(name, ["sh", "-c", *test] if kind == "CMD-SHELL" else test)
        done = subprocess.run(command, env=self._environment(name), capture_output=True)
        return done.returncode == 0

    def wait_until_healthy(self, *names):
        def is_healthy(name):
            if service := self.running.get(name):
                assert service.process.poll() is None, service.log
            return self.is_healthy(name)

        for name in names:
            until(lambda name=name: is_healthy(name), f"{name} to be healthy", timeout_s=120)

    def pulse_file(self, name):
        return self.folder / f"{name}.pulse"

    def _plan(self):
        api, proxy, self._redis_port = free_port(), free_port(), free_port()
        self.url = f"https://127.0.0.1:{proxy}"
        self.api_url = f"http://127.0.0.1:{api}"
        self.certificate = self.folder / "fullchain.pem"
        (self.folder / ".env").write_text(
            f"POSTGRES_PASSWORD='{PASSWORD}'\nREDIS_PASSWORD='{PASSWORD}'\n"
            f"FAIRGATE_PUBLIC_URL={self.url}\nTLS_DIR={self.folder}\n"
            "FAIRGATE_API_PROCESSES=2\nFAIRGATE_LOG_LEVEL=debug\nFRONT_NETWORK=127.0.0\n"
        )
        self.services = shipped.compose_services(self.folder / ".env", self._offline)
        self._changes = {
            "postgres:5432": f"127.0.0.1:{self._postgres.port}",
            "--port=5432": f"--port={self._postgres.port}",
            "redis:6379": f"127.0.0.1:{self._redis_port}",
            "6379": self._redis_port,
            **dict.fromkeys(("0.0.0.0:8000", "127.0.0.1:8000", "api:8000"), f"127.0.0.1:{api}"),
            **dict.fromkeys(("127.0.0.1:443", "443"), f"127.0.0.1:{proxy}"),
            "/opt/fairgate": self.folder / "venv",
            "/var/lib/fairgate": self.folder / "data",
            **dict.fromkeys(("/etc/fairgate/tls", "/var/log/nginx", "/tmp"), self.folder),
            "/site.toml": self.folder / "site.toml",
            "$PATH": os.environ["PATH"],
        }

    def _build_image(self):
        (source := self.folder / "source").mkdir()
        for line in shipped.dockerfile("COPY"):
            *names, target = line.split()
            for name in names if not line.startswith("--from") else ():
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / target)
        install = swap(shipped.dockerfile("RUN")[0], self._changes | {"python": sys.executable})
        shipped.shell(install, cwd=source, env=self._offline)
        shutil.rmtree(source)

    def _set_up_postgres(self):
        """As the image does: a database named after the user, behind the password."""
        given = self.services["postgres"]["environment"]
        user, data = given["POSTGRES_USER"], self._postgres.folder / "data"
        rules = data / "pg_hba.conf"
        rules.write_text(f"host {user} all 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        with psycopg.connect(self._postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {user}")
            password = sql.Literal(given["POSTGRES_PASSWORD"])
            connection.execute(sql.SQL(f"ALTER USER {user} PASSWORD {{}}").format(password))
            connection.execute("SELECT pg_reload_conf()")
        program, *options = self.services["postgres"]["command"]
        run(need(program), "-C", "max_connections", "-D", data, *options)  # only reads them

    def _start_proxy(self):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-keyout", self.folder / "privkey.pem", "-out", self.certificate]
        run(need("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files)
        mounted = self.services["proxy"]["volumes"][0]["source"]
        example = (ROOT / mounted).read_text()
        (self.folder / "fairgate.conf").write_text(swap(example, self._changes))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)
        main = self.folder / "nginx.conf"
        main.write_text(
            _NGINX.format(folder=self.folder, address=PROXY_ADDRESS, temporary=temporary)
        )
        self.add("proxy", [need("nginx"), "-e", "stderr", "-c", main], {})

    def _swap(self, name, text):
        return swap(text, self._changes | {"/tmp/pulse": self.pulse_file(name)})

    def _environment(self, name):
        service = self.services[name]
        given = shipped.image_environment() if "build" in service else {"PATH": "$PATH"}
        given |= service.get("environment", {})
        return {key: self._swap(name, value) for key, value in given.items()}

    def _command(self, name, words):
        program, *arguments = words or json.loads(shipped.dockerfile("CMD")[0])
        found = shutil.which(program, path=self._environment(name)["PATH"]) or need(program)
        return [found, *(self._swap(name, word) for word in arguments)]
