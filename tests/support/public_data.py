"""Other people's data, which stays outside the project and may be absent."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FAIRGATE_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")
ABSENT = "needs the public data file"
"""The one kind of skip that `--all` allows, since no installation can provide the file."""


def public_file(name):
    if not (DATA / name).is_file():
        pytest.skip(f"{ABSENT} {name}, under FAIRGATE_TEST_DATA")
    return DATA / name
