"""Warnings and checkpoints, with real jobs. One agent serves all of these."""

import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from app.protocol import WARNING_SIGNALS
from tests.agent.node import Node, eventually, is_alive
from tests.agent.stand_in import StandIn

TOUCH = 'touch "$FAIRGATE_CHECKPOINT_FILE"'
# The child speaks, so that it is sure to be there when the warning comes.
FOREGROUND = "sh -c 'echo ready; exec sleep 600'"
STUBBORN = "trap 'echo warned' USR1; echo ready; while :; do sleep 0.02; done 2>/dev/null"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with closing(StandIn()) as server, closing(Node(server, tmp_path_factory.mktemp("n"))) as node:
        node.start()
        yield node


@pytest.fixture
def server(node):
    return node.server


def warn_when_ready(server, script, warning="USR1", grace_s=3600, **fields):
    job = server.submit(script, **fields)
    server.start_of(job)
    server.pids_from(job)
    server.amend(job, stop=True, warning=warning, grace_s=grace_s)
    return job


@pytest.fixture
def in_grace(server):
    job = warn_when_ready(server, STUBBORN)
    server.until(lambda: b"warned" in server.output[job])
    return job


@pytest.mark.parametrize("warning", WARNING_SIGNALS)
def test_a_script_runs_its_trap_and_a_clean_exit_counts_as_stopped(server, tmp_path, warning):
    child = f"{FOREGROUND} & wait" if warning == "URG" else FOREGROUND
    script = f"ulimit -c 0; trap 'echo saved; {TOUCH}; kill $!; exit 0' {warning}; {child}"
    end = server.end_of(warn_when_ready(server, script, warning, output_path=str(tmp_path / "log")))
    assert (end.outcome, end.exit_code) == ("stopped", 0)
    assert "saved" in (tmp_path / "log").read_text()
    assert 0 < end.checkpoint_s <= end.elapsed_s


def test_a_program_keeps_its_grace_when_the_warning_kills_its_shell(server):
    # Saving takes longer than the leftovers of a script are otherwise given.
    program = f"trap 'sleep 0.4; {TOUCH}; echo saved; exit' USR1; {FOREGROUND}"
    job = warn_when_ready(server, 'bash -c "$1"; echo unreached', arguments=[program])
    end = server.end_of(job)
    assert (end.outcome, end.exit_code) == ("stopped", 128 + signal.SIGUSR1)
    assert server.output_at_end[job].endswith(b"saved\n")
    assert 0.4 <= end.checkpoint_s <= end.elapsed_s


def test_a_repeat_sends_no_second_signal_and_the_grace_ends_in_an_ordinary_stop(server, in_grace):
    server.amend(in_grace, grace_s=0.2)
    end = server.end_of(in_grace)
    assert (end.outcome, end.exit_code, end.checkpoint_s) == ("stopped", 143, None)
    assert end.elapsed_s >= 0.2
    assert server.output_at_end[in_grace] == b"ready\nwarned\n"


def test_a_cancel_cuts_the_grace_short(server, in_grace):
    server.amend(in_grace, warning=None)
    assert server.end_of(in_grace).outcome == "stopped"


def test_a_census_cuts_the_grace_short(server, in_grace):
    server.disown(in_grace)
    server.until(lambda: server.nodes_up)
    assert not is_alive(server.facts[in_grace].pid)


def test_the_time_limit_holds_during_the_grace(server, in_grace):
    server.amend(in_grace, time_limit_s=0)
    assert server.end_of(in_grace).outcome == "timeout"


def test_a_warned_job_whose_supervisor_dies_is_stopped(server, in_grace):
    psutil.Process(server.facts[in_grace].pid).parent().kill()
    assert server.end_of(in_grace).outcome == "stopped"


def test_a_script_that_ended_before_the_warning_keeps_its_outcome(server):
    # The leftover keeps the supervisor there to hear the warning.
    leftover = "while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo ready; sleep 600"
    job = server.submit(f"trap '' TERM; ({leftover}) & exit 3")
    server.pids_from(job)
    with server.unchanging():
        if job not in server.output_at_end:
            server.amend(job, stop=True, warning="USR1", grace_s=3600)
    end = server.end_of(job)
    assert (end.outcome, end.exit_code) == ("exited", 3)


def test_a_storm_of_forged_touches_is_reported_calmly_and_leaves_nothing(server):
    storm = f"while :; do {TOUCH} -d 2099-01-01; done"
    job = server.submit(f'echo "$FAIRGATE_CHECKPOINT_FILE"; {storm}')
    first = server.until(lambda: server.start_of(job).checkpoint_s)
    server.until(lambda: server.facts[job].checkpoint_s != first)
    second = server.facts[job]
    assert first + 0.99 <= second.checkpoint_s <= second.elapsed_s
    path = Path(server.output[job].decode().strip())
    assert path.exists()
    server.amend(job, stop=True)
    server.end_of(job)
    eventually(lambda: not path.parent.exists())
