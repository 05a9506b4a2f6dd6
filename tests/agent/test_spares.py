"""A supervisor that takes another job keeps nothing of the last."""

import os
import sys
from pathlib import Path

import psutil

from tests.agent.node import eventually, is_alive
from tests.agent.stand_in import PATIENCE_S
from tests.support.waiting import until

COSTLY = "x=$(printf '%60000000s'); echo $PPID"
# An agent whose fork server holds a file open, as SSSD's part of the C library does.
WITH_A_NAME_SERVICE = """
import runpy, sys
from workers.agent.linux import spawner
spawner._BOOTSTRAP = "kept = open('/dev/zero'); " + spawner._BOOTSTRAP
del sys.argv[1:4]
runpy.run_module("workers.agent", run_name="__main__")
"""


def on_the_supervisor_of(server, earlier, script, **of_earlier):
    """A job that has begun. On a busy machine, a spare may be gone before the next job comes."""

    def attempt():
        end, output = server.run(earlier, **of_earlier)
        job = server.submit(f"[ $PPID = {output.strip()} ] || exec echo ready\n{script}")
        pids = server.pids_from(job)
        return pids and (end, job, *pids)

    return until(attempt, "a supervisor to be used again", PATIENCE_S)


def test_a_job_is_not_charged_with_what_the_last_one_used(server, node):
    node.start()
    first, job, _ = on_the_supervisor_of(server, COSTLY, "echo $$ ready; exec sleep 600")
    assert first.usage.memory_mb > 57
    first_cpu_s = first.usage.millicpus / 1000 * first.elapsed_s
    server.start_of(job)
    server.amend(job)
    assert server.until(lambda: server.facts[job].reading).cpu_s < first_cpu_s / 2
    server.amend(job, stop=True)
    end = server.end_of(job)
    assert end.usage.memory_mb < 40
    assert end.usage.millicpus / 1000 * end.elapsed_s < first_cpu_s / 2


def test_it_holds_no_more_files_and_leaves_when_no_job_comes(server, node):
    node.start()
    script = "echo $PPID ready; exec sleep 600"
    fresh = server.submit(script)
    (one,) = server.pids_from(fresh)
    _, again, other = on_the_supervisor_of(server, "echo $PPID", script, output_path="out")
    server.start_of(fresh), server.start_of(again)
    assert psutil.Process(other).num_fds() == psutil.Process(one).num_fds()
    server.amend(again, stop=True)
    eventually(lambda: not is_alive(other))
    assert is_alive(one)


def test_it_leaves_the_files_of_a_name_service_open(server, node):
    node.start(under=[sys.executable, "-c", WITH_A_NAME_SERVICE])
    _, job, pid = on_the_supervisor_of(server, "echo $PPID", "echo $PPID ready; exec sleep 600")
    server.start_of(job)
    assert Path("/dev/zero") in {each.resolve() for each in Path(f"/proc/{pid}/fd").iterdir()}


def test_it_serves_one_user_alone(server, node):
    node.start()
    seen = [server.run("echo $PPID", user=user)[1] for user in ("ada", "bob") * 3]
    assert set(seen[::2]).isdisjoint(seen[1::2])


def test_a_daemon_of_the_prologs_is_not_taken_for_the_jobs(server, node):
    prolog, fifo = node.folder / "prolog", node.folder / "fifo"
    os.mkfifo(fifo)
    prolog.write_text(f"#!/bin/sh\nsetsid cat {fifo} &\necho $! >{node.folder}/daemon\n")
    prolog.chmod(0o700)
    with fifo.open("r+b", buffering=0):  # every daemon ends when this is closed
        node.start("--prolog", str(prolog))
        _, job, daemon = on_the_supervisor_of(
            server, "echo $PPID", f"echo $(cat {node.folder}/daemon) ready"
        )
        server.end_of(job)
        assert is_alive(daemon)
