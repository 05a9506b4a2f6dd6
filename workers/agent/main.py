"""The `fairgate-agent` command."""

import argparse
import logging
import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from app.protocol import MachineFact
from workers.agent.errors import FatalError
from workers.agent.health import Health
from workers.agent.options import TOKEN_VARIABLE, parse_options
from workers.agent.runner import Runner
from workers.agent.secret import read_secret
from workers.agent.supervised.host import Setup
from workers.agent.supervised.records import NodeRules
from workers.agent.supervised.runner import SupervisedRunner
from workers.agent.wakeups import Wakeups

if sys.platform == "win32":
    from workers.agent.windows import node
else:
    from workers.agent.linux import node

if TYPE_CHECKING:
    from workers.agent.files.courier import Courier

MAX_LOG_BYTES = 10 << 20

log = logging.getLogger("workers.agent")


def main() -> None:
    options = parse_options()
    # httpx loads its own command line, with Rich and Click, wherever those are installed. That is
    # a fifth of the agent's memory, and httpx does without it when the import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        if options.action == "check":
            sys.exit(_check(options))
        _start_log(options.log_file)
        _serve(options)
    except FatalError as error:
        if options.log_file and logging.root.handlers:
            log.error("%s", error)
        sys.exit(f"fairgate-agent: {error}")


def _start_log(path: Path | None) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if path is not None:
        from logging.handlers import RotatingFileHandler

        try:
            handler = RotatingFileHandler(path, "a", MAX_LOG_BYTES, 1, "utf-8")
        except OSError as error:
            raise FatalError(f"Cannot write the log file {path}: {error.strerror}.") from error
        sys.excepthook = lambda *crash: log.error("The agent crashed.", exc_info=crash)
    logging.basicConfig(format="%(asctime)s fairgate-agent: %(message)s", handlers=[handler])
    log.setLevel(logging.INFO)


def _serve(options: argparse.Namespace) -> None:
    wakeups = Wakeups()
    if options.exit_with_stdin:
        wakeups.leave_with_stdin()
    token = _read_token(options.token_file)
    bootloader = None
    if options.boot_config:
        from workers.agent.boot import config

        bootloader = config.load(options.boot_config)
    runner, machine = _make_runner(options, token)
    health = None
    if options.health_check:
        from workers.agent.linux import hooks

        check = partial(hooks.run, "health check", str(options.health_check), options.hook_timeout)
        health = Health(check, options.health_every, wakeups.wake)

    from workers.agent.client import Client
    from workers.agent.loop import Loop

    client = Client(options.url, token, options.ca_file)
    loop = Loop(runner, client, wakeups, bootloader, machine, health)
    loop.run()
    if wakeups.interrupted and not options.mock:
        loop.shut_down(options.kill_grace)


def _check(options: argparse.Namespace) -> int:
    from workers.agent import check

    token = _read_token(options.token_file)
    more = node.checks(_setup(options))
    return check.run(options.url, token, options.ca_file, options.boot_config, more)


def _make_runner(options: argparse.Namespace, token: str) -> tuple[Runner, MachineFact | None]:
    if options.mock:
        from workers.agent.mock import MockRunner

        return MockRunner(), None
    setup = _setup(options)
    host = node.open_host(setup)
    courier = cache(partial(_make_courier, options, token, setup.rules))
    if options.serve_files:
        courier().serve_folders()
    machine = replace(host.machine, serves_files=options.serve_files)
    return SupervisedRunner(host, setup.rules, courier), machine


def _make_courier(options: argparse.Namespace, token: str, rules: NodeRules) -> "Courier":
    from workers.agent.client import Client
    from workers.agent.files.courier import Courier

    if sys.platform == "win32":
        from workers.agent.windows.errand_thread import run
    else:
        from workers.agent.linux.errand_process import run

    return Courier(Client(options.url, token, options.ca_file), partial(run, rules))


def _setup(options: argparse.Namespace) -> Setup:
    work_dir, password_file = options.work_dir, options.job_password_file
    rules = NodeRules(
        options.as_self,
        work_dir and str(work_dir.absolute()),
        options.min_uid,
        options.kill_grace,
        options.job_account,
        password_file and str(password_file.absolute()),
        use_cgroups=not options.no_cgroups,
        scratch_dir=str(options.scratch_dir),
        prolog=options.prolog and str(options.prolog),
        epilog=options.epilog and str(options.epilog),
        hook_timeout_s=options.hook_timeout,
        url=options.url.rstrip("/"),
        ca_file=options.ca_file and str(options.ca_file.absolute()),
    )
    trusted_files = [options.ca_file] if options.ca_file else []
    if options.boot_config:
        from workers.agent.boot import config

        trusted_files += config.trusted_files(options.boot_config)
    hooks = [each for each in (options.prolog, options.epilog, options.health_check) if each]
    return Setup(options.state_dir.resolve(), rules, options.token_file, trusted_files, hooks)


def _read_token(path: Path | None) -> str:
    token = os.environ.pop(TOKEN_VARIABLE, "")
    token = (token if path is None else read_secret(path, "token")).strip()
    if not token:
        raise FatalError(f"There is no token. Pass --token-file FILE or set {TOKEN_VARIABLE}.")
    if not (token.isascii() and token.isprintable()):
        raise FatalError("The token must be one line of plain text, just as it was issued.")
    return token
