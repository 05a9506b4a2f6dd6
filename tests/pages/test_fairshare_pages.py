"""A lab's standing, its calculators and management, and the ledger."""

import csv
import html
import re

import pytest
from sqlalchemy import update

from app.accounting.models import usage_days
from app.pages.rendering import lab_link
from tests.pages.visitors import error_at, value_of, words

HOUR = 3600
ODD = "=R&D <i>#1? 50%"


@pytest.fixture
def used(cluster):
    """Two members of `lab` have each run a job for an hour."""
    cluster.as_user("owner").submit(name="<i>big", partition="gpu", gpus=2, time_limit_s=HOUR)
    cluster.as_user("teammate").submit(name="small", time_limit_s=HOUR)
    for _ in range(2):
        cluster.settle()
        cluster.advance(HOUR)
        cluster.charge()
        cluster.score()


def rows_of(response):
    return list(csv.DictReader(response.text.splitlines()))


def test_a_pi_sees_the_whole_lab_and_others_only_its_totals(cluster, visitor, used):
    pi, outsider = visitor("pi"), visitor("outsider")
    sentence = cluster.as_user("pi").get("/fairshare/lab")["sentence"]
    page = pi.get("/fairshare")
    assert sentence in words(page)
    assert sentence in pi.read("/")
    assert all(text in words(page) for text in ("<i>big", "teammate", "a100", "Over its share"))
    assert page.text.count('<svg role="img"') == 2
    for address in set(re.findall(r'href="([^"]*\.csv[^"]*)"', page.text)):
        assert rows_of(pi.get(html.unescape(address))), address

    assert "other has had 0%" in outsider.read("/fairshare")
    seen = outsider.read("/fairshare/lab")
    assert sentence in seen
    assert not any(text in seen for text in ("big", "teammate", "Manage"))
    for address in ("/fairshare/lab/user.csv", "/fairshare/lab/jobs.csv", "/ledger.csv"):
        assert rows_of(outsider.get(address)) == []
    assert "not in a lab" in visitor("committee").read("/fairshare")

    assert "Nothing ran" in pi.read("/fairshare", **{"from": "2001-01-01", "to": "2001-01-31"})
    backwards = "?from=2001-02-01&to=2001-01-01"
    assert "ends before" in error_at(pi.http.get(f"/fairshare/lab{backwards}"), "to")
    assert pi.http.get(f"/fairshare/lab/user.csv{backwards}").status_code == 422
    assert "Did you mean other?" in error_at(pi.http.get("/fairshare?account=othr"), "account")

    asked = {"batch-time_s": "2", "batch-cpus": "4", "hardware-cpus": "8", "shares-score": ""}
    answers = pi.read("/fairshare/lab/calculators", **asked, **{"recovery-score": "0.5"})
    for said in ("costs 28,800 billing", "That adds", "reaches 0.5 in", "score of 0.5"):
        assert said in answers
    wrong = {"batch-memory_mb": "lots", "hardware-cpus": "-1", "shares-score": "2"}
    refused = pi.http.get("/fairshare/lab/calculators", params=wrong)
    for name, typed in wrong.items():
        assert error_at(refused, name)
        assert f'value="{typed}"' in refused.text


