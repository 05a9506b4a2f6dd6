"""`fairgate up`: prepares the data folder, then becomes the embedded runner."""

import fcntl
import getpass
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from app.formats.errors import FormatError
from app.formats.text import decode_text
from app.identity import tokens, users
from app.identity.caller import OPERATOR
from app.inventory import agents, site
from app.inventory.nodes import LOCAL_AGENT, MOCK_AGENT
from app.platform.database import Tx
from app.platform.errors import Invalid, Refusal, StartupError
from app.platform.migrate import migrate
from app.platform.runtime import open_runtime
from app.platform.settings import Settings
from app.scheduling import health
from app.site import demo as demo_site
from app.site import setup
from app.site.document import MAX_FILE_BYTES, SiteFile, read_site_file

_LOCK_WAIT_S = 3  # the children of a runner that was killed take a moment to notice


def up(*, demo: bool, site_path: Path | None, data_dir: Path | None, port: int) -> NoReturn:
    file = _read(site_path) if site_path else None
    folder = (data_dir or _default_folder(demo=demo)).expanduser().absolute()
    lock = _lock(folder)
    listener = _listen(port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    runtime = open_runtime(Settings(data_dir=folder))
    migrate(runtime.database)
    token_file = folder / "admin.token"
    with runtime.database.write() as tx:
        first = site.find_site(tx) is None
        try:
            notes = _set_up(tx, file, folder, demo=demo)
        except Refusal as refusal:
            raise StartupError(f"{site_path}: {refusal.message}") from None
        if first or not token_file.exists():
            _write_secret(token_file, setup.issue_admin_token(tx))
        if demo and file is None:
            demo_site.submit_sample_jobs(tx)
        health.forget_last_pass(tx)
        launch = {
            "url": url,
            "data_dir": str(folder),
            "listener_fd": listener.detach(),
            "lock_fd": lock,
            "mock_token": agents.reissue_token(tx, MOCK_AGENT),
            "local_token": agents.reissue_token(tx, LOCAL_AGENT),
            "banner": _banner(tx, runtime.settings.public_url or url, token_file, notes, demo=demo),
        }
    runtime.database.close()
    # The runner needs none of what this process has loaded, and `app` may not import `workers`.
    command = [sys.executable, "-P", "-m", "workers.embedded"]
    os.execve(sys.executable, command, os.environ | {"FAIRGATE_LAUNCH": json.dumps(launch)})


def _read(path: Path) -> SiteFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise Invalid(f"A site file may be at most {MAX_FILE_BYTES >> 20} MiB.")
        return read_site_file(decode_text(data))
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (FormatError, Refusal) as error:
        raise StartupError(f"{path}: {error}") from None


def _default_folder(*, demo: bool) -> Path:
    if not demo and (chosen := os.environ.get("FAIRGATE_DATA_DIR")):
        return Path(chosen)
    shared = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return shared / "fairgate" / ("demo" if demo else "site")


def _lock(folder: Path) -> int:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(folder / "up.lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise StartupError(f"Cannot keep data in {folder}: {error.strerror}.") from None
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                message = f"Fairgate is already running on {folder}. Stop it, or pass --data."
                raise StartupError(message) from None
            time.sleep(0.05)
        else:
            os.set_inheritable(fd, True)
            return fd


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StartupError(f"Cannot listen on port {port}: {cause}. Pass another --port.") from None
    listener.set_inheritable(True)
    return listener


def _set_up(tx: Tx, file: SiteFile | None, folder: Path, *, demo: bool) -> list[str]:
    found = site.find_site(tx)
    if found is None:
        built_in = demo_site.site_file_text() if demo else setup.this_machine()
        return setup.set_up(tx, file or read_site_file(built_in), demo=demo)
    if found.demo != demo:
        holds, fix = ("a demo", "Add --demo") if found.demo else ("a real site", "Drop --demo")
        raise StartupError(f"{folder} holds {holds}. {fix}, or pass another --data.")
    if file:
        return ["The site file is loaded only on a first start. Use `fairgate site apply FILE`."]
    return []


def _write_secret(path: Path, secret: str) -> None:
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "w") as file:  # noqa: PTH123
        file.write(secret + "\n")
        file.flush()
        os.fsync(file.fileno())


def _banner(tx: Tx, url: str, token_file: Path, notes: list[str], *, demo: bool) -> str:
    links = []
    for name, role in (demo_site.ROLES if demo else {setup.ADMIN: "Admin"}).items():
        user = users.find(tx, name)
        if user and not user.disabled and (demo or user.password_hash is None):
            links.append(f"  {role:<11} {tokens.create_link(tx, OPERATOR, name, url).url}")
    lines = [f"{site.get_site(tx).name} is running at {url}", ""]
    if links:
        lines += ["Sign in with a link, each good once:", *links, ""]
    if demo:
        lines += [
            f"Each of these links lets its holder run commands on this machine as {_unix_user()},",
            "through the local partition. The demo listens on 127.0.0.1 only. Other nodes are "
            "simulated.",
            "",
        ]
    lines += [*notes, f"The admin's API token is in {token_file}", "Ctrl-C stops everything."]
    return "\n".join(lines)


def _unix_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
