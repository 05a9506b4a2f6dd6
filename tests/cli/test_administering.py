import tomllib

import pytest

from tests.cli.shell import rows
from tests.support.rest import Rest

pytestmark = pytest.mark.long


def test_nodes_and_partitions_say_which_are_simulated(shell):
    nodes, partitions = rows(shell.out("nodes")), rows(shell.out("partitions"))
    assert nodes["g2"] == ["idle", "linux", "0/8", "0/64", "0/4", "a100", "simulated"]
    assert partitions["gpu"] == ["2", "16/16", "8/8", "0", "none", "simulated"]
    assert "simulated" not in nodes["here"] + partitions["local"]


def test_nodes_are_added_drained_resumed_and_retired_by_host_list(site, shell):
    shell.run("node", "add", "x[1-3]", "--cpus", 2, "--memory", "1.5G", "--os", "windows,linux")
    shell.run("node", "drain", "x[1-2]", "--reason", "[red]fan[/red]")
    assert "[red]fan[/red]" in shell.out("node", "show", "x2")
    assert shell.json("node", "resume", "x1")["state"] == "down"
    assert shell.out("node", "retire", "x2", "x3", "--reason", "sold") == (
        "x2 is retired.\nx3 is retired.\n"
    )
    [left] = site.admin.items("/nodes", name="x")
    assert (left["name"], left["memory_mb"], left["os"]) == ("x1", 1536, "windows")


def test_a_user_is_added_changed_and_given_ways_to_sign_in(site, shell):
    shell.run("user", "add", "newcomer", "--account", "other", "--unix-name", "new")
    user = shell.json("user", "change", "newcomer", "--role", "committee", "--unix-name", "")
    assert (user["role"], user["unix_name"]) == ("committee", None)
    assert rows(shell.out("user", "list"))["newcomer"] == ["committee", "other"]
    assert shell.out("user", "link", "newcomer").startswith(f"{site.url}/sign-in/fg_")

    shell.run("user", "password", "newcomer", stdin="first password\n")
    token = site.admin.post("/sign-in", name="newcomer", password="first password")["token"]
    theirs = shell.having(FAIRGATE_TOKEN=token)
    theirs.run("user", "password", stdin="first password\nsecond password\n")
    site.admin.post("/sign-in", name="newcomer", password="second password")
    assert "admin" in theirs.fails("user", "add", "another")


def test_accounts_are_listed_as_a_tree_and_their_names_may_be_odd(shell):
    name = "R&D #1?"
    shell.run("account", "add", name, "--parent", "project", "--member", "owner", "--pi", "pi")
    changes = ("--shares", 5, "--add-member", "student", "--remove-member", "pi")
    account = shell.json("account", "change", name, *changes)
    assert (account["shares"], account["members"], account["pis"]) == (5, ["owner", "student"], [])
    names = [line[:11].rstrip() for line in shell.out("account", "list").splitlines()]
    assert names[names.index("lab") :][:4] == ["lab", "  project", f"    {name}", "other"]


def test_a_token_works_until_it_is_revoked(site, shell):
    holder = Rest(site.http, shell.out("token", "create", "cron", "--expires-in", "30d").strip())
    assert holder.get("/me")["name"] == "admin"
    listed = rows(shell.out("token", "list"))
    [number] = [number for number, row in listed.items() if row[0] == "cron"]
    assert "never" not in listed[number]
    shell.run("token", "revoke", number)
    holder.refused(401, "GET", "/me")


def test_an_exported_site_applies_as_no_change(shell):
    exported = shell.out("site", "export")
    assert tomllib.loads(exported)["site"]["name"] == "Test site"
    assert shell.json("site", "apply", "-", stdin=exported)["differences"] == []


def test_a_site_file_is_shown_first_and_a_terminal_is_asked(site, shell):
    def apply(shares, *flags, typed=None):
        (shell.folder / "s.toml").write_text(f'[[accounts]]\nname = "zoo"\nshares = {shares}\n')
        command = ("site", "apply", "s.toml", *flags)
        if typed is None:
            return shell.out(*command)
        return shell.on_terminal(*command, typed=typed)[1]

    def shares():
        return {each["name"]: each["shares"] for each in site.admin.items("/accounts")}.get("zoo")

    assert "+ account zoo\n    shares = 2\n" in apply(2, "--dry-run")
    assert "Nothing was changed" in apply(2, typed="\n")
    assert shares() is None
    apply(2, typed="y\n")
    assert "~ account zoo\n    shares = 2 -> 3\n" in apply(3)
    assert "[y/N]" not in apply(4, "--yes", typed="")
    assert shares() == 4


def test_a_bad_site_file_is_refused_with_its_line(shell):
    (shell.folder / "bad.toml").write_text('[[nodes]]\nnames = "n1"\nmemory = 8G\n')
    assert "bad.toml: Line 3" in shell.fails("site", "apply", "bad.toml")


def test_an_empty_site_file_is_not_taken_for_agreement(shell):
    assert "The file is empty" in shell.fails("site", "apply", "-", stdin="\r\n")


def test_an_agents_token_is_alone_on_stdout(site, shell):
    site.admin.post("/nodes", names="rack[1-2]", cpus=1, memory_mb=1024)
    out, err = shell.run("agent", "enrol", "rack[1-2]", "--name", "rack")
    assert (out[:3], len(out.split())) == ("fg_", 1)
    assert f"fairgate-agent --url {site.url}" in err
    assert out.strip() not in err
    shell.run("agent", "revoke", "rack")
    listed = rows(shell.out("agent", "list"))["rack"]
    assert listed[-2:] == ["never", "revoked"]
