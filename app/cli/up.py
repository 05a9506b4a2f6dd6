"""`fairgate up`: prepares the data folder, then becomes the embedded runner."""

import fcntl
import getpass
import json
import os
import sys
import time
from pathlib import Path
from typing import NoReturn

from app.cli import server_work
from app.cli.serve import listen
from app.identity import tokens, users
from app.identity.caller import OPERATOR
from app.inventory import agents, site
from app.inventory.nodes import LOCAL_AGENT, MOCK_AGENT
from app.operations import running
from app.platform.database import Tx
from app.platform.errors import StartupError
from app.platform.migrate import migrate
from app.platform.runtime import open_runtime
from app.platform.settings import load_settings
from app.scheduling import health
from app.site import demo as demo_site
from app.site import demo_files, setup, steering
from app.site.document import read_site_file
from app.site.long_work import handler_of
from app.slurm import first_contact
from app.slurm.commands import Commands

_NOT_LOADED = "A site file is loaded only on the first start. Use `fairgate site apply FILE`."
_LOCK_WAIT_S = 3  # the children of a runner that was killed take a moment to notice


def up(
    *, demo: bool, slurm: bool, site_path: Path | None, data_dir: Path | None, port: int
) -> NoReturn:
    if demo and slurm:
        raise StartupError("A demo's made-up jobs must not mix with Slurm's. Drop --demo.")
    file = server_work.read_site(site_path) if site_path else None
    folder = (data_dir or _default_folder(demo=demo, slurm=slurm)).expanduser().absolute()
    settings = load_settings(data_dir=folder)
    lock = _lock(folder)
    listener = listen("127.0.0.1", port, "Pass another --port.")
    listener.set_inheritable(True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    runtime = open_runtime(settings, alone=not settings.broker_url)
    migrate(runtime.database)
    token_file = folder / "admin.token"
    with runtime.database.write() as tx:
        found = site.find_site(tx)
        if found is None:
            built_in = demo_site.site_file_text() if demo else setup.this_machine()
            built_in = first_contact.site_file_text(Commands()) if slurm else built_in
            notes = server_work.set_up(tx, file or read_site_file(built_in), site_path, demo=demo)
        elif found.demo != demo:
            holds, fix = ("a demo", "Add --demo") if found.demo else ("a real site", "Drop --demo")
            raise StartupError(f"{folder} holds {holds}. {fix}, or pass another --data.")
        else:
            notes = [_NOT_LOADED] if file else []
        if slurm:
            first_contact.attach(tx)
        if found is None or not token_file.exists():
            server_work.write_admin_token(tx, token_file)
        if is_new_demo := found is None and demo and file is None:
            demo_site.bring_to_life(tx)
            demo_files.write_examples(folder / "work")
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
    if is_new_demo:  # now, so that it has its trial and reports from the start, and is then idle
        running.run_all(runtime, handler_of)
        steering.run(runtime)
    if slurm:
        launch["banner"] = f"{first_contact.look(runtime, Commands())}\n{launch['banner']}"
    runtime.database.close()
    # The runner needs none of what this process has loaded, and `app` may not import `workers`.
    command = [sys.executable, "-P", "-m", "workers.embedded"]
    os.execve(sys.executable, command, os.environ | {"FAIRGATE_LAUNCH": json.dumps(launch)})


def _default_folder(*, demo: bool, slurm: bool) -> Path:
    if not demo and (chosen := os.environ.get("FAIRGATE_DATA_DIR")):
        return Path(chosen)
    shared = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return shared / "fairgate" / ("demo" if demo else "slurm" if slurm else "site")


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
