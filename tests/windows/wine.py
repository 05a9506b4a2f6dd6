"""Python for Windows, under a Wine server and in a prefix of the tests' own."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.agent.node import ROOT
from tests.support.programs import need
from tests.support.waiting import until

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("FAIRGATE_WINDOWS_DIR") or _CACHE / "fairgate/windows")


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


PYTHON = windows_path(INSTALLED / "python/python.exe")


class Wine:
    def __init__(self, folder):
        self._wine, self._wineserver = need("wine"), need("wineserver")
        if not (INSTALLED / "installed").exists():
            pytest.skip("needs Python for Windows, from scripts/install-windows-python")
        self.prefix = folder / "prefix"
        self.drive_c = self.prefix / "drive_c"
        self.share = self.prefix / "dosdevices/unc/fs/lab"
        """What Windows programs know as \\\\fs\\lab."""
        shared = INSTALLED / "prefix"
        large = shutil.ignore_patterns("windows", "Program Files*")
        shutil.copytree(shared, self.prefix, symlinks=True, ignore=large)
        (self.drive_c / "windows").symlink_to(shared / "drive_c/windows")
        self.share.mkdir(parents=True)
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(self.prefix),
            "WINEDEBUG": "-all",
            # So it downloads nothing. And each `stat` would ask the mount manager for the volume's
            # serial number, which doubles the cost of starting Python.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,mountmgr.sys=d",
            "PYTHONPATH": f"{windows_path(ROOT)};{windows_path(INSTALLED / 'packages')}",
            "PYTHONIOENCODING": "utf-8",
        }
        self.boot()

    def boot(self):
        command = [self._wineserver, "--foreground", "--persistent"]
        self._server = subprocess.Popen(command, env=self._environment, cwd=self.prefix)
        server = psutil.Process(self._server.pid)
        until(lambda: any(each.laddr for each in server.net_connections("unix")), "Wine's server")
        # Wine's services keep the streams of the program that is run first.
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([self._wine, "cmd", "/c", "exit"], env=self._environment, **quiet)

    def power_off(self):
        """The server kills its programs, and forgets what Windows keeps in memory."""
        self._server.send_signal(signal.SIGINT)
        self._server.wait(60)

    def start(self, *arguments, **environment):
        """Windows Python cannot use a Unix file for its output, so both streams are one pipe."""
        return subprocess.Popen(
            [self._wine, PYTHON, *map(str, arguments)],
            env=self._environment | environment,
            cwd=self.drive_c,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def run(self, *arguments, typed="", **environment):
        """The exit status and the output."""
        process = self.start(*arguments, **environment)
        output = process.communicate(typed, timeout=120)[0]
        return process.returncode, output
