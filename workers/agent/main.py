"""The `fairgate-agent` command."""

import argparse
import logging
import math
import os
import stat
import sys
from pathlib import Path

from workers.agent.errors import FatalError
from workers.agent.runner import Runner
from workers.agent.wakeups import Wakeups

TOKEN_VARIABLE = "FAIRGATE_AGENT_TOKEN"
DEFAULT_STATE_DIR = Path("/var/lib/fairgate-agent")


def main() -> None:
    options = _parse_options()
    logging.basicConfig(format="%(asctime)s fairgate-agent: %(message)s")
    logging.getLogger("workers.agent").setLevel(logging.INFO)
    try:
        _serve(options)
    except FatalError as error:
        sys.exit(f"fairgate-agent: {error}")


def _serve(options: argparse.Namespace) -> None:
    wakeups = Wakeups()
    if options.exit_with_stdin:
        wakeups.leave_with_stdin()
    token = _read_token(options)
    runner = _make_runner(options)

    # httpx loads its own command line, with Rich and Click, wherever those are installed. That is
    # a fifth of the agent's memory, and httpx does without it when the import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from workers.agent.client import Client
    from workers.agent.loop import Loop

    loop = Loop(runner, Client(options.url, token, options.ca_file), wakeups)
    loop.run()
    if wakeups.interrupted and not options.mock:
        loop.shut_down(options.kill_grace)


def _make_runner(options: argparse.Namespace) -> Runner:
    # Imported here because neither kind of agent needs the other's code, and a mock runs on any OS.
    if options.mock:
        from workers.agent.mock import MockRunner

        return MockRunner()
    from workers.agent.linux.records import NodeRules
    from workers.agent.linux.runner import LinuxRunner

    if not options.as_self and os.geteuid() != 0:
        raise FatalError(
            "Only root can run jobs as their owners. Start the agent as root, "
            "or pass --as-self to run every job as yourself."
        )
    work_dir = str(options.work_dir.absolute()) if options.work_dir else None
    rules = NodeRules(options.as_self, work_dir, options.min_uid, options.kill_grace)
    return LinuxRunner(options.state_dir.resolve(), rules)


def _read_token(options: argparse.Namespace) -> str:
    token = os.environ.pop(TOKEN_VARIABLE, "")
    path: Path | None = options.token_file
    if path is not None:
        try:
            mode = path.stat().st_mode
            token = path.read_text(errors="replace")
        except OSError as error:
            raise FatalError(f"Cannot read the token file {path}: {error.strerror}.") from error
        if mode & (stat.S_IRGRP | stat.S_IROTH) and not (options.as_self or options.mock):
            raise FatalError(f"Jobs could read the token file. Run: chmod 600 {path}")
    token = token.strip()
    if not token:
        raise FatalError(f"There is no token. Pass --token-file FILE or set {TOKEN_VARIABLE}.")
    if not (token.isascii() and token.isprintable()):
        raise FatalError("The token must be one line of plain text, just as it was issued.")
    return token


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 3600:
        raise argparse.ArgumentTypeError("give a number of seconds from 0 to 3600")
    return seconds


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fairgate-agent", description="Run a Fairgate server's jobs on this node."
    )
    parser.add_argument(
        "--url",
        default=os.environ.get("FAIRGATE_URL"),
        help="the server's address (default: $FAIRGATE_URL)",
    )
    parser.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help=f"holds this agent's token (default: the token is in ${TOKEN_VARIABLE})",
    )
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        default=DEFAULT_STATE_DIR,
        help="where running jobs' scripts, output and results are kept (default: %(default)s)",
    )
    parser.add_argument(
        "--ca-file", type=Path, metavar="FILE", help="certificates to trust instead of the system's"
    )
    parser.add_argument(
        "--as-self", action="store_true", help="run every job as the user who runs the agent"
    )
    parser.add_argument(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="with --as-self: start jobs in DIR/USER instead of the home folder",
    )
    parser.add_argument(
        "--min-uid",
        type=int,
        metavar="UID",
        default=1000,
        help="the lowest uid that may run a job (default: %(default)s)",
    )
    parser.add_argument(
        "--kill-grace",
        type=_seconds,
        metavar="SECONDS",
        default=5.0,
        help="the time between TERM and KILL (default: 5)",
    )
    parser.add_argument("--mock", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--exit-with-stdin", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.url:
        parser.error("give the server's address with --url or FAIRGATE_URL")
    if options.work_dir and not options.as_self:
        parser.error("--work-dir needs --as-self; otherwise jobs start in their owners' homes")
    return options
