"""No total changes when the accounting task is killed at any step, or runs twice at once."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from app.accounting import task
from app.platform.database import Database
from app.platform.wakeups import DirectWaker
from tests.services.scenes import end

DAY = 86400


def leave_work_undone(cluster):
    """Ended, lost and running attempts over two midnights, a budget, and a new half-life."""
    owner, admin = cluster.as_user("owner"), cluster.as_user("admin")
    admin.call("PUT", "/accounts/lab/budget", json={"billing_units": DAY, "action": "block"})
    outsider = cluster.as_user("outsider")
    ended, lost, _ = (outsider.submit(partition="gpu", time_limit_s=9 * DAY) for _ in range(3))
    owner.submit(time_limit_s=DAY)
    cluster.advance(DAY - 1)
    cluster.clock.now += timedelta(days=1, seconds=1)
    end(cluster, ended, elapsed_s=2 * DAY)
    end(cluster, lost, "lost", None, elapsed_s=2 * DAY)
    admin.call("PUT", "/policy", json={"fairshare": {"half_life_s": DAY}})
    assert not admin.items("/ledger", kind="lost")
    return admin


def totals(admin):
    assert admin.get("/ledger/verify")["problems"] == []
    return {each["account"]: each["billing_units"] for each in admin.items("/usage")}


EXPECTED = {"other": 4 * DAY, "lab": 2 * DAY, "project": 0}


@pytest.mark.long
def test_killing_it_before_any_statement_or_commit_changes_no_total(cluster):
    admin = leave_work_undone(cluster)
    script = Path(__file__).with_name("accountant.py")
    command = [sys.executable, script, cluster.settings.database_url, cluster.clock.now.isoformat()]
    deaths = 0
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        while (status := child.stdout.readline().strip()) == "-9":
            deaths += 1
            assert totals(admin) == EXPECTED
            print(file=child.stdin, flush=True)
    assert (status, totals(admin)) == ("0", EXPECTED)
    assert deaths > 20
    assert admin.items("/ledger", kind="lost")


def test_running_it_several_times_at_once_changes_no_total(cluster):
    admin = leave_work_undone(cluster)
    together = threading.Barrier(4)

    def run(_):
        with closing(
            Database(cluster.settings.database_url, DirectWaker(), cluster.clock)
        ) as database:
            together.wait()
            task.charge(database)
            together.wait()
            task.score(database)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert totals(admin) == EXPECTED
    assert len(admin.items("/fairshare/lab/history", end="2026-03-04T15:00:00.001Z")) == 1
    assert admin.get("/accounts/lab/budget")["left"] == 0
