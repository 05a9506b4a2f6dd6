"""Announcements, the audit log and the status page."""

import csv
import io
import shutil
from datetime import timedelta

from app.status import pulses
from tests.pages.visitors import error_at


def test_an_announcement_is_on_every_page_from_its_start_until_its_end(cluster, admin, visitor):
    user = visitor("owner")
    span = {"shown_from": "now+1hour", "shown_until": "now+2hours"}
    admin.post("/announcements", text="<b>Scratch</b> is slow", level="warning", **span)
    assert "Scratch" not in user.read("/partitions")
    assert cluster.as_user("owner").items("/announcements") == []
    assert len(admin.items("/announcements")) == 1

    cluster.advance(3600)
    assert "Warning: <b>Scratch</b> is slow" in user.read("/partitions")
    cluster.advance(3600)
    assert "Scratch" not in user.read("/partitions")


def test_an_admin_announces_and_takes_down_by_form(admin, visitor):
    user, path = visitor("admin"), "/settings/announcements"
    assert "never be shown" in error_at(user.post(path, text="x", shown_until="now"), "shown_until")
    assert "not a date" in error_at(user.post(path, text="x", shown_from="soon"), "shown_from")
    assert "too long" in error_at(user.post(path, text="x" * 1001), "text")

    user.post(path, text="Power cut", level="critical")
    assert "Critical: Power cut" in user.read("/nodes")
    user.post(f"{path}/1/end")
    assert "Power cut" not in user.read("/nodes")
    admin.refused(404, "DELETE", "/announcements/1")
    actions = [each["action"] for each in admin.items("/audit", action="announcement")]
    assert actions == ["announcement.end", "announcement.create"]


def test_the_audit_log_is_filtered_paged_and_exported(cluster, admin, visitor):
    admin.post("/nodes/c1/drain", reason="A noisy fan")
    cluster.advance(86400)
    admin.post("/nodes/c2/drain", reason="Dust")
    admin.post("/accounts", name="=1+1")

    def subjects(**chosen):
        return [each["subject"] for each in admin.items("/audit", limit=1, **chosen)]

    assert subjects(actor="admin", action="node") == ["c2", "c1"]
    assert subjects(action="node.drain", subject="1") == ["c1"]
    assert subjects(action="node.drain", end="2026-03-03") == ["c1"]
    assert subjects(start="2026-03-03") == ["=1+1", "c2"]
    assert subjects(action="no") == subjects(subject="%") == []

    user = visitor("admin")
    page = user.read("/audit", action="node.drain", last="2026-03-02")
    assert ("reason A noisy fan" in page, "Dust" in page) == (True, False)
    assert "a date" in error_at(user.http.get("/audit?start=soon"), "start")
    text = user.get("/audit.csv", start="2026-03-03").text
    assert text == admin.get("/audit", start="2026-03-03", format="csv")
    rows = [*csv.DictReader(io.StringIO(text))]
    assert [row["subject"] for row in rows] == ["'=1+1", "c2"]
    assert rows[1]["detail"] == '{"reason": "Dust"}'


def beat(cluster, *names):
    with cluster.database.write() as tx:
        for name in names:
            pulses.record(tx, name)


def faults(user):
    return {
        each["name"]: each["message"] for each in user.get("/status")["checks"] if not each["ok"]
    }


def test_status_names_the_first_silent_process_and_tells_only_admins_more(cluster, admin, visitor):
    beat(cluster, "beat", "io", "schedule", "bulk")
    assert "Everything is working." in visitor("owner").read("/status")

    cluster.clock.now += timedelta(minutes=5)
    beat(cluster, "beat")
    found = faults(admin)
    assert "start celery -A workers worker -Q io" in found["Worker for io"]
    assert "while the io worker is silent" in found["Worker for bulk"]
    assert "no job starts" in found["Scheduler"]
    assert faults(cluster.as_user("owner")) == dict.fromkeys(found)
    assert "celery" not in visitor("owner").read("/status")
    assert "celery" in visitor("admin").read("/status")


def test_status_finds_faults_in_agents_the_ledger_the_data_folder_and_integrations(cluster, admin):
    admin.post("/nodes", names="n[1-2]", cpus=1, memory_mb=1)
    admin.post("/agents", nodes="n1")
    admin.post("/storage/tiers", name="vast", vast_url="https://vast.invalid", vast_secret="VAST")
    admin.post("/partitions", name="theirs", manager="slurm")
    admin.submit(time_limit_s=10)
    cluster.settle()
    cluster.clock.now += timedelta(seconds=10)
    cluster.mock.turn()
    cluster.clock.now += timedelta(hours=1)
    shutil.rmtree(cluster.runtime.blobs.root)

    found = faults(admin)
    assert "Nothing is heard of n1" in found["Agents"]
    assert "No agent is enrolled for n2" in found["Agents"]
    assert "1 h behind" in found["Ledger"]
    assert "Cannot write" in found["Data folder"]
    assert "overdue" in found["VAST for vast"]
    assert "has not reported" in found["Slurm"]
    assert "Worker for slurm" in found
