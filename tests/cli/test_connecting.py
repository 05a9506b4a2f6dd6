import json
import os
import shutil
import ssl
import stat
import subprocess
from importlib.metadata import version

import pytest

from tests.cli.stand_in import stand_in
from tests.support.rest import Rest


def test_the_version_is_the_packages(bare):
    assert bare.out("--version") == f"fairgate {version('fairgate')}\n"


def test_a_client_command_loads_no_server_library(shell):
    # Typer itself loads pydantic to convert an option's value, and `preview` gives it none.
    _, err = shell.having(PYTHONPROFILEIMPORTTIME="1").run("preview", "--wrap", "true")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in err.splitlines()}
    assert "httpx" in loaded
    assert not loaded & {"sqlalchemy", "fastapi", "pydantic", "celery", "rich", "psutil"}


def test_with_no_server_chosen_it_says_what_to_do(bare):
    assert "fairgate login URL" in bare.fails("jobs")


def test_a_bad_server_token_or_option_is_one_line(shell):
    with stand_in(None) as (closed, _):
        pass
    assert f"Cannot reach {closed}" in shell.having(FAIRGATE_URL=closed).fails("jobs")
    assert "https://HOST" in shell.having(FAIRGATE_URL="127.0.0.1:1").fails("jobs")
    assert "expired or revoked" in shell.having(FAIRGATE_TOKEN="fg_wrong").fails("jobs")
    assert "not a token" in shell.having(FAIRGATE_TOKEN="fg_é x").fails("jobs")
    assert "fairgate jobs --help" in shell.fails("jobs", "--colour", status=2)


def test_another_kind_of_server_is_named_as_such(bare):
    with stand_in(lambda request: (200, {}, b"<html>")) as (url, _):
        shell = bare.having(FAIRGATE_URL=url, FAIRGATE_TOKEN="fg_any")
        assert "not as Fairgate does" in shell.fails("nodes")


def test_a_password_login_is_private_and_logout_revokes_it(site, bare):
    site.admin.send("PUT", "/users/teammate/password", json={"password": " two words "})
    assert "do not match" in bare.fails("login", site.url, stdin="teammate\nwrong\n")

    bare.run("login", f"{site.url}/", "--name", "teammate", stdin=" two words \r\n")
    saved = bare.folder / "fairgate" / "login.json"
    token = json.loads(saved.read_text())["token"]
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert bare.json("whoami")["name"] == "teammate"

    assert bare.json("logout") == {"url": site.url, "revoked": True}
    assert not saved.exists()
    Rest(site.http, token).refused(401, "GET", "/me")


def test_a_saved_token_goes_to_no_other_server_and_survives_logout(site, bare):
    bare.run("login", site.url, "--token", stdin=site.admin.token)
    with stand_in(lambda request: (200, {}, b"{}")) as (other, requests):
        assert "not signed in to" in bare.having(FAIRGATE_URL=other).fails("whoami")
    assert requests == []
    assert site.url in bare.having(FAIRGATE_URL=f"{site.url}/api/v1/").out("whoami")
    bare.run("logout")
    assert site.admin.get("/me")["name"] == "admin"


def test_a_proxy_does_not_capture_loopback(shell):
    with stand_in(lambda request: (502, {}, b"")) as (proxy, requests):
        proxied = shell.having(http_proxy=proxy, ALL_PROXY=proxy, no_proxy=None, NO_PROXY=None)
        assert proxied.json("whoami")["name"] == "admin"
    assert requests == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_private_certificate_is_trusted_only_when_named(bare):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    )
    subprocess.run(command.split(), cwd=bare.folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bare.folder / "ca.pem", bare.folder / "key.pem")
    with stand_in(lambda request: (200, {}, b'{"name": "admin"}'), tls) as (url, _):
        shell = bare.having(FAIRGATE_URL=url, FAIRGATE_TOKEN="fg_any")
        assert "Set FAIRGATE_CA_FILE" in shell.fails("whoami")
        assert shell.having(FAIRGATE_CA_FILE="ca.pem").json("whoami") == {"name": "admin"}


def test_a_closed_pipe_is_quiet(shell):
    reader, writer = os.pipe()
    os.close(reader)
    process = shell.having(PYTHONUNBUFFERED=None).start("nodes", stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == b""
