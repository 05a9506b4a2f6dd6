"""Every parser that we wrote, for `test_parsers.py` and `fuzz.py`. Add a new one here."""

import gzip
import io
import zipfile
from collections import deque
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import islice
from math import isfinite
from types import SimpleNamespace
from typing import get_args
from zoneinfo import ZoneInfo

from app import protocol
from app.billing import months
from app.cli import simulation_switching
from app.cli.shims import flags, layouts, pbs_terms, sacct, server, squeue, tables
from app.cli.shims.console import Stop
from app.client.errors import Failure
from app.formats import (
    bmc,
    counts,
    hostlist,
    money,
    past,
    signals,
    sizes,
    slurm_cluster,
    slurm_jobs,
    units,
)
from app.formats.arrays import parse_array
from app.formats.constraints import parse_constraint
from app.formats.dependencies import parse_dependency
from app.formats.errors import FormatError
from app.formats.exports import exported
from app.formats.histories import read_history
from app.formats.licenses import parse_licenses
from app.formats.moments import parse_moment
from app.formats.patterns import expand_pattern
from app.formats.pbs_in_slurm import with_pbs_variables
from app.formats.roster import read_roster
from app.formats.script import read_arguments, read_script
from app.formats.slurm_reasons import reason_of
from app.formats.spreadsheet import write_xlsx
from app.formats.storage_files import read_report
from app.formats.storage_paths import clean_path
from app.formats.storage_report import Hints
from app.formats.text import decode_script
from app.formats.traces import read_trace
from app.job_templates import schemas as templates
from app.job_templates import values
from app.launcher import run as launcher_run
from app.launcher import srun
from app.notifications import addresses
from app.pages import asking, job_fields, tail
from app.pages.forms import Form
from app.platform.errors import Invalid
from app.platform.schemas import number_cursor
from app.protocol.files import name_fault
from app.reports import periods
from app.site.document import read_policy_file, read_site_file
from app.site.from_slurm.building import build
from tests.parsers import samples
from tests.support.slurm_rows import MARK
from workers.agent.boot import BootError, config, uefi
from workers.agent.boot.grub4dos import Grub4dos
from workers.agent.boot.grubenv import Grubenv
from workers.agent.windows.transcoding import Transcoder

ZONE = ZoneInfo("America/New_York")
NOW = datetime(2026, 3, 7, 14, 30, tzinfo=ZONE)
ENTRIES = {"linux": "Linux", "windows": "Windows"}


@dataclass(frozen=True)
class Parser:
    read: Callable
    sound: list
    refusal: type | tuple = FormatError
    write: Callable | None = None
    """The reverse of `read`."""
    binary: bool = False

    @property
    def samples(self):
        return [each if isinstance(each, bytes) else each.encode() for each in self.sound]

    def check(self, data):
        """Whether it was read. Raises unless it was, or was refused in our own words."""
        try:
            value = self.read(data if self.binary else data.decode(errors="replace"))
        except self.refusal:
            return False
        if self.write:
            assert self.read(self.write(value)) == value
        return True


def _text(read, *sound, **options):
    return Parser(read, list(sound), **options)


def _file(read, sound, **options):
    return Parser(read, sound, binary=True, **options)


def _history(data):
    # One row may stand for a whole array, which no single input should pay for.
    for run in islice(read_history(io.BytesIO(data), None, ZONE)[1], 50):
        if isinstance(run, past.PastRun):
            times = [each for each in run.times if each is not None]
            assert times == sorted(times)
            assert all(0 < each <= past.LAST_TIME_S for each in times)
            assert all(0 <= (each or 0) < 2**31 for each in (*run.asked[:4], *run.held[:4]))
            assert isfinite(run.cpu_s or 0)


def _trace(data):
    for job in read_trace(io.BytesIO(data)).jobs:
        assert min(job.submit_s, job.millicpus, job.gpus, job.nodes, job.memory_mb) >= 0
        assert 0 < job.run_s <= units.MAX_DURATION_S


def _storage(data):
    for row in read_report(data, Hints(ZONE)).rows:
        assert 0 <= row.used_bytes <= sizes.MAX_BYTES
        assert clean_path(row.name) == row.name


