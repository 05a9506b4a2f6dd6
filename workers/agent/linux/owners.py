"""Which Unix user a job runs as."""

import contextlib
import os
import pwd
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from workers.agent.linux.hooks import STANDARD_PATH
from workers.agent.supervised.launching import LaunchError
from workers.agent.supervised.records import NodeRules

_NOBODY_NAMES = ("nobody", "nfsnobody")
_NOBODY_UIDS = (65534, 2**32 - 2)


@dataclass(frozen=True, slots=True)
class Owner:
    name: str
    home: str
    shell: str
    ids: tuple[int, int] | None = None
    """The uid and gid to change to. None: stay as the agent's user."""

    def basics(self) -> dict[str, str]:
        return {
            "HOME": self.home,
            "USER": self.name,
            "LOGNAME": self.name,
            "SHELL": self.shell,
            "PATH": STANDARD_PATH,
            "LANG": "C.UTF-8",
        }

    def give(self, fd: int) -> None:
        if self.ids is not None:
            os.fchown(fd, *self.ids)

    def become(self) -> None:
        """Change user for good. Only for a child of the supervisor or the agent."""
        if self.ids is not None:
            uid, gid = self.ids
            os.initgroups(self.name, gid)
            os.setgid(gid)
            os.setuid(uid)


class Whose(Protocol):
    """A launch or an errand."""

    @property
    def user(self) -> str: ...

    @property
    def unix_name(self) -> str | None: ...

    @property
    def node(self) -> str: ...


def personal_folder(user: str, rules: NodeRules) -> Path | None:
    """What stands for a user's home folder, where all run as the agent's own user."""
    if rules.work_dir is None:
        return None
    if user in ("", ".", "..") or "/" in user:
        raise LaunchError(
            f"The user name {user!r} cannot name a folder. Ask an admin to change it."
        )
    return Path(rules.work_dir, user)


def find_owner(launch: Whose, rules: NodeRules) -> Owner:
    if rules.as_self:
        return _current_user()
    name = launch.unix_name
    if not name:
        raise LaunchError(f"{launch.user} has no Unix name. Ask a Fairgate admin to set one.")
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise LaunchError(
            f"There is no Unix user {name!r} on {launch.node}. "
            f"Ask an admin to add it, or to correct the Unix name of {launch.user}."
        ) from None
    advice = f"Ask a Fairgate admin to give {launch.user} an ordinary Unix user."
    if entry.pw_uid == 0 or entry.pw_uid in _NOBODY_UIDS or entry.pw_name in _NOBODY_NAMES:
        raise LaunchError(f"Jobs never run as {name}. {advice}")
    if entry.pw_uid < rules.min_uid:
        raise LaunchError(
            f"{name} has uid {entry.pw_uid}, and {launch.node} runs no job "
            f"under uid {rules.min_uid}. {advice}"
        )
    ids = (entry.pw_uid, entry.pw_gid)
    return Owner(entry.pw_name, entry.pw_dir, entry.pw_shell or "/bin/sh", ids)


def load_name_services() -> None:
    """The C library loads those that the node uses at its first look-up."""
    own = _current_user()
    with contextlib.suppress(OSError):
        os.getgrouplist(own.name, os.getgid())


def _current_user() -> Owner:
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        # Containers often run under a uid that has no entry.
        return Owner(str(os.geteuid()), "/", "/bin/sh")
    return Owner(entry.pw_name, entry.pw_dir, entry.pw_shell or "/bin/sh")
