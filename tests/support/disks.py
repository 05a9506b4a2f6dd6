"""A small disk that a test can fill."""

import errno
import os
import subprocess
import tempfile
from pathlib import Path

import pytest


class Disk:
    def __init__(self, size_mb, options="exec"):
        # Not under pytest's own folder, which PostgreSQL's user cannot pass through.
        self.path = Path(tempfile.mkdtemp(prefix="fairgate-disk-"))
        self._ballast = self.path / "ballast"
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m,mode=755,{options}", "tmpfs"]
        if subprocess.run([*mount, self.path], capture_output=True).returncode:
            self.path.rmdir()
            pytest.skip("needs root, to mount a small disk")

    def fill(self, *, but_bytes=0):
        with self._ballast.open("ab", buffering=0) as ballast:
            while (error := _write_some(ballast)) is None:
                pass
            assert error.errno == errno.ENOSPC
            if but_bytes:
                ballast.truncate(os.fstat(ballast.fileno()).st_size - but_bytes)

    def free(self):
        self._ballast.unlink(missing_ok=True)

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()


def _write_some(file):
    try:
        file.write(bytes(1 << 20))
    except OSError as error:
        return error
    return None
