"""Finds the system programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

_DEBIAN_POSTGRES = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)


def find(*names):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, _DEBIAN_POSTGRES)])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def need(*names):
    """The path of the first of these programs that is installed, or a skip that names it."""
    return find(*names) or pytest.skip(f"needs {names[0]}")
