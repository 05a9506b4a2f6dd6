"""What `scripts/freeze-release` runs."""

import gzip
import json
import secrets
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from importlib.metadata import version
from itertools import count
from pathlib import Path

import pytest

from app.platform import migrate
from app.platform.database import Database
from app.platform.wakeups import DirectWaker
from app.site import backup
from tests.releases import frozen, scene, surfaces
from tests.support.cluster import Cluster
from tests.support.invariants import check_invariants


def freeze(target):
    """Replaces the folder, once all of the new one is made."""
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        data, made, numbers = Path(scratch, "data"), Path(scratch, "made"), count(1)
        data.mkdir()
        made.mkdir()
        # Every token is then a row of zeros and a small number, which is plainly no secret.
        patch.setattr(secrets, "token_bytes", lambda size=32: next(numbers).to_bytes(size))
        url = f"sqlite:///{data / 'fairgate.db'}"
        with closing(Database(url, DirectWaker())) as database:
            migrate.migrate(database)
        with closing(Cluster(url, data, scene.SITE)) as cluster:
            _write(cluster, scene.play(cluster, patch), made)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(made, target)


def _write(cluster, played, made):
    admin, rows = cluster.as_user("admin"), frozen.count_rows(cluster.database)
    if empty := [name for name, number in rows.items() if not number]:
        sys.exit(f"Have tests/releases/scene.py put a row in: {', '.join(empty)}.")
    check_invariants(cluster.database)
    answers = {}
    for kind, routes in (("lasting", scene.LASTING), ("live", scene.LIVE)):
        routes = [route.format(**played["jobs"]) for route in routes]
        answers[kind] = {route: frozen.answer_to(admin, route) for route in routes}
        if refused := {r: each for r, each in answers[kind].items() if each["status"] != 200}:
            sys.exit(f"Mend these routes of tests/releases/scene.py: {refused}")
    for name, content in {
        "answers": answers,
        "openapi": cluster.app.openapi(),
        "surfaces": surfaces.beside_rest(cluster.app),
    }.items():
        text = json.dumps(content, indent=1) + "\n"
        (made / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    (made / "site.toml").write_text(admin.get("/site/export"), encoding="utf-8")
    _pack(cluster.settings.data_dir, made / "data.zip")
    manifest = backup.back_up(cluster.runtime, made / "backup.zip")
    (made / "backup.zip").chmod(0o644)
    facts = {key: manifest[key] for key in ("release", "schema", "made_at")}
    facts |= {"migrations": frozen.migration_hashes(), **played, "rows": rows}
    (made / "release.json").write_text(json.dumps(facts, indent=2) + "\n")


def _pack(data, path):
    with closing(sqlite3.connect(data / "fairgate.db")) as connection:
        members = {frozen.DUMP: "\n".join([*connection.iterdump(), ""]).encode()}
    blobs = sorted(each for each in (data / "blobs").rglob("*") if each.is_file())
    members |= {each.relative_to(data).as_posix(): each.read_bytes() for each in blobs}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    freeze(folder := frozen.RELEASES / version("fairgate"))
    print(f"Wrote tests/releases/{folder.name}. Commit it.")
