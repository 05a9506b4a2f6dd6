"""Gigabytes through the API, from the `local` agent, while its memory is watched."""

import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.figures import Figure
from tests.support.live import LiveSite
from tests.support.waiting import until

SIZE_BYTES = 4_500_000_000  # past the 4 GiB at which a zip needs zip64
_TAIL_BYTES = 1 << 16


def large_downloads() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, closing(LiveSite(folder)) as site:
        until(lambda: not site.admin.get("/files/folders")["problem"], "the local agent")
        site.admin.post("/files/folders", path="run")
        with (site.data / "work/admin/run/large").open("wb") as file:
            file.truncate(SIZE_BYTES)
        site.admin.get("/files/content", path="run/large", length=1)
        yield from _download(site, "A file from a folder", "/files/content", "run/large")
        yield from _download(site, "That folder as a zip", "/files/zip", "run")
        if shutil.disk_usage(folder).free > 2 * SIZE_BYTES:
            job = site.admin.submit(f"truncate -s {SIZE_BYTES} large", stage=True)
            assert site.admin.wait(job, timeout_s=900)["state"] == "completed"
            yield from _download(
                site, "Staged results as a zip", f"/jobs/{job['id']}/results/zip", ""
            )


def _download(site: LiveSite, what: str, route: str, path: str) -> Iterator[Figure]:
    (api,) = [each for each in site.processes() if "workers.embedded.api" in each.cmdline()]
    before = peak = api.memory_info().rss
    began, size, tail = time.monotonic(), 0, b""
    headers = {"Authorization": f"Bearer {site.admin.token}"}
    with site.http.stream("GET", f"/api/v1{route}", params={"path": path}, headers=headers) as sent:
        for count, piece in enumerate(sent.raise_for_status().iter_raw()):
            size, tail = size + len(piece), (tail + piece)[-_TAIL_BYTES:]
            if count % 50 == 0:
                peak = max(peak, api.memory_info().rss)
    seconds = time.monotonic() - began
    assert (_size_in_zip(site.folder, size, tail) if "zip" in route else size) == SIZE_BYTES
    yield Figure(f"{what}, {size / 1e9:.1f} GB", size / 1e6 / seconds, "MB/s")
    label = f"  the API's memory grew from {before / 1e6:.0f} MB by at most"
    yield Figure(label, (peak - before) / 1e6, "MB", at_most=64)


def _size_in_zip(folder: Path, size: int, tail: bytes) -> int:
    """Reads the directory of a zip of which only the end was kept."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.seek(size - len(tail))
        file.write(tail)
        return zipfile.ZipFile(file).infolist()[0].file_size
