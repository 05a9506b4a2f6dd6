import os

from tests.cli.shell import rows
from tests.cli.stand_in import stand_in


def test_the_queue_lists_active_jobs_unless_asked_for_all(site, shell):
    ended = site.admin.wait(site.admin.submit(name="listed"))
    held = site.admin.submit(name="listed", hold=True)
    active = rows(shell.out("jobs", "--me", "--name", "listed"))
    assert list(active) == ["JOB", held["label"]]
    assert active[held["label"]][:5] == ["listed", "admin", "cpu", "held", "simulated:"]
    page = shell.json("jobs", "--all", "--name", "listed")
    assert ([job["id"] for job in page["items"]], page["next"]) == ([held["id"], ended["id"]], None)


def test_a_long_list_is_fetched_page_by_page(site, shell):
    array = site.admin.submit(array="1-1003", hold=True)["array_id"]
    page = shell.json("jobs", "--array", array, "--limit", 1002)
    site.admin.post(f"/jobs/{array}/cancel")
    assert [job["array_index"] for job in page["items"]] == list(range(1003, 1, -1))
    assert page["next"]


def test_a_name_is_shown_as_text_and_cut_only_on_a_terminal(site, shell):
    name = "[bold]wide\u202e" + "名" * 60
    job = site.admin.submit(name=name, hold=True)
    assert name.replace("\u202e", r"\u202e") in shell.out("jobs", "--name", "[bold]wide")
    assert name.replace("\u202e", r"\u202e") in shell.out("show", job["id"])
    _, shown = shell.on_terminal("jobs", "--name", "[bold]wide")
    assert max(len(line) + line.count("名") for line in shown.splitlines()) == 80
    assert "simulated" in shown


def test_an_escape_in_a_message_does_not_reach_the_terminal(shell):
    assert shell.fails("show", "\x1b[2J?#") == "fairgate: There is no job \\x1b[2J?#.\n"
    assert "not a name or an id" in shell.fails("show", "1/script")


def test_several_jobs_are_controlled_at_once_and_one_refusal_stops_none(site, shell):
    first, second = (site.admin.submit(begin="now+1hour")["id"] for _ in range(2))
    assert [job["state"] for job in shell.json("hold", first, second)["items"]] == ["held"] * 2
    assert shell.json("release", first)["state"] == "pending"
    out, err = shell.run("cancel", first, 999_999, second, status=1)
    assert out == f"Cancelled job {first}.\nCancelled job {second}.\n"
    assert err == "fairgate: There is no job 999999.\n"
    assert site.admin.job(second)["state"] == "cancelled"


def test_output_is_followed_live_and_byte_for_byte(site, shell):
    gate = shell.folder / "gate"
    os.mkfifo(gate)
    job = site.admin.submit(rf"echo first; cat {gate}; printf '\377\033[1m\r'", partition="local")
    process = shell.start("output", job["id"], "--follow")
    assert process.stdout.readline() == b"first\n"
    gate.write_text("")
    assert process.communicate() == (b"\xff\x1b[1m\r", b"")
    assert shell.json("output", job["id"], "--offset", 7) == {
        "output": "\x1b[1m\r",
        "next_offset": 12,
        "attempt": 1,
        "complete": True,
    }


def test_following_outlasts_an_outage_and_starts_again_after_a_requeue(bare):
    def piece(data, end, attempt, complete="false"):
        headers = {"X-Next-Offset": end, "X-Attempt": attempt, "X-Output-Complete": complete}
        return 200, headers, data

    answers = [
        piece(b"one\n", 4, 1),
        None,
        (503, {}, b""),
        piece(b"n\n", 6, 2, "true"),
        piece(b"again\n", 6, 2, "true"),
    ]
    with stand_in(lambda request: answers.pop(0)) as (url, requests):
        out, err = bare.having(FAIRGATE_URL=url, FAIRGATE_TOKEN="fg_any").run("output", "-f", 1)
    assert out == "one\nagain\n"
    assert "requeued" in err
    assert "offset=0&" in requests[-1].path


def test_usage_is_grouped_and_bounded_as_asked(site, shell):
    job = site.admin.wait(site.admin.submit(partition="gpu", gpus=1, time_limit_s=1))
    assert "is simulated" in shell.run("output", job["id"])[1]
    items = shell.json("usage", "--group-by", "user,gpu_type")["items"]
    [used] = [item for item in items if item["gpu_type"] == "a100"]
    assert (used["user"], used["gpu_seconds"] >= 1) == ("admin", True)
    assert rows(shell.out("usage", "--end", "2020-01-01"))["lab"] == ["0.00"] * 3
