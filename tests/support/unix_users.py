"""Real Unix users, made and removed by the tests that need them."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("useradd"), reason="needs root and useradd"
)


@dataclass(frozen=True)
class Cast:
    folder: Path
    owner: pwd.struct_passwd
    outsider: pwd.struct_passwd
    lab: str


def run_as(user):
    """Options for `subprocess`. None is this process's own user."""
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}


@contextmanager
def unix_user(folder, prefix, *flags):
    """With its home in `folder`."""
    name = f"{prefix}{secrets.token_hex(4)}"
    # Tests run side by side, and a uid that is used again would own the other's processes.
    uid = str(100_000 + secrets.randbelow(1 << 20))
    own = ["-l", "-u", uid, "-s", "/bin/bash", "-m", "-d", folder / name]
    subprocess.run(["useradd", *own, *flags, name], check=True, capture_output=True)
    try:
        yield pwd.getpwnam(name)
    finally:
        subprocess.run(["userdel", name], check=True)


@contextmanager
def unix_users():
    # Other users cannot pass through pytest's own temporary folders.
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        folder.chmod(0o755)
        lab = f"fgl{secrets.token_hex(4)}"
        subprocess.run(["groupadd", lab], check=True)
        cleanup.callback(subprocess.run, ["groupdel", lab], check=True)
        owner = cleanup.enter_context(unix_user(folder, "fgo", "-G", lab))
        yield Cast(folder, owner, cleanup.enter_context(unix_user(folder, "fgx")), lab)
