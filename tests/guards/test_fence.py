import shutil
import socket
import ssl
import subprocess
import sys

import pytest

from tests.guards.fence import Fenced, fenced


def test_nothing_gets_past_the_fence_and_the_folder_is_still_of_use(tmp_path):
    inside, beside = tmp_path / "inside", tmp_path / "beside"
    inside.mkdir()
    beside.write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.socket() as client:
        with fenced(inside):
            (inside / "a").mkdir()
            (inside / "a/b").write_text("b")
            for attempt in (
                lambda: client.connect(ours.getsockname()),
                lambda: socket.getaddrinfo(*ours.getsockname()),
                lambda: subprocess.run([sys.executable, "-c", ""]),
                lambda: ssl.create_default_context(cafile=beside),
                lambda: (inside / "../beside").write_text("changed"),
                lambda: (inside / "a/b").replace(beside),
                beside.read_text,
                beside.unlink,
            ):
                with pytest.raises(Fenced):
                    attempt()
            shutil.rmtree(inside / "a")
        client.connect(ours.getsockname())
    assert beside.read_text() == "kept"
