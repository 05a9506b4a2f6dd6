"""Packs installed dependencies back into wheels, so that a real `pip install` needs no network."""

import os
import tomllib
import zipfile
from contextlib import suppress
from importlib.metadata import distribution
from importlib.util import cache_from_source
from pathlib import Path

from packaging.requirements import Requirement

from tests.deploy.shipped import ROOT

_ADDED_BY_PIP = ("INSTALLER", "REQUESTED", "direct_url.json")
_UNCHECKED = (1).to_bytes(12, "little")
"""A bytecode header (PEP 552) that outlives a change of its source's modification time."""


def without_index(environment):
    kept = {name: value for name, value in environment.items() if not name.startswith("PIP_")}
    return kept | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_COMPILE": "0",
    }


def fill(folder):
    """With only what pyproject.toml declares, so that an undeclared import fails."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = project["project"]["dependencies"] + project["build-system"]["requires"]
    for name in {name for name, _ in _closure(declared, "", set())}:
        _pack(distribution(name), folder)


def _closure(requirements, extra, found):
    for wanted in map(Requirement, requirements):
        if wanted.marker is None or wanted.marker.evaluate({"extra": extra}):
            installed = distribution(wanted.name)
            for each in ("", *wanted.extras):
                if (installed.name, each) not in found:
                    found.add((installed.name, each))
                    _closure(installed.requires or [], each, found)
    return found


def _pack(installed, folder):
    lines = installed.read_text("WHEEL").splitlines()
    tags = [line.removeprefix("Tag: ").split("-") for line in lines if line.startswith("Tag: ")]
    tag = "-".join(".".join(sorted(set(part))) for part in zip(*tags, strict=True))
    name = f"{installed.name.replace('-', '_')}-{installed.version}-{tag}.whl"
    with zipfile.ZipFile(folder / name, "w", strict_timestamps=False) as wheel:
        for file in installed.files:
            if ".." not in file.parts and file.suffix != ".pyc" and file.name not in _ADDED_BY_PIP:
                wheel.write(file.locate(), file)
                if file.suffix == ".py":
                    _pack_bytecode(wheel, file)


def _pack_bytecode(wheel, file):
    """Or each new virtual environment would compile the same libraries again."""
    with suppress(FileNotFoundError):
        compiled = Path(cache_from_source(file.locate())).read_bytes()
        wheel.writestr(cache_from_source(file), compiled[:4] + _UNCHECKED + compiled[16:])
