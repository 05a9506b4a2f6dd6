"""Old output, samples and events go, and say so. The books do not change."""

from datetime import timedelta

import pytest
from sqlalchemy import event, select

from app.jobs import output
from app.jobs.models import attempts, job_events, samples
from app.jobs.slurm_models import slurm_jobs
from app.platform.blobs import Blobs
from app.protocol import Reading
from app.retention import removing, task
from tests.billing.books import go_to, issue, set_prices
from tests.pages.visitors import Visitor, error_at
from tests.services.tables import contents, rows
from tests.services.test_slurm_cycles import StandIn, T, ran
from tests.support.real_nodes import RealNodes

DEFAULTS = {"output_days": 90, "samples_days": 90, "events_days": 365}


@pytest.fixture
def nodes(cluster):
    return RealNodes(cluster)


def keep(cluster, **days):
    return cluster.as_user("admin").call("PUT", "/settings/retention", json=days)


def after(cluster, **time):
    cluster.clock.now += timedelta(**time)
    task.run(cluster.runtime)


def work(nodes, exit_code=0):
    """A job that prints, is measured three times and, given an exit code, ends."""
    running = nodes.start()
    nodes.first.upload(running.attempt_id, 0, b"Converged.\n")
    for elapsed_s in (60, 120, 180):
        running.report(after_s=60, reading=Reading(elapsed_s, elapsed_s / 2, 100))
    if exit_code is not None:
        running.report("exited", exit_code=exit_code)
    nodes.cluster.settle()
    return running


def left_of(cluster, running):
    """Its bytes of output, samples and events."""
    return (
        cluster.runtime.blobs.size(output.key_of(running.attempt_id)),
        sum(row.attempt_id == running.attempt_id for row in rows(cluster, samples)),
        sum(row.job_id == running.job["id"] for row in rows(cluster, job_events)),
    )


def test_each_kind_goes_when_its_own_days_are_up(cluster, nodes):
    keep(cluster, output_days=1, samples_days=2, events_days=3)
    going, ended = work(nodes, exit_code=None), work(nodes)
    after(cluster, hours=23, minutes=59)
    assert left_of(cluster, ended) == (11, 3, 4)
    after(cluster, minutes=2)
    assert left_of(cluster, ended) == (0, 3, 4)
    after(cluster, days=1)
    assert left_of(cluster, ended) == (0, 0, 4)
    after(cluster, days=1)
    assert left_of(cluster, ended) == (0, 0, 1)
    assert left_of(cluster, going) == (11, 3, 3)


def test_what_was_kept_forever_goes_once_it_has_a_limit(cluster, nodes):
    keep(cluster, **dict.fromkeys(DEFAULTS, "forever"))
    ended = work(nodes)
    after(cluster, days=400)
    assert left_of(cluster, ended) == (11, 3, 4)
    assert keep(cluster) == DEFAULTS
    after(cluster)
    assert left_of(cluster, ended) == (0, 0, 1)


def test_a_reader_is_told_what_has_been_removed(cluster, nodes, owner):
    path, visitor = work(nodes).path, Visitor(cluster, "owner")
    assert "removed" not in visitor.read(path)
    used, last = owner.get(f"{path}/use"), owner.items(f"{path}/events")[-1]
    after(cluster, days=366)

    then = {"earlier_removed_at": "2027-03-03T15:03:00Z"}
    assert "removed on 2027-03-03" in owner.refused(410, "GET", f"{path}/output")["detail"]
    owner.refused(410, "GET", f"{path}/output", params={"attempt": 1})
    cluster.as_user("outsider").refused(403, "GET", f"{path}/output")
    assert owner.items(f"{path}/events") == [last | then]
    gone = {"samples": [], "samples_removed_at": then["earlier_removed_at"]}
    assert owner.get(f"{path}/use") == used | gone
    (attempt,) = owner.items(f"{path}/attempts")
    assert (
        attempt["output_removed_at"] == attempt["samples_removed_at"] == gone["samples_removed_at"]
    )
    page = Visitor(cluster, "owner").read(path)
    for what in ("output has", "use over time has", "earlier events have"):
        assert f"Its {what} been removed" in page