def test_a_pi_manages_members_sub_accounts_and_the_budget(cluster, visitor):
    pi, rest = visitor("pi"), cluster.as_user("pi")

    def post(account, page, **fields):
        response = pi.post(lab_link(account, page), **fields)
        assert response.status_code == 303, words(response)
        return pi.get(response.headers["location"])

    post("lab", "accounts", new_name=ODD, new_shares="3", new_pis="owner")
    post(ODD, "members", user="outsider", memory_mb="64G", gpus="2")
    editing = pi.get(lab_link(ODD, "manage", member="outsider"))
    assert value_of(editing, "memory_mb") == "64G"
    post(ODD, "members", user="outsider", editing="1", memory_mb="64G", gpus="")
    member = rows_of(pi.get(lab_link(ODD, "members.csv")))[0]
    assert (member["user"], member["memory_mb"], member["gpus"]) == ("outsider", "65536", "")
    post(ODD, "members/outsider/remove")
    post(ODD, "settings", shares="5", parent="project", pis="teammate")
    assert "Reopen" in words(post(ODD, "close"))
    (made,) = (each for each in rest.items("/accounts") if each["name"] == ODD)
    assert (made["parent"], made["shares"], made["pis"]) == ("project", 5, ["teammate"])
    assert made["members"] == ["owner", "teammate"]
    post(ODD, "reopen")
    assert "<i>#1" not in pi.get(lab_link(ODD)).text
    assert f"'{ODD}" in [row["account"] for row in rows_of(pi.get("/fairshare/lab/tree.csv"))]
    returning = cluster.browser().get(lab_link(ODD)).headers["location"]
    assert "%25231%253F" in returning

    saved = post("lab", "budget", billing_units="2.5M", period="year", action="block")
    assert "2.5 M billing units a year" in words(saved)
    assert "no budget" in words(post("lab", "budget/remove"))

    for account, page, name, fields in (
        ("lab", "members", "user", {"user": "nobody"}),
        ("lab", "members", "cpus", {"user": "owner", "cpus": "-1"}),
        ("lab", "budget", "billing_units", {"billing_units": "plenty"}),
        ("lab", "accounts", "new_shares", {"new_name": "new", "new_shares": "-1"}),
        ("project", "settings", "parent", {"shares": "1", "parent": ODD}),
    ):
        refused = pi.post(lab_link(account, page), **fields)
        assert error_at(refused, name)
        assert value_of(refused, name) == fields[name]

    for number in range(45):
        rest.post("/accounts", name=f"part-{number:02}", parent="lab")
    tree = pi.read("/fairshare/part-44").partition("The account tree")[2]
    assert "of 49 accounts" in tree
    assert "part-44" in tree
    assert "part-43" not in tree


def test_an_admin_reads_corrects_and_verifies_the_ledger(cluster, visitor, used):
    admin = visitor("admin")
    assert error_at(admin.post("/ledger/corrections", label="1", reason=" "), "reason")
    assert error_at(admin.post("/ledger/corrections", label="99", reason="A fault"), "label")
    made = admin.post("/ledger/corrections", label="1", reason="=A <i>fault")
    assert "=A <i>fault" in admin.read(made.headers["location"])
    entries = rows_of(admin.get("/ledger.csv", job="1"))
    assert entries[0]["reason"] == "'=A <i>fault"
    assert sum(float(each["billing_units"]) for each in entries) == pytest.approx(0)
    for name in ("account", "job", "kind", "from"):
        assert error_at(admin.http.get("/ledger", params={name: "none"}), name)

    assert "The ledger adds up" in words(admin.post("/ledger/verify"))
    with cluster.database.write() as tx:
        tx.run(update(usage_days).values(units_per_s=1))
    assert "usage_days has" in words(admin.post("/ledger/verify"))
    cluster.as_user("admin").post("/ledger/rebuild")


def test_the_preview_the_policy_and_usage_say_what_jobs_are_charged(cluster, visitor):
    cluster.as_user("admin").call(
        "PUT",
        "/policy",
        json={
            "fairshare": {"half_life_s": "3d"},
            "partitions": {"gpu": {"weights": {"cpu": 2}}, "local": {"charge_factor": 0}},
            "qos": {"spare": {"preemptible": True}},
        },
    )
    owner = visitor("owner")
    for said in (owner.read("/policy"), owner.read("/usage")):
        for term in ("In gpu: 2 per CPU", "in local are free", "preemptible job pays 50%"):
            assert term in said
    assert "3 d" in owner.read("/policy")
    script = "#!/bin/sh\n#SBATCH -t 10 -a 1-3\ntrue"
    quoted = words(owner.post("/jobs/new", script=script, preview="1"))
    assert "1,800" in quoted
    assert "score from 1.00 to 0.25" in quoted
