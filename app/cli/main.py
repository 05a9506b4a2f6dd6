"""The `fairgate` command."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from app.cli import (
    account_commands,
    agent_commands,
    announcement_commands,
    change_commands,
    completion,
    display,
    emergency_commands,
    fairshare_commands,
    files_commands,
    import_commands,
    inbox_commands,
    inputs,
    invoice_commands,
    job_commands,
    join_commands,
    ledger_commands,
    login_commands,
    node_commands,
    notifications_commands,
    operation_commands,
    policy_commands,
    process_commands,
    report_commands,
    reservation_commands,
    server_commands,
    simulate_command,
    site_commands,
    slurm_commands,
    software_commands,
    status_commands,
    storage_commands,
    submit_commands,
    switch_commands,
    template_commands,
    trial_commands,
    usage_commands,
    user_commands,
    wait_commands,
    why_commands,
)
from app.cli.shims import installing
from app.client.errors import Failure
from app.formats.errors import FormatError
from app.platform.errors import StartupError

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # or the brackets of a host list would be read as markup
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    login_commands,
    submit_commands,
    job_commands,
    process_commands,
    why_commands,
    change_commands,
    wait_commands,
    join_commands,
    notifications_commands,
    files_commands,
    inbox_commands,
    software_commands,
    template_commands,
    status_commands,
    announcement_commands,
    completion,
    node_commands,
    switch_commands,
    policy_commands,
    reservation_commands,
    usage_commands,
    fairshare_commands,
    ledger_commands,
    storage_commands,
    invoice_commands,
    import_commands,
    report_commands,
    trial_commands,
    emergency_commands,
    operation_commands,
    user_commands,
    account_commands,
    site_commands,
    slurm_commands,
    simulate_command,
    installing,
    agent_commands,
    server_commands,
):
    commands.register(cli)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to load

        print(f"fairgate {version('fairgate')}")
        raise typer.Exit


def _print_help(context: typer.Context, asked: bool) -> None:
    if asked:
        print(context.get_help())
        raise typer.Exit


# Typer's own --help loads pydantic on every run, which `submit` otherwise does without.
@cli.callback(add_help_option=False)
def describe(
    show_help: Annotated[
        bool,
        typer.Option("--help", "-h", callback=_print_help, is_eager=True, help="Show this help."),
    ] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Runs a shared research cluster.

    Client commands use FAIRGATE_URL and FAIRGATE_TOKEN, or what `fairgate login` saved.
    """


def main() -> None:
    inputs.prepare_streams()
    try:
        status = _run()
        sys.stdout.flush()
    except OSError as error:
        status = 1
        with suppress(OSError):
            sys.stdout.flush()
        # Python flushes once more as it exits, and would report that failure too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            display.complain(error)
    sys.exit(status)


def _run() -> int:
    try:
        # On Windows, Typer would expand n[1-4] and a script's arguments as file patterns.
        status = cli(standalone_mode=False, windows_expand_args=False)
    except typer.TyperException as error:
        _report_misuse(error)
        return error.exit_code
    except (Failure, FormatError, StartupError) as error:
        display.complain(error)
        return 1
    except typer.Abort:
        return 1
    return status if isinstance(status, int) else 0


def _report_misuse(error: typer.TyperException) -> None:
    message = error.format_message()
    if message.startswith("Usage:"):  # a group of commands, named with none of them
        print(message, file=sys.stderr)
        return
    context = getattr(error, "ctx", None)
    ending = "" if message.endswith((".", "?")) else "."
    hint = f" See `{context.command_path} --help`." if context else ""
    display.complain(message + ending + hint)
