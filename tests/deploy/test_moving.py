"""A live site goes from SQLite to PostgreSQL, under an agent that keeps running. Its new
worker then removes what has grown old."""

from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

from app.jobs.models import jobs
from tests.deploy.shipped import blocks
from tests.support.production import Production
from tests.support.waiting import until

pytestmark = pytest.mark.long

WAITS = """
echo $$ >> {folder}/{name}.pids
echo before
until [ -e {folder}/saved ]; do sleep 0.05; done
echo after
until [ -e {folder}/restored ]; do sleep 0.05; done
"""


def test_a_site_and_its_running_job_carry_on_in_postgresql(tmp_path, empty_postgres, redis):
    with ExitStack() as stack:
        site = stack.enter_context(closing(Production(tmp_path, None, redis.url, api_processes=1)))
        site.init(blocks("deployment.md", "The site file")[0])
        site.start()
        site.add_agent("agent", "n[1-2]", "--as-self")
        admin = site.admin
        ended = admin.wait(admin.submit("echo done", memory_mb=100))
        old = admin.wait(admin.submit("echo old", memory_mb=100))
        running = admin.submit(WAITS.format(folder=tmp_path, name="running"), memory_mb=100)
        until(lambda: admin.output(running) == "before\n")
        admin.wait(running, "running")
        site.run(*blocks("operations.md", "Backup")[0].split())

        (tmp_path / "saved").touch()
        forgotten = admin.submit(WAITS.format(folder=tmp_path, name="forgotten"), memory_mb=100)
        until(lambda: admin.output(running) == admin.output(forgotten) == "before\nafter\n")
        for name in site.services.keys() - {"agent"}:
            site.services.pop(name).kill()

        site.environment |= {
            "FAIRGATE_DATABASE_URL": empty_postgres,
            "FAIRGATE_DATA_DIR": str(tmp_path / "new"),
        }
        restore = blocks("operations.md", "Restore")[0].split()
        assert "Restored 3 jobs and 3 output files" in site.run(*restore).stdout
        assert site.run(*restore, check=False).returncode == 1
        with site.database() as database, database.write() as tx:
            tx.update_all(jobs, {old["id"]: {"ended_at": tx.now - timedelta(days=91)}})
        site.start()

        assert admin.job(ended) == ended
        assert admin.output(ended) == "done\n"
        admin.post("/users", name="newcomer")
        admin.post("/accounts", name="lab", members=["newcomer", "admin"])
        admin.post("/nodes", names="n3", cpus=1, memory_mb=1024)
        admin.post("/agents", nodes="n3")
        admin.post("/tokens")
        pid = (tmp_path / "forgotten.pids").read_text().strip()
        later = admin.submit(f"kill -0 {pid} 2>/dev/null || echo gone", account="lab", memory_mb=1)
        assert later["id"] == running["id"] + 1
        assert (admin.wait(later)["state"], admin.output(later)) == ("completed", "gone\n")

        assert admin.job(running)["state"] == "running"
        (tmp_path / "restored").touch()
        assert admin.wait(running)["state"] == "completed"
        assert admin.output(running) == "before\nafter\n"
        assert len((tmp_path / "running.pids").read_text().split()) == 1
        its_attempts = f"/jobs/{old['id']}/attempts"
        until(lambda: admin.get(its_attempts)["items"][0]["output_removed_at"], "retention")
        admin.refused(410, "GET", f"/jobs/{old['id']}/output")
        site.check_invariants()
