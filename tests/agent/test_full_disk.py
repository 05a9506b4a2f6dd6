"""A state folder with no room, which is also mounted noexec."""

import signal
from contextlib import closing

import pytest

from tests.agent.node import Node, eventually
from tests.support.disks import Disk

LONG_SCRIPT = "echo ran\n#" + "x" * 100_000


@pytest.fixture
def disk():
    with closing(Disk(1, "noexec")) as disk:
        yield disk


@pytest.fixture
def node(server, disk, tmp_path):
    with closing(Node(server, tmp_path)) as node:
        node.state_dir = disk.path / "state"
        yield node


@pytest.fixture
def agent(server, node):
    agent = node.start()
    server.until(lambda: server.nodes_up)
    return agent


@pytest.fixture(params=["the spec", "the script"])
def waiting(request, server, node, agent, disk):
    """An attempt that has found no room for one of its files."""
    disk.fill(but_bytes=0 if request.param == "the spec" else 160_000)
    job = server.submit(LONG_SCRIPT)
    if request.param == "the spec":
        eventually(lambda: "No space left" in node.log.read_text())
    else:
        eventually((node.files_of(job) / "script").exists)
    return job


def test_a_running_job_keeps_its_result_and_says_that_output_is_missing(server, node, agent):
    end, _ = server.run("head -c 2000000 /dev/zero; exit 5")
    assert end.exit_code == 5
    assert "could not keep some of the output" in end.message


def test_a_new_attempt_waits_for_room_and_then_runs(server, disk, waiting):
    disk.free()
    assert server.end_of(waiting).exit_code == 0
    assert server.output_at_end[waiting] == b"ran\n"


def test_it_still_runs_after_its_agent_restarts(server, node, agent, disk, waiting):
    agent.send_signal(signal.SIGTERM)
    agent.wait()
    server.nodes_up.clear()
    node.start()
    server.until(lambda: server.nodes_up)
    disk.free()
    assert server.end_of(waiting).exit_code == 0


@pytest.mark.parametrize("warning", [None, "USR1"])
def test_it_obeys_a_stop_while_it_waits(server, waiting, warning):
    server.amend(waiting, stop=True, warning=warning, grace_s=3600)
    end = server.end_of(waiting)
    assert (end.outcome, end.elapsed_s) == ("stopped", None)


def test_a_census_can_disown_it(server, node, waiting):
    server.disown(waiting)
    server.until(lambda: server.nodes_up)
    assert not node.files_of(waiting).exists()


def test_it_does_not_hold_up_a_shutdown(server, agent, waiting):
    agent.send_signal(signal.SIGINT)
    assert agent.wait() == 0
    assert server.end_of(waiting).outcome == "lost"
