"""The flags of `fairgate-agent`."""

import argparse
import math
import os
import sys
from pathlib import Path

if sys.platform == "win32":
    DEFAULT_STATE_DIR = Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "Fairgate", "state")
    DEFAULT_WORK_DIR = Path(os.environ.get("SYSTEMDRIVE", "C:") + "/FairgateJobs")
else:
    DEFAULT_STATE_DIR = Path("/var/lib/fairgate-agent")
    DEFAULT_WORK_DIR = None

TOKEN_VARIABLE = "FAIRGATE_AGENT_TOKEN"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 3600:
        raise argparse.ArgumentTypeError("give a number of seconds from 0 to 3600")
    return seconds


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairgate-agent", description="Run a Fairgate server's jobs on this node."
    )
    parser.add_argument(
        "action",
        nargs="?",
        choices=["check"],
        help="verify the node's set-up with these options, and neither run a job nor reboot",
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
        "--boot-config",
        type=Path,
        metavar="FILE",
        help="how to set the boot flag; without it, the agent never reboots this node",
    )
    parser.add_argument(
        "--log-file", type=Path, metavar="FILE", help="log there instead of to standard error"
    )
    parser.add_argument(
        "--job-account", metavar="NAME", help="on Windows: the account that runs every job"
    )
    parser.add_argument(
        "--job-password-file", type=Path, metavar="FILE", help="holds that account's password"
    )
    parser.add_argument(
        "--as-self", action="store_true", help="run every job as the user who runs the agent"
    )
    parser.add_argument(
        "--work-dir",
        type=Path,
        metavar="DIR",
        default=DEFAULT_WORK_DIR,
        help="on Linux, with --as-self: start jobs in DIR/USER instead of the home folder; "
        "on Windows: where each job gets a folder",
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
    _add_linux_options(parser)
    parser.add_argument("--mock", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--exit-with-stdin", action="store_true", help=argparse.SUPPRESS)
    return parser


def parse_options() -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args()
    if not options.url:
        parser.error("give the server's address with --url or FAIRGATE_URL")
    if options.mock and options.boot_config:
        parser.error("a mock agent never reboots this machine, so drop --boot-config")
    account = (options.job_account, options.job_password_file)
    if any(account) and (sys.platform != "win32" or options.as_self or not all(account)):
        parser.error(
            "--job-account and --job-password-file go together, on Windows, without --as-self"
        )
    if sys.platform != "win32" and options.work_dir and not options.as_self:
        parser.error("--work-dir needs --as-self; otherwise jobs start in their owners' homes")
    if (sys.platform == "win32" or options.mock) and (
        options.prolog or options.epilog or options.health_check
    ):
        parser.error("--prolog, --epilog and --health-check are for real Linux nodes")
    if options.serve_files and (sys.platform == "win32" or options.mock):
        parser.error("--serve-files is for real Linux machines")
    if not options.health_every or not options.hook_timeout:
        parser.error("--health-every and --hook-timeout must be more than 0")
    return options


def _add_linux_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on Linux")
    group.add_argument(
        "--serve-files",
        action="store_true",
        help="let users browse their folders on this machine, each as their own Unix user",
    )
    group.add_argument("--no-cgroups", action="store_true", help="run jobs without limits")
    group.add_argument(
        "--scratch-dir",
        type=_full_path,
        metavar="DIR",
        default=Path("/tmp"),
        help="where each job gets a folder that goes when it ends (default: %(default)s)",
    )
    for flag, when in (
        ("--prolog", "before each job"),
        ("--epilog", "after each job"),
        ("--health-check", "at the start and at intervals"),
    ):
        about = f"a program to run {when}; its failure drains the node"
        group.add_argument(flag, type=_full_path, metavar="FILE", help=about)
    for flag, about in (
        ("--health-every", "the time between health checks"),
        ("--hook-timeout", "how long any of those three may take"),
    ):
        about += " (default: 300)"
        group.add_argument(flag, type=_seconds, metavar="SECONDS", default=300.0, help=about)


def _full_path(text: str) -> Path:
    return Path(text).absolute()
