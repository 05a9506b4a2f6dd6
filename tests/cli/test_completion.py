"""Presses Tab in real shells, on a terminal, and looks at the arguments that result."""

import os
import pty
import select
import signal
from pathlib import Path

import pytest
import typer

from app.cli import offers
from app.cli.main import cli
from tests.support.live import FAIRGATE
from tests.support.programs import need

# Each makes `fairgate` show its arguments when entered, and leaves completion to the real one.
_SHOW = 'case $1 in complet*) command fairgate "$@";; *) printf \'<%s>\' "$@"; echo END$?;; esac'
SHELLS = {
    "bash": ("--norc", f"fairgate() {{ {_SHOW}; }}; source <(fairgate completion bash)"),
    "zsh": (
        "-f",
        f"autoload compinit; compinit -uD; fairgate() {{ {_SHOW}; }}; "
        "source <(fairgate completion zsh)",
    ),
    "fish": (
        "--no-config",
        "function fairgate; if string match -q 'complet*' -- $argv[1]; command fairgate $argv; "
        "else; printf '<%s>' $argv; echo END$status; end; end; fairgate completion fish | source",
    ),
}


def offered(line):
    root = typer.Context(typer.main.get_command(cli))
    return list(offers.offers(root, offers.words_of(line)))


def test_commands_flags_and_choices_need_no_server(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("FAIRGATE_URL", raising=False)
    for line, wanted in {
        "complet": ["completion"],
        "node dr": ["drain"],
        "wait 5 --ti": ["--timeout"],
        "wait --until ": ["started", "ended"],
        "wait --until=e": ["--until=ended"],
        "jobs -t 'out": ["out_of_memory"],
        "submit -t 5 --wrap x --par": ["--parsable", "--partition"],
        "submit job.sh --par": [],
        "cancel ": [],
    }.items():
        assert offered(line) == wanted, line


@pytest.mark.long
@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_live_values_and_files(name, site, shell):
    program, (flag, set_up) = need(name), SHELLS[name]
    site.admin.post("/users", name=name, accounts=["lab"])
    site.admin.post("/accounts", name=(odd := f"{name}: it's $(odd)"))
    user = site.as_user(name)
    held = user.submit(hold=True)["id"]
    (shell.folder / "train.sh").touch()
    environment = shell.settings | {"FAIRGATE_TOKEN": user.token, "HOME": str(shell.folder)}
    environment |= {"PATH": f"{Path(FAIRGATE).parent}:/usr/bin:/bin", "TERM": "dumb"}
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(shell.folder)
        os.execve(program, [program, flag, "-i"], environment)

    def enter(line):
        os.write(terminal, f"{line}\n".encode())
        shown = b""
        while b"END0" not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 65536)
        return shown.decode()

    try:
        enter(f"{set_up}; fairgate ready")
        assert f"<release><{held}>END" in enter("fairgate release \t")
        assert "<--partition=gpu><train.sh>END" in enter("fairgate submit --partition=g\ttr\t")
        assert f"<-A><{odd}>END" in enter(f"fairgate jobs -A {name}\t")
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(terminal)
        user.post(f"/jobs/{held}/cancel")
