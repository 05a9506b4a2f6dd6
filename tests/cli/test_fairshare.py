import csv

from tests.cli.shell import rows


def test_a_pi_runs_an_account_and_an_admin_audits_its_charges(site, shell):
    pi, name = shell.having(FAIRGATE_TOKEN=site.as_user("pi").token), "thesis #1"
    site.admin.post("/accounts", name=name, members=["owner"], pis=["pi"])

    capped = pi.out("account", "cap", name, "owner", "--memory", "64G", "--gpus", "none")
    assert capped.endswith(": memory 64 GB.\n")
    assert "not a member" in pi.fails("account", "cap", name, "outsider", "--gpus", 1)
    assert "0 of 2,500,000" in pi.out("account", "budget", name, "2.5M", "--period", "year")
    budget = pi.json("account", "budget", name, "--action", "block")
    assert (budget["billing_units"], budget["period"]) == (2.5e6, "year")

    added = shell.out("ledger", "correct", "--account", name, "--units", "1k", "--reason", "A test")
    assert added == "Added 1,000 billing units, in 1 new entry.\n"
    (entry,) = csv.DictReader(pi.out("ledger", "list", "--account", name, "--csv").splitlines())
    assert (entry["account"], entry["billing_units"]) == (name, "1000.0")
    assert shell.out("ledger", "verify").endswith("The ledger adds up.\n")

    assert pi.out("fairshare", "show", name).startswith(f"{name} has had ")
    assert "costs 28,800 billing" in pi.out("fairshare", "batch", "--hours", 2, "--cpus", 4)
    shell.run("account", "close", name)
    assert rows(pi.out("fairshare"))["thesis"][-1] == "closed"
