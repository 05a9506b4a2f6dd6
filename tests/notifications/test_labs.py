"""Who is told of quotas, budgets, invoices, requests and answers."""

from sqlalchemy import func, select

from app.notifications import posting
from app.notifications.models import deliveries, notifications, told
from tests.support.storage import Store
from tests.trials.pasts import crowded, tried

EVERYONE = ("admin", "committee", "pi", "owner", "student", "outsider")


def news(post):
    post.run(30)
    return {name: titles for name in EVERYONE if (titles := post.take(name))}


def test_a_quota_is_told_to_the_nearest_pi_when_nearly_full_and_when_full(cluster, post):
    store = Store(cluster)
    for account in ("project", "lab"):
        store.allocate(account, f"/{account}", 10, "2026-01-01")
    store.read("2026-01-20", {"/lab": 10})
    store.read("2026-03-01", {"/project": 8.9})
    assert news(post) == {}
    store.read("2026-03-02", {"/project": 9.3})
    assert news(post) == {"pi": ["/project on vast is 93% full"]}
    store.read("2026-03-02", {"/project": 9.6})
    assert news(post) == {}
    store.read("2026-03-02", {"/project": 10})
    assert news(post) == {"pi": ["/project on vast is full"]}


def test_a_budget_is_told_to_its_pi_and_once_it_blocks_to_its_members(cluster, post, owner):
    budget = {"billing_units": 1000, "period": "month", "action": "block"}
    cluster.as_user("pi").call("PUT", "/accounts/lab/budget", json=budget)
    owner.patch("/notifications/choices", ways={"job_ended": []})
    owner.submit(time_limit_s=850)
    cluster.advance(851)
    cluster.score()
    assert news(post) == {"pi": ["lab has spent 85% of its budget for this month"]}
    owner.submit(time_limit_s=150)
    cluster.advance(151)
    cluster.score()
    spent = ["lab has spent all of its budget for this month"]
    assert news(post) == dict.fromkeys(("admin", "pi", "owner", "student"), spent)
    post.run(31 * 86400)  # before the accounting has seen the new month
    assert news(post) == {}


def test_an_invoice_is_told_once_issued_and_so_are_its_dispute_and_the_answer(cluster, post, admin):
    Store(cluster).allocate("lab", "/lab", 1, "2026-01-01")
    review = admin.post("/invoices/months/2026-01/draft")["review"]
    assert news(post) == {}
    admin.post("/invoices/months/2026-01/issue", review=review)
    assert news(post) == {"pi": ["Invoice INV-000001 for lab has been issued"]}
    pi = cluster.as_user("pi")
    assert pi.items("/notifications")[0]["data"]["total"] == "5.00"
    pi.post("/invoices/1/disputes", reason="too much", amount="2")
    assert news(post) == {"admin": ["lab disputes 2.00 USD of invoice INV-000001"]}
    admin.post("/disputes/1/decision", uphold=True, answer="Sorry")
    upheld = "admin upheld the dispute of invoice INV-000001, with a credit of 2.00 USD"
    assert news(post) == {"pi": [upheld]}


def test_an_emergency_goes_to_those_who_may_decide_and_the_answer_to_the_lab(cluster, post, admin):
    asked = {"account": "lab", "reason": "a paper", "cpus": 1, "run_s": 60, "ends_at": "now+1day"}
    cluster.as_user("pi").post("/emergencies", **asked, users=["admin"])
    assert news(post) == {"committee": ["lab asks for 1 CPU in an emergency"]}
    cluster.as_user("committee").post("/emergencies/1/decline", answer="Not now")
    assert news(post) == {"pi": ["committee declined 1 CPU for the emergency of lab"]}


def test_an_asker_who_no_longer_runs_the_lab_is_not_told_the_answer(cluster, post, admin):
    Store(cluster)
    asked = {"account": "lab", "tier": "vast", "size_bytes": 10**12, "reason": "scans"}
    cluster.as_user("pi").post("/storage/requests", **asked)
    assert news(post) == {"admin": ["lab asks for 1 TB on vast"]}
    admin.call("PUT", "/accounts/lab/members/owner", json={"pi": True})
    admin.call("DELETE", "/accounts/lab/members/pi")
    admin.post("/storage/requests/1/refuse", answer="It is full")
    assert news(post) == {"owner": ["admin refused 1 TB on vast for lab"]}


def test_a_request_to_join_goes_to_the_pi_or_else_the_admins(cluster, post, admin):
    cluster.as_user("outsider").post("/join-requests", account="project", note="A new postdoc")
    cluster.as_user("student").post("/join-requests", account="other")
    assert news(post) == {
        "admin": ["student asks to join other"],
        "pi": ["outsider asks to join project"],
    }
    cluster.as_user("pi").post("/join-requests/1/approve")
    assert news(post) == {"outsider": ["pi approved the request of outsider to join project"]}


def test_a_proposal_goes_to_the_other_approvers_and_the_answer_to_its_author(cluster, post, admin):
    crowded(cluster)
    trial = tried(cluster, "access", cap_cpus=4)
    option = next(n for n, each in enumerate(trial["result"]["options"]) if each["changes"])
    news(post)
    title = cluster.as_user("committee").post("/proposals", trial=1, option=option)["title"]
    assert news(post) == {"admin": [f"committee proposes: {title}"]}
    admin.post("/proposals/1/reject")
    assert news(post) == {"committee": [f"admin rejected the proposal of committee: {title}"]}


def test_a_burst_of_jobs_buries_no_request_and_old_rows_are_pruned(
    cluster, post, mail, admin, monkeypatch
):
    monkeypatch.setattr(posting, "ALLOWANCE", 1)
    admin.patch("/users/admin", email="admin@example.org")
    Store(cluster)
    for _ in range(3):
        admin.submit(name="j", time_limit_s=60)
    post.advance(61)
    asked = {"account": "lab", "tier": "vast", "size_bytes": 10**12, "reason": "scans"}
    cluster.as_user("pi").post("/storage/requests", **asked)
    assert news(post) == {"admin": ["Job 1 (j) completed", "lab asks for 1 TB on vast"]}

    def rows():
        with cluster.database.read() as tx:
            tables = (notifications, deliveries, told)
            return [tx.run(select(func.count()).select_from(each)).scalar() for each in tables]

    post.run(300)
    assert rows() == [3, 1, 1]
    post.run(89 * 86400)
    assert rows() == [3, 1, 0]
    post.run(2 * 86400)
    assert rows() == [0, 0, 0]