@cache
def _workbook_parts():
    with zipfile.ZipFile(io.BytesIO(write_xlsx({"Sheet": (["a"], [])}))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def workbook_with(sheet):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as to:
        for name, part in (_workbook_parts() | {"xl/worksheets/sheet1.xml": sheet}).items():
            to.writestr(name, part)
    return packed.getvalue()


def _queue(text):
    return [slurm_jobs.sighting_of(row) for row in slurm_jobs.read_queue(text, MARK)[:50]]


def _shim_flags(text):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return flags.read("sacct", sacct._USAGE, text.split(" "), words=True).items("jobs")


def _field(kind):
    field = templates.FieldSpec(name="a", type=kind, choices=["1", "b"], min=0, optional=True)
    typed = {"boolean": "yes", "duration": "1h30m", "size": "1.5G", "range": "1 to 9"}
    typed |= {"number": "1.5e3", "path": '"/a b"'}
    write = None if kind in ("number", "path") else str  # 1e99 is spelled out, and quotes come off
    return _text(partial(values.read, field), typed.get(kind, "1"), write=write)


def _form(text):
    names = ("time", "memory", "cpus", "gpus", "nodes")
    return job_fields.read(Form(dict(zip(names, text.split(" "), strict=False))), names)


def _period(text):
    start, _, end = text.partition(" ")
    period, before = periods.with_before(periods.parse(start, end, None, NOW.date()), NOW.date())
    assert before.first < before.end <= period.first < period.end


def _tail(data):
    output = SimpleNamespace(attempt=1, size_bytes=len(data), complete=False)
    output.read = lambda start, end: [data[start:end]]
    assert 0 <= tail.read_tail(output).next_offset <= len(data)


def _frames(data):
    whole, rest = protocol.split_frames(data)
    assert b"".join(protocol.frame(*each) for each in whole) + rest == data


def _transcoded(data):
    transcoder, half = Transcoder(850, 1252), len(data) // 2
    first = transcoder.feed(data[:half]) + transcoder.flush() + transcoder.feed(data[half:])
    return (first + transcoder.flush(last=True)).decode()


class _FlagFile:
    path = "flag"

    def __init__(self, data):
        self.data = data

    def read(self):
        return self.data

    def overwrite(self, offset, data):
        self.data = self.data[:offset] + data + self.data[offset + len(data) :]


def _switched(flag):
    size = len(flag.file.data)
    flag.read()
    for os in ENTRIES:
        flag.write(os)
        assert (flag.read(), len(flag.file.data)) == (os, size)


def _grubenv(block, menu=None):
    _switched(
        Grubenv(
            _FlagFile(block.ljust(1024, b"#")), ENTRIES, None if menu is None else _FlagFile(menu)
        )
    )


def _firmware(kind, text):
    tool = kind()
    tool._run = lambda *_: text
    return tool.read()


_PATTERN = {"job_id": 1, "array_id": 1, "array_index": 2, "name": "a", "user": "u", "node": "n"}
_STOPS = (Failure, Stop, FormatError)

PARSERS = {
    # What people type
    "array": _text(parse_array, "1-9:2,12%3", "[0-3]", write=str),
    "bmc": _text(
        bmc.parse,
        "ipmi://[::1]:623?cipher=3",
        "redfish://a.b/redfish/v1/Systems/1?ca_file=/a%20b",
        f"redfish://10.0.0.1?sha256={'ab' * 32}",
    ),
    "constraint": _text(parse_constraint, "avx2&(a100|rtx8000)", "[a],c"),
    "dependency": _text(parse_dependency, "afterok:12:13_2,singleton", "after:1+10?afterany:2_*"),
    "export": _text(lambda text: exported(text, {"a": "1"}), 'ALL,a,B="x,y"'),
    "host list": _text(
        hostlist.expand, "r[1-2]n[08-11,3],login", write=partial(hostlist.fold, sort=False)
    ),
    "licences": _text(parse_licenses, "matlab:2,ansys@db"),
    "moment": _text(
        lambda text: parse_moment(text, NOW),
        *("2026-03-08T02:30:00+01:00", "now+90minutes", "03/08/26-9:00pm", "uts1800000000"),
    ),
    "output pattern": _text(partial(expand_pattern, **_PATTERN), "logs/%x-%4j_%a%%.out"),
    "signal": _text(signals.parse_signal, "SIGUSR1", "10", write=str),
    "early warning": _text(signals.parse_early_warning, "B:USR1@60"),
    "duration": _text(
        units.parse_duration, "1-02:03:04", "1h30m", "1.5 days", write=units.format_duration
    ),
    "memory": _text(units.parse_memory_mb, "1.5G", "4 GiB", write=units.format_memory),
    "amount": _text(units.parse_amount, "2.5M", "2,500,000"),
    "hours": _text(units.parse_hours, "1.5", "2d"),
    "counts": _text(counts.parse_values, "1,2,4"),
    "size": _text(sizes.parse_size, "1.5 TB", "1,000.5GiB", write=sizes.format_size),
    "money": _text(money.parse_decimal, "1,000.50", "5"),
    "month": _text(months.parse, "2026-03", refusal=Invalid, write=str),
    "period": _text(_period, "2026-01-01 2026-03-01", refusal=Invalid),
    "form's pairs": _text(
        partial(asking._read, asking.Ask("a", "A", kind="pairs")), "a = 2, b=4", refusal=Invalid
    ),
    "cursor": _text(number_cursor, "12", refusal=Invalid, write=str),
    "storage path": _text(clean_path, "/v//a/./b/", write=str),
    "file name": _text(partial(name_fault, windows=True), "a/com10.txt"),
    "webhook": _text(addresses.target_of, "https://a.example:8443/b?c", refusal=ValueError),
    "mailbox": _text(addresses.is_mailbox, "ada.l+a@mail.example"),
    "job form": _text(_form, "1:30:00 4G 0.5 a100:2 2-4"),
    **{f"template's {kind}": _field(kind) for kind in get_args(templates.Kind)},
    # Scripts and command lines
    "script": _file(lambda data: read_script(decode_script(data, "a")), samples.SCRIPTS),
    "PBS script for Slurm": _text(with_pbs_variables, f"#!/bin/sh\n{samples.SCRIPTS[2]}true\n"),
    "sbatch's flags": _text(lambda text: read_arguments(text.split(" ")), "-N2 --time 5 -H a b"),
    "qsub's flags": _text(
        lambda text: read_script("true", qsub_flags=text.split(" ")), "-hV -l nodes=2 -N a"
    ),
    "srun's flags": _text(
        lambda text: srun._read_flags(deque(text.split(" "))), "-ln2 --mpi=none a", refusal=Failure
    ),
    "run's size": _text(launcher_run._size, "2x8", refusal=Failure),
    "shim's flags": _text(_shim_flags, "-nP --jobs=1,2_[1,3] -S now 1 2 3", refusal=_STOPS),
    "shim's ids": _text(lambda text: server.labels_of([text]), "slurm:15_[1-3,7]", refusal=_STOPS),
    "PBS id": _text(pbs_terms.label_of, "15[2].fairgate"),
    "sacct's start": _text(sacct.past_moment, "02/28-10:00", "now-1day", "10:00"),
    "sacct's columns": _text(
        lambda text: tables.chosen(text.split(","), sacct.COLUMNS), "JobID%-20,Sta", refusal=_STOPS
    ),
    "squeue's letters": _text(
        lambda text: layouts.by_letters(text, squeue.FIELDS), "%.18i %%%j", refusal=Failure
    ),
    "squeue's names": _text(
        lambda text: layouts.by_names(text, squeue.FIELDS), "Partition:.9|,Name", refusal=Failure
    ),
    "hours of the day": _text(simulation_switching._hours, "18:30-06:00", refusal=Failure),
    # Files that people bring
    "sacct": _file(_history, samples.SACCT),
    "sacct's JSON": _file(_history, samples.SACCT_JSON),
    "PBS log": _file(_history, samples.PBS_LOG),
    "SWF history": _file(_history, [*samples.SWF, gzip.compress(samples.SWF[0].encode(), mtime=0)]),
    "trace": _file(_trace, samples.SWF + samples.TRACE_TABLES),
    "storage report": _file(_storage, samples.STORAGE_REPORTS),
    "storage workbook": _file(lambda data: _storage(workbook_with(data)), [samples.SHEET]),
    "roster": _file(read_roster, [*samples.ROSTERS, samples.ROSTERS[0].encode("utf-16")]),
    "roster workbook": _file(lambda data: read_roster(workbook_with(data)), [samples.SHEET]),
    "site file": Parser(read_site_file, samples.SITE_FILES, Invalid),
    "policy file": Parser(read_policy_file, samples.POLICY_FILES, Invalid),
    "Slurm's files": Parser(lambda text: build(text, {}, mock=True), samples.SLURM_FILES, Invalid),
    # What a live Slurm prints
    "squeue": Parser(_queue, samples.SQUEUE),
    "squeue's reason": _text(reason_of, "QOSMaxGRESPerUser", "Nodes, a", refusal=()),
    "live sacct": Parser(lambda text: slurm_jobs.read_accounting(text, MARK), samples.SACCT_LIVE),
    "scontrol's jobs": Parser(slurm_jobs.read_holdings, samples.SCONTROL_JOB),
    "scontrol's config": _text(slurm_cluster.read_config, "ClusterName   = hpc\nA = (null)\n"),
    "sinfo": Parser(lambda text: slurm_cluster.read_nodes(text, MARK), samples.SINFO),
    "sshare": _text(slurm_cluster.read_shares, "root|||0.0|9|\n lab|ada|parent|0.5|9|0.25\n"),
    "sprio": _text(slurm_cluster.read_priorities, "  7|  100|5|0|0|0|0|0\n"),
    # A node's files and a job's output
    "grubenv": _file(_grubenv, [samples.GRUBENV], refusal=BootError),
    "grub.cfg": _file(partial(_grubenv, samples.GRUBENV), [samples.GRUB_MENU], refusal=BootError),
    "menu.lst": _file(
        lambda data: _switched(Grub4dos(_FlagFile(data), ENTRIES)),
        [samples.MENU_LST],
        refusal=BootError,
    ),
    "boot configuration": Parser(
        lambda text: config._flag(config._settings(text)), samples.BOOT_CONFIGS, BootError
    ),
    "efibootmgr": _text(partial(_firmware, uefi.Efibootmgr), samples.EFIBOOTMGR),
    "bcdedit": _text(partial(_firmware, uefi.Bcdedit), samples.BCDEDIT, refusal=BootError),
    "frames": _file(_frames, [protocol.frame(1, b"out") + protocol.frame(2, b"")], refusal=()),
    "output's tail": _file(_tail, ["10%\r\x1b[1;31m\u00e9\x1b[0m\n\x1b["], refusal=()),
    "Windows output": _file(
        _transcoded, [b"caf\x82\r\n" + "\u00e9\r\n".encode("utf-16") + b"a\n"], refusal=()
    ),
}
