"""The limits that the docs state, each with input far past it. `test_limits.py` runs these."""

import gzip
from collections.abc import Callable
from itertools import repeat
from typing import NamedTuple

from app.cli import inputs
from app.client.errors import Failure
from app.formats.script import MAX_SCRIPT_BYTES
from app.protocol import FILE_ORDER_PATH, FILE_WATCH_PATH
from tests.guards import crowding
from tests.guards.crowding import among_many_jobs, from_a_job, one_more_password, one_too_many
from tests.guards.excess import (
    MIB,
    directive,
    endless,
    endless_folder,
    endless_job,
    history,
    huge_file,
    job,
    numbered,
    readings,
    report,
    sending,
    sheet,
    shim_flags,
    site_file,
    storage_file,
    template,
    trace,
    windows_arguments,
)
from workers.agent.boot import config
from workers.agent.errors import FatalError
from workers.agent.files import disk

FULL = 8 * MIB - 1000
"""As much as a request can carry."""


class Limit(NamedTuple):
    page: str
    stated: str
    """The page's words for it."""
    case: Callable
    said: str | None = None
    """The refusal's words, where those differ."""


_USE = b"path,date,used (TB)\n"
_SWF = b"; MaxProcs: 8\n"
_TREE = "POST /fairshare/calculate"
_URGENT = {"account": "lab", "reason": "a", "cpus": 1, "run_s": 1, "ends_at": "now+1hour"}
_SPACE = {"account": "lab", "tier": "vast", "size_bytes": 1}
_BAD_RULE = {"allow_accounts": [0] * 10_000}
_GRANT = {"code": "a", "percent": "1"}
_WINDOW = {"maintenance": True, "duration_s": 60}
_TRIAL = {"question": "max_time"}
_GUESSING = "Too many wrong passwords"

