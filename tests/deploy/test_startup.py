"""What stops a process from starting says so in one line, and shows no password."""

import os
import socket
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis.connection
from kombu.utils.url import parse_url
from sqlalchemy import make_url, text

from app.platform.errors import StartupError
from app.platform.migrate import migrate
from app.platform.runtime import open_runtime
from app.platform.settings import load_settings
from tests.support.production import Production
from tests.support.servers import free_port
from tests.support.waiting import until

SECRET = "hunter2"
COMMANDS = {
    "serve": "fairgate serve",
    "up": "fairgate up --port 0",
    "worker": "celery --quiet -A workers worker",
    "beat": "celery --quiet -A workers beat",
}


@pytest.fixture
def settings_from(monkeypatch, tmp_path):
    def load(**variables):
        for name in [name for name in os.environ if name.startswith("FAIRGATE_")]:
            monkeypatch.delenv(name)
        for name, value in ({"DATA_DIR": str(tmp_path)} | variables).items():
            monkeypatch.setenv(f"FAIRGATE_{name}", value)
        return load_settings()

    return load


@pytest.fixture
def site(tmp_path, redis):
    with closing(Production(tmp_path, None, redis.url)) as site:
        yield site


def complaint(site, command, **settings):
    variables = {f"FAIRGATE_{name}": value for name, value in settings.items()}
    done = site.run(*command.split(), check=False, **variables)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("fairgate: ")
    assert SECRET not in line
    return line


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATA_DIR", ""),
        ("DATABSE_URL", f"postgresql://user:{SECRET}@127.0.0.1/site"),
        ("DATABASE_URL", f"mysql://user:{SECRET}@127.0.0.1/site"),
        ("DATABASE_URL", f"postgresql://user:{SECRET}/x@127.0.0.1/site"),
        ("DATABASE_URL", f"postgresql://user:12/{SECRET}@127.0.0.1/site"),
        ("BROKER_URL", f"redis://:12#{SECRET}@127.0.0.1/0"),
        ("BROKER_URL", f"redis://:{SECRET}@127.0.0.1/first"),
        ("LISTEN", "8000"),
        ("PUBLIC_URL", "https://fairgate.example.org/under/a/path"),
        ("API_PROCESSES", "0"),
        ("TRUSTED_PROXIES", "proxy"),
        ("LOG_FORMAT", "xml"),
        ("PULSE_FILE", "/no/such/folder/pulse"),
        ("NODE_GRACE_S", "10"),
    ],
)
def test_a_wrong_setting_is_named(settings_from, name, value):
    with pytest.raises(StartupError, match=rf"^FAIRGATE_{name} .*[.?]$") as caught:
        settings_from(**{name: value})
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("in_url", "apart", "meant"),
    [("a@b;c+d", "", "a@b;c+d"), ("a%2Fb", "", "a/b"), ("old", "/?#[]@%41 é", "/?#[]@%41 é")],
)
def test_every_library_reads_the_same_password(settings_from, in_url, apart, meant):
    settings = settings_from(
        DATABASE_URL=f"postgresql://user:{in_url}@127.0.0.1/site?sslmode=require",
        BROKER_URL=f"redis://:{in_url}@127.0.0.1/0",
        DATABASE_PASSWORD=apart,
        BROKER_PASSWORD=apart,
    )
    database = make_url(settings.database_url)
    assert (database.password, database.host) == (meant, "127.0.0.1")
    assert database.query == {"sslmode": "require"}
    assert redis.connection.parse_url(settings.broker_url)["password"] == meant
    assert parse_url(settings.broker_url)["password"] == meant


@pytest.mark.parametrize("option", ["colour=red", "socket_timeout=soon"])
def test_a_wrong_option_of_the_broker_is_named(settings_from, option):
    with pytest.raises(StartupError, match="FAIRGATE_BROKER_URL"):
        open_runtime(settings_from(BROKER_URL=f"redis://127.0.0.1:{free_port()}/0?{option}"))