def test_no_figure_in_the_books_changes(cluster, nodes, admin):
    keep(cluster, **dict.fromkeys(DEFAULTS, 1))
    set_prices(cluster, cpu_hour="3.60")
    jobs = [work(nodes), work(nodes, exit_code=1)]
    go_to(cluster, "2026-04-02T00:00")
    invoice = issue(cluster, "2026-03")["lab"]
    assert float(invoice["total"]) > 0
    cluster.work()
    routes = ["/ledger", "/usage?start=2026-03-01", "/reports?month=2026-03", "/fairshare", "/jobs"]
    routes += [f"/invoices/{invoice['reference']}", "/invoices/preview?account=lab&month=2026-03"]
    figures, tables = [admin.call("GET", each) for each in routes], contents(cluster)

    after(cluster)
    assert [left_of(cluster, each) for each in jobs] == [(0, 0, 1)] * 2
    changed = {name for name, now in contents(cluster).items() if now != tables[name]}
    assert changed == {"attempts", "job_events", "samples", "retention_marks"}
    for books in ("ledger", "reports"):
        assert admin.get(f"/{books}/verify")["problems"] == []
        admin.post(f"/{books}/rebuild")
    cluster.work()
    assert [admin.call("GET", each) for each in routes] == figures


def test_a_retried_job_keeps_its_new_run_and_no_event_id_is_used_again(cluster, nodes, owner):
    keep(cluster, **dict.fromkeys(DEFAULTS, 1))
    first = work(nodes, exit_code=1)
    seen = {row.id for row in rows(cluster, job_events)}
    after(cluster, days=2)
    owner.post(f"{first.path}/retry")
    assert owner.output(first.job) == ""
    cluster.schedule()
    first.attempt_id = nodes.first.watch().orders[-1].attempt_id
    nodes.first.upload(first.attempt_id, 0, b"Again.\n")
    first.report("exited", exit_code=0)
    after(cluster, hours=23)
    assert owner.output(first.job) == "Again.\n"
    assert min(row.id for row in rows(cluster, job_events)) == max(seen)
    after(cluster, hours=2)
    assert left_of(cluster, first) == (0, 0, 1)
    days = [each["output_removed_at"][:10] for each in owner.items(f"{first.path}/attempts")]
    assert days == ["2026-03-04", "2026-03-05"]


def test_a_backlog_goes_in_short_steps_and_then_costs_no_write(cluster, owner, monkeypatch):
    monkeypatch.setattr(task, "JOBS_AT_ONCE", 3)
    monkeypatch.setattr(task, "MAX_RUN_S", 0)
    array = owner.submit(array="1-7", hold=True)
    owner.post(f"/jobs/{array['id']}/cancel")  # so all end at one moment
    cluster.clock.now += timedelta(days=366)
    for events in (11, 8, 7):
        after(cluster)
        assert len(rows(cluster, job_events)) == events
    with monkeypatch.context() as patch:
        patch.setattr(cluster.database, "write", None)
        after(cluster)


def test_one_jobs_samples_are_spread_over_transactions(cluster, nodes, monkeypatch):
    monkeypatch.setattr(removing, "MAX_SAMPLES", 4)
    jobs, counts, write = [work(nodes), work(nodes)], set(), cluster.database.write

    def counting():
        counts.add(len(rows(cluster, samples)))
        return write()

    with monkeypatch.context() as patch:
        patch.setattr(cluster.database, "write", counting)
        after(cluster, days=91)
    assert counts == {6, 3, 0}
    assert [left_of(cluster, each) for each in jobs] == [(0, 0, 4)] * 2


