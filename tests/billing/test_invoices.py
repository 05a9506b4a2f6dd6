"""An invoice's life: drafted, reviewed, issued, and then only adjusted."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

from sqlalchemy import event, select

from app.billing import closing, drafting, issuing, months, task, views
from app.billing.models import invoice_lines, invoices
from app.identity.caller import OPERATOR
from app.platform.database import Database
from app.platform.errors import Conflict
from app.platform.wakeups import DirectWaker
from tests.billing.books import (
    add_tier,
    allocate,
    checked,
    figures,
    go_to,
    issue,
    preview,
    set_prices,
    total_of,
)
from tests.support.cluster import SITE


def adjustments(invoice):
    return [(each["month"], each["amount"]) for each in invoice["lines"] if each["adjustment"]]


def test_only_what_was_reviewed_is_issued_and_it_never_changes(cluster, admin):
    pi = cluster.as_user("pi")
    add_tier(cluster)
    for name in ("other", "lab", "project"):
        allocate(cluster, 2, "2026-01-01", name)
    admin.refused(409, "POST", "/invoices/months/2026-03/draft")
    go_to(cluster, "2026-03-31T23:59")
    assert admin.items("/invoices") == []
    go_to(cluster, "2026-04-01T00:00")
    assert {(each["account"], each["month"]) for each in pi.items("/invoices", limit=1)} == {
        ("lab", "2026-03"),
        ("project", "2026-03"),
    }
    reference = preview(cluster, "2026-03")["invoice"]
    thirds = [
        {"code": c, "percent": p} for c, p in zip("ABC", ("33.33", "33.34", "33.33"), strict=True)
    ]
    assert (
        "sum to 66.67"
        in pi.refused(422, "PUT", "/accounts/lab/grants", json={"grants": thirds[:2]})["detail"]
    )
    for change in (
        lambda: allocate(cluster, 4, "2026-03-01"),
        lambda: pi.call("PUT", "/accounts/lab/grants", json={"grants": thirds}),
    ):
        seen = {
            route: admin.get(route)["review"]
            for route in (f"/invoices/{reference}", "/invoices/months/2026-03")
        }
        change()
        task.run(cluster.database)
        for route, review in seen.items():
            refusal = admin.refused(409, "POST", f"{route}/issue", json={"review": review})
            assert "changed since" in refusal["detail"]
    review = admin.get(f"/invoices/{reference}")["review"]
    first = admin.post(f"/invoices/{reference}/issue", review=review)
    admin.refused(409, "POST", f"/invoices/{reference}/issue", json={"review": review})
    assert (first["reference"], first["total"]) == ("INV-000001", "20.00")
    assert [each["amount"] for each in first["grants"]] == ["6.67", "6.67", "6.66"]
    assert {name: each["number"] for name, each in issue(cluster, "2026-03").items()} == {
        "other": 2,
        "project": 3,
    }

    def as_issued():
        pdf = admin.send("GET", "/invoices/1/export").content
        return checked(admin, "INV-000001"), admin.get("/invoices/1/lines/1"), pdf

    before = as_issued()
    allocate(cluster, 9, "2026-03-01")
    pi.call("PUT", "/accounts/lab/grants", json={"grants": []})
    admin.patch("/accounts/lab", description="Renamed", pis=[], parent="other", closed=True)
    admin.post("/site/apply", file='[site]\nname = "New"\ntimezone = "Asia/Tokyo"')
    admin.post("/invoices/months/2026-03/draft")
    assert as_issued() == before
    assert pi.items("/invoices") == []
    refusal = admin.send("POST", "/site/apply", json={"file": '[site]\ncurrency = "JPY"'})
    assert "currency cannot change" in refusal.json()["detail"]


def test_late_data_and_disputes_are_adjusted_exactly_once(make_cluster):
    cluster = make_cluster(demo=True)
    admin, pi = cluster.as_user("admin"), cluster.as_user("pi")
    add_tier(cluster, "31")
    allocate(cluster, 1, "2026-03-01")
    set_prices(cluster, cpu_hour="2")
    for name in ("owner", "teammate"):
        cluster.as_user(name).submit(time_limit_s=3600)
    go_to(cluster, "2026-04-02T00:00")
    assert issue(cluster, "2026-03")["lab"]["total"] == "35.00"

    allocate(cluster, 3, "2026-03-30")
    allocate(cluster, 1, "2026-03-31", "other")
    task.run(cluster.database)
    admin.post("/ledger/corrections", job="2", reason="A bad node")
    route = "/invoices/INV-000001/disputes"
    assert (
        "Only 4.00 USD"
        in pi.refused(422, "POST", route, json={"reason": "x", "line": 2, "amount": 5})["detail"]
    )
    assert (
        "2 decimals"
        in pi.refused(422, "POST", route, json={"reason": "x", "amount": "0.001"})["detail"]
    )
    pi.post(route, reason="Down for a week", line=1, amount="7")
    assert pi.post(route, reason="And the rest")["amount"] == "28.00"
    pi.refused(409, "POST", route, json={"reason": "More"})
    admin.post("/disputes/1/decision", uphold=True, credit="5", answer="For five days")
    admin.post("/disputes/2/decision", uphold=False, answer="No")
    admin.refused(409, "POST", "/disputes/1/decision", json={"uphold": True, "answer": "Again"})
    task.run(cluster.database)
    coming = preview(cluster, "2026-04")["adjustments"]
    assert [each["amount"] for each in coming] == ["4.00", "-2.00", "-5.00"]
    # With no invoice for the latest month yet, a lab gets one, and not an adjustment.
    assert issue(cluster, "2026-03")["other"]["total"] == "1.00"

    go_to(cluster, "2026-06-01T00:00")
    may = issue(cluster, "2026-05")[
        "lab"
    ]  # out of order, while April's draft holds the adjustments
    april = issue(cluster, "2026-04")["lab"]
    assert (adjustments(may), total_of(coming)) == ([], -3)
    assert adjustments(april) == [("2026-03", each["amount"]) for each in coming]
    assert [
        each["first_day"]
        for each in admin.items(f"/invoices/{april['reference']}/lines/2")
        if each["amount"][0] != "-"
    ] == ["2026-03-30", "2026-03-31"]
    refund = admin.items(f"/invoices/{april['reference']}/lines/3")
    assert [(each["job"], each["user"]) for each in refund] == [("2", "teammate")]
    assert preview(cluster, "2026-06")["adjustments"] == []

    # A mistaken allocation is taken back from a lab that has since closed.
    mistake = admin.items("/storage/allocations", account="other")[0]
    admin.call("DELETE", f"/storage/allocations/{mistake['id']}")
    admin.patch("/accounts/other", closed=True)
    go_to(cluster, "2026-07-01T00:00")
    june = issue(cluster, "2026-06")
    assert (adjustments(june["lab"]), june["other"]["total"]) == ([], "-63.00")
    owed = sum(Decimal(preview(cluster, f"2026-0{n}")["total"]) for n in (3, 4, 5, 6)) - 5
    revenue = admin.items("/revenue")
    assert total_of(revenue, "issued") == total_of(admin.items("/invoices"), "total") == owed
    assert (
        sum(total_of(revenue, kind) for kind in ("storage", "compute", "fees", "adjustments"))
        == owed
    )


def test_an_invoice_may_have_50_disputes_open(cluster, admin):
    add_tier(cluster, "31")
    allocate(cluster, 1, "2026-03-01")
    go_to(cluster, "2026-04-02T00:00")
    route = f"/invoices/{issue(cluster, '2026-03')['lab']['reference']}/disputes"
    asked = {"reason": "Too much", "amount": "0.01"}
    for _ in range(50):
        admin.post(route, **asked)
    assert "50 open disputes" in admin.refused(409, "POST", route, json=asked)["detail"]
    admin.post("/disputes/1/decision", uphold=False, answer="It was right")
    assert admin.post(route, **asked)["state"] == "open"


def test_a_dispute_and_a_correction_together_refund_no_more_than_was_paid(cluster, admin):
    add_tier(cluster, "31")
    set_prices(cluster, lab_month="31")
    for name in ("other", "lab"):
        allocate(cluster, 1, "2026-03-01", name)
    go_to(cluster, "2026-04-02T00:00")
    march = issue(cluster, "2026-03")
    assert [each["number"] for each in admin.items("/invoices", limit=1)] == [2, 1]
    for number, (name, credit) in enumerate((("lab", "31"), ("other", "0")), 1):
        admin.post(f"/invoices/{march[name]['reference']}/disputes", reason="Given back", line=1)
        admin.post(f"/disputes/{number}/decision", uphold=True, credit=credit, answer="So it was")
    go_to(cluster, "2026-05-02T00:00")
    april = issue(cluster, "2026-04")
    assert [adjustments(april[name]) for name in march] == [[("2026-03", "-31.00")], []]

    # Of March's 31.00 for storage, 10.00 is now owed, and the lab's credit covers only that.
    for name in march:
        admin.post("/storage/allocations/end", tier="vast", path=f"/{name}", ends_on="2026-03-11")
    go_to(cluster, "2026-06-02T00:00")
    may, ended = issue(cluster, "2026-05"), [("2026-03", "-21.00"), ("2026-04", "-31.00")]
    assert adjustments(may["other"]) == ended
    assert adjustments(may["lab"]) == [ended[0], ("2026-03", "21.00"), ended[1]]
    assert may["other"]["lines"][1]["remark"] == "Adjustment for March 2026; 11 to 31 Mar"


def test_a_month_from_before_the_site_is_billed_only_when_an_admin_drafts_it(make_cluster):
    cluster = make_cluster(SITE.replace("[site]", '[site]\ncurrency = "JPY"'))
    admin = cluster.as_user("admin")
    add_tier(cluster, "700.5")
    allocate(cluster, 1, "2025-12-01")
    go_to(cluster, "2026-04-01T00:00")
    assert figures(issue(cluster, "2026-03")["lab"]) == [("Storage allocated on vast", "1", "701")]
    assert [each["total"] for each in admin.post("/invoices/months/2025-12/draft")["drafts"]] == [
        "701"
    ]
    assert [each["month"] for each in admin.items("/invoices")] == ["2026-03", "2025-12"]

    task.run(cluster.database)
    statements = []
    event.listen(
        cluster.database.engine, "before_cursor_execute", lambda *each: statements.append(each[2])
    )
    task.run(cluster.database)
    assert {each.split()[0] for each in statements} <= {"BEGIN", "SELECT"}
    assert len(statements) < 15


def test_a_plan_made_before_an_issue_is_not_stored(cluster):
    add_tier(cluster)
    allocate(cluster, 1, "2026-03-01")
    go_to(cluster, "2026-04-01T00:00")
    allocate(cluster, 2, "2026-03-01")
    with cluster.database.write() as tx:
        closing.notice(tx)
    with cluster.database.read() as tx:
        plan = drafting.plan(tx, drafting.owing(tx))
    admin, route = cluster.as_user("admin"), "/invoices/months/2026-03"
    admin.post(f"{route}/issue", review=admin.get(route)["review"])
    with cluster.database.write() as tx:
        assert not drafting.store(tx, plan)
    go_to(cluster, "2026-05-01T00:00")
    assert checked(admin, "1")["total"] == "5.00"
    assert adjustments(issue(cluster, "2026-04")["lab"]) == [("2026-03", "5.00")]


def test_an_account_that_cannot_be_worked_out_is_named_and_holds_up_no_other(cluster, admin):
    add_tier(cluster)
    for name in ("lab", "other"):
        allocate(cluster, 1, "2026-03-01", name)
    go_to(cluster, "2026-04-01T00:00")
    damaged = issue(cluster, "2026-03")["lab"]
    with cluster.database.write() as tx:
        its = select(invoices.c.id).filter_by(number=damaged["number"]).scalar_subquery()
        tx.run(invoice_lines.update().filter_by(invoice_id=its).values(unit_price="?"))
    allocate(cluster, 2, "2026-03-01", "other")
    go_to(cluster, "2026-05-01T00:00")
    april = admin.get("/invoices/months/2026-04")
    assert april["pending"] == ["lab"]
    assert [(each["account"], each["total"]) for each in april["drafts"]] == [("other", "15.00")]


def test_workers_that_close_and_issue_one_month_at_once_make_one_gapless_set(
    cluster, admin, monkeypatch
):
    labs, workers = [f"lab{n:02}" for n in range(12)], 4
    add_tier(cluster)
    for name in labs:
        admin.post("/accounts", name=name)
        allocate(cluster, 1, "2026-03-01", name)
    cluster.advance(31 * 86400)
    monkeypatch.setattr(task, "_ACCOUNTS_AT_ONCE", 4)
    together, march = Barrier(workers), months.parse("2026-03")

    def work(number):
        with contextlib.closing(
            Database(cluster.settings.database_url, DirectWaker(), cluster.clock)
        ) as own:
            together.wait(30)
            task.run(own)
            together.wait(30)
            with own.read() as tx:
                drafts = views.whole(tx, views.drafts_of(tx, march))
            together.wait(30)
            won = 0
            for draft in drafts[:: 1 if number % 2 else -1]:
                try:
                    with own.write() as tx:
                        issuing.issue(tx, OPERATOR, draft.reference, draft.review)
                    won += 1
                except Conflict:
                    pass
            return len(drafts), won

    with ThreadPoolExecutor(workers) as pool:
        seen, won = zip(*pool.map(work, range(workers)), strict=True)
    assert (set(seen), sum(won)) == ({len(labs)}, len(labs))
    made = admin.items("/invoices")
    assert sorted((each["account"], each["total"]) for each in made) == [(n, "5.00") for n in labs]
    assert sorted(each["number"] for each in made) == list(range(1, len(labs) + 1))
