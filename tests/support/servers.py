"""Throwaway PostgreSQL and Redis servers on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support.programs import need
from tests.support.waiting import until


def free_port():
    """From below the range that outgoing connections use, so that it stays free over a restart."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def kill_tree(pid):
    """`kill -9` of a process and all below it, frozen first so that none sees another end."""
    victims = set()
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        while more := {root, *root.children(recursive=True)} - victims:
            victims |= more
            for process in more:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: all(map(is_gone, victims)), "killed processes to end")


class Postgres:
    def __init__(self, *, durable=False, parent=None, copy_of=None):
        """`copy_of` is a folder that `save_as` made."""
        self._bin = Path(need("initdb")).resolve().parent
        self._durable = durable
        self._numbers = itertools.count()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="fairgate-postgres-", dir=parent))
        self._as = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = [self._bin / "initdb", "-D", self.folder / "data", "-U", "fairgate", "-E", "UTF8"]
        command += ["--auth=trust", "--no-sync", "--locale=C"]
        if copy_of:
            subprocess.run(["cp", "-a", copy_of, self.folder / "data"], check=True)
        else:
            subprocess.run(command, check=True, capture_output=True, cwd="/", **self._as)
        # From 15 on, a new database goes through the log by default, which takes longer.
        has_choice = int((self.folder / "data/PG_VERSION").read_text()) >= 15
        self._strategy = " STRATEGY FILE_COPY" if has_choice else ""
        self.start()

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
        }
        if not self._durable:
            # On a reused database, autovacuum may come during a test's first big transaction. It
            # finds pages and no rows, and joins are then planned as if each table had one row.
            settings |= {"fsync": "off", "shared_buffers": "32MB", "autovacuum": "off"}
        command = [self._bin / "postgres", "-D", self.folder / "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/", **self._as)
        until(self._answers, "PostgreSQL to start", timeout_s=60)

    def kill(self):
        kill_tree(self.process.pid)
        self.process.wait()

    def save_as(self, folder):
        """Stops it."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait()
        subprocess.run(["mv", self.folder / "data", folder], check=True)

    def url(self, name):
        return f"postgresql://fairgate@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="template0"):
        """Returns its URL."""
        name = f"test{next(self._numbers)}"
        self._run(f"CREATE DATABASE {name} TEMPLATE {template}{self._strategy}")
        return self.url(name)

    def drop_database(self, url):
        self._run(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def close(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def _run(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL exited"
        with suppress(psycopg.OperationalError):
            self._run("SELECT 1")
            return True


class Redis:
    def __init__(self):
        self._program = need("redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd="/")
        until(self._answers, "Redis to start")

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