def test_work_that_a_crash_cut_short_is_done_again(cluster, nodes, owner, monkeypatch):
    def fail(*_):
        raise OSError

    ended = work(nodes)
    with monkeypatch.context() as patch:
        patch.setattr(Blobs, "delete", fail)
        with pytest.raises(OSError):  # noqa: PT011
            after(cluster, days=91)
    owner.refused(410, "GET", f"{ended.path}/output")
    assert left_of(cluster, ended)[0] == 11
    after(cluster)
    assert left_of(cluster, ended)[0] == 0


def test_it_reads_no_long_table_from_end_to_end(cluster, nodes, backend):
    work(nodes)
    statements = []

    def note(_connection, _cursor, statement, values, _context, many):
        if not statement.startswith(("BEGIN", "INSERT")):
            statements.append((statement, values[0] if many else values))

    event.listen(cluster.database.engine, "before_cursor_execute", note)
    after(cluster, days=366)
    event.remove(cluster.database.engine, "before_cursor_execute", note)
    explain, scan = ("EXPLAIN QUERY PLAN", "SCAN")
    with cluster.database.read() as tx:
        run = tx.connection().exec_driver_sql
        if backend == "postgresql":  # which would rather scan a table of a few rows
            run("SET LOCAL enable_seqscan = off")
            explain, scan = ("EXPLAIN", "Seq Scan on")
        plans = [row[-1] for text, values in statements for row in run(f"{explain} {text}", values)]
    for table in ("jobs", "attempts", "samples", "job_events", "slurm_jobs"):
        assert [step for step in plans if f" {table} " in f"{step} "]
        assert [step for step in plans if f"{scan} {table}" in step] == []


def test_the_copy_of_a_slurm_jobs_output_counts_from_its_making(make_cluster, monkeypatch):
    slurm = StandIn(cluster := make_cluster("[slurm]\ndiscover = true"), monkeypatch)
    slurm.records = [ran(T - 80 * 86400, 100)]
    slurm.catch_up()
    with cluster.database.write() as tx:
        attempt = tx.run(select(attempts)).one()
        copied = {"output_at": tx.now, "output_whole_of": attempt.id}
        tx.update_all(slurm_jobs, {attempt.job_id: copied})
    cluster.runtime.blobs.append(key := output.key_of(attempt.id), 0, b"Copied.\n")
    after(cluster, days=89)
    assert slurm.admin.output({"id": attempt.job_id}) == "Copied.\n"
    after(cluster, days=2)
    assert cluster.runtime.blobs.size(key) == 0
    assert [row.output_whole_of for row in rows(cluster, slurm_jobs)] == [None]
    assert [row.output_removed_at for row in rows(cluster, attempts)] == [None]


def test_the_site_file_rest_and_the_form_set_the_same_days(cluster, admin):
    assert admin.get("/settings/retention") == DEFAULTS
    table = '[retention]\noutput_days = 30\nevents_days = "forever"\n'
    admin.post("/site/apply", file=table)
    assert table in admin.get("/site/export")
    visitor = Visitor(cluster, "admin")
    assert "for 30 days" in (page := visitor.read("/settings/retention"))
    assert "its history for ever" in page
    typed = {"output_days": " 7 ", "samples_days": "Forever", "events_days": "8"}
    assert visitor.post("/settings/retention", **typed).status_code == 303
    saved = {"output_days": 7, "samples_days": "forever", "events_days": 8}
    assert admin.get("/settings/retention") == saved
    entry = admin.items("/audit")[0]
    assert (entry["actor"], entry["action"], entry["detail"]) == (
        "admin",
        "retention.change",
        saved,
    )

    blank = visitor.post("/settings/retention", **typed | {"samples_days": ""})
    assert "whole number of days" in error_at(blank, "samples_days")
    for days in (0, -1, 36_501, 1.5, None, "never", "٣", "9" * 5000, []):
        problem = admin.refused(422, "PUT", "/settings/retention", json={"output_days": days})
        assert 'from 1 to 36,500, or "forever"' in problem["detail"]
    wrong = admin.refused(422, "POST", "/site/apply", json={"file": table.replace("30", "0")})
    assert wrong["detail"].startswith("Line 2: retention output_days must be")
    assert admin.get("/settings/retention") == saved