def test_a_file_that_is_no_database_is_named(settings_from, tmp_path):
    (tmp_path / "fairgate.db").write_text("not a database, though long enough to look like one")
    with pytest.raises(StartupError, match="not a database"):
        open_runtime(settings_from(), alone=True)


@pytest.mark.long
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_each_process_stops_at_each_obstacle(site, command):
    closed = f"user:{SECRET}@127.0.0.1:{free_port()}"
    assert "FAIRGATE_LOG_LEVEL" in complaint(site, command, LOG_LEVEL="loud")
    assert "Cannot reach Redis" in complaint(site, command, BROKER_URL=f"redis://{closed}/0")
    unreachable = complaint(site, command, DATABASE_URL=f"postgresql://{closed}/site")
    assert "Cannot open the database" in unreachable
    if command != COMMANDS["up"]:  # which migrates
        assert "Run `fairgate migrate`" in complaint(site, command)
    with site.database() as database:
        migrate(database)
        with database.write() as tx:
            tx.run(text("UPDATE alembic_version SET version_num = '9999'"))
    assert "from a newer release" in complaint(site, command)


@pytest.mark.long
def test_a_worker_that_cannot_load_its_tasks_stops(site, tmp_path):
    site.run("fairgate", "migrate")
    (broken := tmp_path / "broken").mkdir()
    (broken / "pwdlib.py").write_text("raise ImportError('half installed')")
    done = site.run(*COMMANDS["worker"].split(), check=False, PYTHONPATH=str(broken))
    assert (done.returncode, done.stderr.split()[-2:]) == (1, ["half", "installed"])


@pytest.mark.long
def test_a_port_in_use_is_named(site):
    site.run("fairgate", "migrate")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in complaint(site, "fairgate serve", LISTEN=f"127.0.0.1:{port}")
        assert "already in use" in complaint(site, f"fairgate up --port {port}")


@pytest.mark.long
def test_each_api_process_takes_its_own_share_of_connections(site):
    site.run("fairgate", "migrate")
    parent = psutil.Process(site.add("api", ["fairgate", "serve"]).process.pid)

    def listeners():
        return {
            child: Path(f"/proc/{child.pid}/fd/{each.fd}").readlink()
            for child in parent.children()
            for each in child.net_connections()
            if each.status == psutil.CONN_LISTEN
        }

    starting = until(lambda: len(parent.children()) > 2 and parent.children(), "its children")
    for child in starting:
        child.suspend()
    assert "already in use" in complaint(site, "fairgate serve")
    for child in starting:
        child.resume()
    until(lambda: len(set(listeners().values())) == 2, "two sockets", timeout_s=120)
    victim, _ = listeners()
    victim.kill()
    # One that dies during a ping is noticed only when the ping's minute is up.
    until(lambda: not victim.is_running(), "its parent to notice", timeout_s=120)
    assert {httpx.get(f"{site.url}/livez", trust_env=False).status_code for _ in range(9)} == {200}


@pytest.mark.long
def test_a_backup_of_a_mistyped_folder_is_refused(site):
    assert "holds no site" in complaint(site, "fairgate backup site.zip")
    assert not site.data.exists()


@pytest.mark.long
def test_a_database_that_was_made_wrongly_is_named(settings_from, postgres, empty_postgres):
    with psycopg.connect(empty_postgres, autocommit=True) as connection:
        connection.execute("CREATE DATABASE ascii ENCODING SQL_ASCII TEMPLATE template0")
        connection.execute("CREATE ROLE guest LOGIN")
    with pytest.raises(StartupError, match="encoding is SQL_ASCII"):
        open_runtime(settings_from(DATABASE_URL=postgres.url("ascii")), alone=True)
    as_guest = settings_from(DATABASE_URL=empty_postgres.replace("fairgate@", "guest@"))
    with (
        closing(open_runtime(as_guest, alone=True).database) as database,
        pytest.raises(StartupError, match="permission denied"),
    ):
        migrate(database)