LIMITS = {
    "body": Limit("rest", "8 MiB", sending("POST /jobs", lambda: b" " * 64 * MIB)),
    "body in pieces": Limit("rest", "8 MiB", sending("POST /jobs", lambda: repeat(b" " * MIB, 32))),
    "signing in": Limit("rest", "64 KiB", sending("POST /sign-in", lambda: b" " * FULL)),
    "address": Limit("rest", "8,192 bytes", sending("GET /jobs", params={"name": "a" * 60_000})),
    "page": Limit("rest", "1,000", sending("GET /jobs", params={"limit": 10**30})),
    "idempotency key": Limit(
        "rest",
        "255 characters",
        sending("POST /jobs", lambda: {"script": "a"}, headers={"Idempotency-Key": "k" * 60_000}),
    ),
    "script": Limit("rest", "1 MiB", job("script", lambda: "#" * FULL), "1,048,576"),
    "script's bytes": Limit("rest", "1 MiB", job("script", lambda: "\u20ac" * MIB)),
    "variables": Limit("rest", "5,000", job("environment", lambda: dict.fromkeys(range(600_000)))),
    "arguments": Limit("rest", "5,000", job("arguments", lambda: [0] * (FULL // 2))),
    "environment": Limit("rest", "512 KiB", job("arguments", lambda: ["a" * 99_000] * 80)),
    "one argument": Limit("rest", "100,000 bytes", job("arguments", lambda: ["a" * FULL])),
    "array": Limit("rest", "100,000 tasks", job("array", lambda: "0-4000000," * 10_000)),
    "name": Limit("rest", "200", job("name", lambda: "a" * FULL)),
    "time limit": Limit("rest", "316,224,000", job("time_limit_s", lambda: 10**4000)),
    "tree": Limit("rest", "50,000", sending(_TREE, lambda: {"users": [0] * (FULL // 2)})),
    "a body full of faults": Limit(
        "rest",
        "8 MiB",
        sending("PUT /policy", lambda: {"partitions": dict.fromkeys(range(400), _BAD_RULE)}),
        "should be a valid string",
    ),
    "directives": Limit("job-scripts", "1,000 lines", directive("", "\n#SBATCH", 100_000)),
    "directives' text": Limit("job-scripts", "262,144 characters", directive("", "'' ", 300_000)),
    "one option": Limit("job-scripts", "20 uses", directive("-", "H", 250_000), "20 times"),
    "name in a script": Limit("job-scripts", "200", directive("-J ", "a", 250_000)),
    "comment": Limit("job-scripts", "1,024", directive("--comment=", "a", 250_000)),
    "output path": Limit("job-scripts", "4,096", directive("-o ", "%j", 125_000)),
    "export": Limit("job-scripts", "100,000 characters", directive("--export=", "a,", 125_000)),
    "nodes": Limit("job-scripts", "100,000", directive("-N ", "9", 250_000)),
    "tasks": Limit("job-scripts", "1,000,000", directive("-n ", "9", 250_000)),
    "CPUs": Limit("job-scripts", "65,533", directive("-c ", "9", 250_000)),
    "time": Limit("job-scripts", "316,224,000", directive("-t 2000weeks")),
    "memory": Limit("job-scripts", "1,024T", directive("--mem=", "9", 60, "T")),
    "array index": Limit("job-scripts", "4,000,000", directive("-a 0-", "9", 250_000)),
    "array's text": Limit("job-scripts", "100,000", job("array", lambda: "1," * MIB)),
    "hosts": Limit("job-scripts", "100,000 names", directive("-w n", "[1-999999999]", 20)),
    "hosts one by one": Limit(
        "job-scripts", "100,000 names", job("node_list", lambda: "n," * 500_000)
    ),
    "host name": Limit("job-scripts", "255 characters", directive("-w n", "[1]", 80_000)),
    "dependency": Limit("job-scripts", "10,000 jobs", directive("-d afterok", ":1", 125_000)),
    "dependency's text": Limit("job-scripts", "100,000", job("dependency", lambda: "a" * FULL)),
    "constraint": Limit("job-scripts", "1,024 characters", directive("-C a", "&a", 125_000)),
    "alternatives": Limit(
        "job-scripts", "64 alternatives", directive("-C a" + numbered("&(a{0}|b{0})", 90))
    ),
    "parentheses": Limit("job-scripts", "8 levels", directive("-C ", "(", 1000), "8 deep"),
    "jobs at once": Limit(
        "finding-jobs",
        "5,000",
        sending("POST /jobs/actions", lambda: {"action": "hold", "jobs": [1] * (FULL // 2)}),
    ),
    "wait": Limit("scripting", "100", sending("GET /jobs/1/wait", params={"timeout_s": 10**9})),
    "inputs": Limit("files", "200", job("inputs", lambda: ["a"] * (FULL // 4))),
    "inputs' text": Limit("files", "20,000 characters", job("inputs", lambda: ["a" * 4096] * 200)),
    "results": Limit("files", "50", job("results", lambda: ["a"] * (FULL // 4))),
    "files of an upload": Limit(
        "files",
        "20,000",
        sending("POST /files/uploads", lambda: {"name": "a", "files": [0] * (FULL // 2)}),
    ),
    "template's fields": Limit("templates", "20", template(fields=[{}] * 100_000)),
    "template's flags": Limit("templates", "50", template(flags=["-H"] * 100_000)),
    "template's script": Limit("templates", "64 KiB", template(script="a" * MIB), "65,536"),
    "template's value": Limit(
        "templates", "2,000", template(fields=[{"name": "a", "default": "a" * MIB}])
    ),
    "site file": Limit("site-file", "4 MiB", site_file(lambda: "#" * FULL), "4,194,304"),
    "site's nodes": Limit(
        "site-file",
        "100,000 nodes",
        site_file(lambda: numbered('[[nodes]]\nnames="r{}n[1-99999]"\ncpus=1\nmemory=1\n', 5000)),
    ),
    "key of a site file": Limit("site-file", "20 parts", site_file(lambda: "a." * MIB + "a=1")),
    "applications": Limit(
        "software", "2,000", site_file(lambda: numbered('[[software]]\nname="a{}"\n', 10_000))
    ),
    "backfill depth": Limit(
        "policy", "10,000", sending("PUT /policy", lambda: {"backfill_depth": 10**18})
    ),
    "limits in a dump": Limit(
        "policy",
        "1,000",
        sending(
            "POST /imports/slurm",
            lambda: {"file": "Parent - 'lab'\n" + numbered("User - 'u{}':MaxJobs=1\n", 30_000)},
        ),
    ),
    "roster": Limit("people", "20,000 people", sending("POST /roster", lambda: b"a\n" * 3 * MIB)),
    "roster's line": Limit(
        "people", "65,536 characters", sending("POST /roster", lambda: b"," * FULL)
    ),
    "announcement": Limit(
        "operating-pages", "1,000", sending("POST /announcements", lambda: {"text": "a" * FULL})
    ),
    "webhook hosts": Limit(
        "notifications",
        "100",
        sending("PUT /settings/notifications", lambda: {"webhook_hosts": ["a"] * MIB}),
    ),
    "report's period": Limit(
        "reports", "3,660", sending("GET /reports", params={"start": "1970-01-01"})
    ),
    "trial's values": Limit(
        "trials",
        "9",
        sending("POST /trials", lambda: {"question": "max_time", "values": [1] * MIB}),
    ),
    "emergency's notice": Limit(
        "emergencies",
        "within a year",
        sending(
            "POST /emergencies",
            lambda: _URGENT | {"starts_at": "2999-01-01", "ends_at": "2999-01-02"},
        ),
    ),
    "retention": Limit(
        "retention", "36,500", sending("PUT /settings/retention", lambda: {"output_days": 10**30})
    ),
    "session": Limit(
        "sign-in",
        "336",
        sending("PUT /settings/sign-in", lambda: {"oidc": {"session_hours": 10**30}}),
    ),
    "emergency's window": Limit(
        "emergencies",
        "31 days",
        sending("POST /emergencies", lambda: _URGENT | {"ends_at": "2999-01-01"}),
    ),
    "grant codes": Limit(
        "billing", "20", sending("PUT /accounts/lab/grants", lambda: {"grants": [_GRANT] * 200_000})
    ),
    "price": Limit(
        "billing",
        "1,000,000,000",
        sending("PUT /policy", lambda: {"prices": {"cpu_hour": "1e999999999"}}),
    ),
    "price's decimals": Limit(
        "billing", "8", sending("PUT /policy", lambda: {"prices": {"cpu_hour": "0." + "1" * MIB}})
    ),
    "storage file": Limit(
        "storage",
        "48 MiB",
        sending("POST /storage/imports", lambda: gzip.compress(b"\n" * MIB) * 5000),
    ),
    "storage rows": Limit("storage", "500,000", storage_file(lambda: _USE + b"a\n" * 20 * MIB)),
    "storage line": Limit("storage", "65,536 characters", storage_file(lambda: b"," * 40 * MIB)),
    "bad storage rows": Limit(
        "storage",
        "10,000",
        storage_file(lambda: _USE + numbered("/a,x{:02},1\n", 400_000).encode()),
    ),
    "storage JSON": Limit("storage", "3,000,000", storage_file(lambda: b"[" + b"{}," * 15 * MIB)),
    "workbook": Limit("storage", "48 MiB", sheet(lambda: b" " * 60 * MIB)),
    "workbook's rows": Limit("storage", "250,000", sheet(lambda: b"<row><c/></row>" * MIB)),
    "workbook's last row": Limit("storage", "250,000", sheet(lambda: b'<row r="999999999"/>')),
    "workbook's elements": Limit("storage", "3,000,000", sheet(lambda: b"<c/>" * 10 * MIB)),
    "workbook's row": Limit(
        "storage", "100,000", sheet(lambda: b"<row>%s</row>" % (b"<c/>" * 2 * MIB))
    ),
    "storage path": Limit(
        "storage",
        "500",
        sending("POST /storage/allocations", lambda: _SPACE | {"path": "a" * FULL}),
    ),
    "storage path's depth": Limit(
        "storage",
        "50 folders",
        sending("POST /storage/allocations", lambda: _SPACE | {"path": "/a" * 250}),
    ),
    "storage charges": Limit(
        "storage",
        "366 days",
        sending("GET /storage/charges", params={"start": "2000-01-01", "end": "2099-01-01"}),
    ),
    "history file": Limit(
        "history", "2 GiB", sending("POST /imports", lambda: b"J", params={"size_bytes": 10**30})
    ),
    "history's line": Limit("history", "65,536 characters", history(lambda: b"a" * FULL)),
    "job in JSON": Limit("history", "32,000,000 characters", endless_job('"', "aaaa")),
    "values of a job in JSON": Limit("history", "3,000,000 values", endless_job("[", "{},")),
    "trace without a job": Limit(
        "simulator",
        "1,000 lines",
        trace(lambda: _SWF + b"1 2 a\n" * 4 * MIB),
        "No job could be read",
    ),
    "trace's lines": Limit("simulator", "5,000,000 lines", endless("\n" * 250_000)),
    "trace's text": Limit("simulator", "1 GiB", endless(f"{'a' * 60_000}\n" * 4)),
    "trace's line": Limit("simulator", "65,536 characters", trace(lambda: b"1 " * 32 * MIB)),
    "trace's packing": Limit(
        "simulator",
        "200 times",
        trace(lambda: gzip.compress(_SWF + (b" " * 1023 + b"\n") * 1024) * 5000),
    ),
    "history's users": Limit(
        "history",
        "50,000 users",
        history(lambda: "JobID|State|User\n" + numbered("{0}|FAILED|u{0}\n", 300_000)),
    ),
    "history's accounts": Limit(
        "history",
        "10,000 accounts",
        history(lambda: "JobID|State|Account\n" + numbered("{0}|FAILED|a{0}\n", 300_000)),
    ),
    "storage paths": Limit(
        "storage",
        "50,000",
        storage_file(lambda: b"path,used (TB)\n" + numbered("/{},1\n", 60_000).encode()),
    ),
    "agent's report": Limit(
        "rest",
        "2,000 facts",
        report(lambda: b'{"boot_id":"a","attempts":[%s{}]}' % (b"{}," * 2 * MIB)),
    ),
    "list in a fact": Limit("rest", "1,024 items", readings(1, 2 * MIB)),
    "a report full of faults": Limit("rest", "8 MiB", readings(2000, 1024), "is required"),
    "an answer full of faults": Limit(
        "rest",
        "8 MiB",
        report(
            lambda: b'{"entries":[%s{}],"skipped":[%s0]}' % (b"{}," * MIB, b"0," * 2 * MIB),
            FILE_ORDER_PATH.format(key="a"),
        ),
        "is required",
    ),
    "a watch full of faults": Limit(
        "rest",
        "8 MiB",
        report(lambda: b'{"taken":[%s0]}' % (b"0," * 3 * MIB), FILE_WATCH_PATH),
        "should be a valid string",
    ),
    "arguments of a batch file": Limit("windows", "8,000 characters", windows_arguments("cmd")),
    "arguments for PowerShell": Limit(
        "windows", "32,000 characters", windows_arguments("powershell")
    ),
    "script's file": Limit(
        "cli",
        "1 MiB",
        huge_file(lambda path: inputs.read_text(str(path), MAX_SCRIPT_BYTES), Failure),
    ),
    "shim's flags": Limit("shims", "1,000 flags", shim_flags),
    "boot configuration": Limit("dual-boot-nodes", "16 KiB", huge_file(config.load, FatalError)),
    "listed folder": Limit(
        "files", "200,000", endless_folder(lambda at: disk.list_folder(at, 0, 1))
    ),
    "zipped folder": Limit("files", "20,000", endless_folder(disk.walk)),
    "searched folder": Limit("files", "500,000", endless_folder(lambda at: disk.walk(at, ["b"]))),
    "names in a zip": Limit(
        "files", "1,000,000 characters", endless_folder(disk.walk, "a" * 250, 19_000)
    ),
    "output": Limit("jobs", "256 MiB", crowding.more_output),
    "output on a node": Limit("agent", "256 MiB", crowding.more_output_on_a_node),
    "steps": Limit("parallel", "16 more", from_a_job(steps_before=17), "17 steps"),
    "step's command": Limit("parallel", "1,048,576", from_a_job(command="a" * 7 * MIB)),
    "step's nodes": Limit("parallel", "10,000", from_a_job(nodes=[0] * MIB)),
    "array's results": Limit("files", "100,000", crowding.results_of_an_array),
    "transfers": Limit("files", "16", crowding.one_more_transfer),
    "waiting requests": Limit("scripting", "10,000", crowding.one_more_wait),
    "passwords for a name": Limit(
        "people", "5 wrong passwords", one_more_password(5, "a5", "elsewhere"), _GUESSING
    ),
    "passwords from an address": Limit(
        "people", "50 from one address", one_more_password(50, "another", "testclient"), _GUESSING
    ),
    "requests to join": Limit(
        "people",
        "5 requests waiting",
        one_too_many(
            "POST /join-requests",
            5,
            lambda n: {"account": f"lab{n}"},
            crowding.add_labs,
            "outsider",
        ),
    ),
    "requests to join in a day": Limit("people", "20", crowding.one_more_request_today),
    "uploads": Limit("files", "5,000", crowding.one_more_upload),
    "tokens": Limit("people", "100", one_too_many("POST /tokens", 99, lambda _: {})),
    "announcements": Limit(
        "operating-pages", "20", one_too_many("POST /announcements", 20, lambda _: {"text": "a"})
    ),
    "webhooks": Limit(
        "notifications",
        "10",
        one_too_many(
            "POST /webhooks",
            10,
            lambda n: {"url": f"https://hooks.invalid/{n}"},
            crowding.allow_a_webhook,
        ),
    ),
    "test messages": Limit(
        "notifications",
        "Ten in 10 minutes",
        one_too_many("POST /notifications/test", 10, lambda _: {}, crowding.allow_mail),
        "10 tests",
    ),
    "emergencies": Limit(
        "emergencies", "five", one_too_many("POST /emergencies", 5, lambda _: _URGENT), "5"
    ),
    "storage requests": Limit(
        "storage",
        "20",
        one_too_many("POST /storage/requests", 20, lambda n: _SPACE | {"path": f"/{n}"}),
    ),
    "templates": Limit(
        "templates",
        "200",
        one_too_many("POST /templates", 200, lambda n: {"name": f"a{n}", "script": "true"}),
    ),
    "operations": Limit("rest", "20", one_too_many("POST /imports", 20, lambda _: {"jobs": []})),
    # These come last, since what they leave would slow the others.
    "reservations": Limit(
        "scheduling",
        "200",
        one_too_many(
            "POST /reservations",
            200,
            lambda n: _WINDOW | {"name": f"a{n}", "starts_at": f"{2100 + n}-01-01"},
        ),
    ),
    "report's file": Limit(
        "reports",
        "100,000",
        among_many_jobs(
            "GET /reports/jobs",
            params={"start": "2026-03-01", "end": "2026-03-03", "format": "csv"},
        ),
    ),
    "trial's jobs": Limit("trials", "500,000", among_many_jobs("POST /trials", _TRIAL)),
    "trial's period": Limit(
        "trials",
        "3,660 days",
        among_many_jobs("POST /trials", _TRIAL | {"first_day": "1971-01-01"}),
    ),
}
