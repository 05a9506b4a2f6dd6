"""`import`, with its `storage` and `roster`."""

import gzip
from typing import Annotated

import typer

from app.cli import display, history_commands, inputs
from app.cli.client import Body, connect
from app.cli.display import Json, Preview
from app.client.errors import Failure
from app.formats.sizes import human_size
from app.formats.units import plural

File = Annotated[str, typer.Argument(metavar="FILE", help="Or - for standard input.")]

_MAX_FILE_BYTES = 48 << 20
_MAX_SENT_BYTES = 8 << 20
_MAX_SHOWN = 20


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Bring in files from other systems.", no_args_is_help=True)
    group.command()(storage)
    group.command()(roster)
    history_commands.register(group)
    cli.add_typer(group, name="import")


def storage(
    file: File,
    tier: Annotated[str | None, typer.Option(help="Where the file does not show it.")] = None,
    day: Annotated[
        str | None,
        typer.Option("--day", "--date", help="For a file without dates. Default: today."),
    ] = None,
    unit: Annotated[str | None, typer.Option(help="Of sizes without one, such as B or TB.")] = None,
    dates: Annotated[str | None, typer.Option(help="dmy or mdy, for 01/02/2026.")] = None,
    under: Annotated[str | None, typer.Option(help="Where relative paths start.")] = None,
    quota_type: Annotated[str | None, typer.Option(help="fileset, project, group or user.")] = None,
    preview: Preview = False,
    as_json: Json = False,
) -> int:
    """Read storage use from CSV, xlsx, du, lfs quota, mmrepquota -Y, repquota or VAST's JSON.

    The status is 1 if no row could be used.
    """
    query = {"tier": tier, "day": day, "unit": unit, "dates": dates, "under": under}
    query |= {"quota_type": quota_type, "dry_run": str(preview).lower()}
    data, client = _packed(file), connect()
    done = client.body_of(client.send("POST", "/storage/imports", query=query, body=data))
    (display.print_json if as_json else _show_readings)(done)
    return 0 if done["imported"] or done["unchanged"] else 1


def roster(
    file: File,
    sign_in: Annotated[
        str | None, typer.Option(help="oidc or ldap: new users sign in there, by the same name.")
    ] = None,
    preview: Preview = False,
    as_json: Json = False,
) -> int:
    """Add and update users, and their labs, from CSV or xlsx.

    The status is 1 if no line could be used.
    """
    data = inputs.read_bytes(file, _MAX_SENT_BYTES + 1)
    if len(data) > _MAX_SENT_BYTES:
        raise Failure(f"{file} is over {_MAX_SENT_BYTES >> 20} MiB. Split it.")
    client, query = connect(timeout_s=900), {"sign_in": sign_in, "dry_run": str(preview).lower()}
    done = client.body_of(client.send("POST", "/roster", query=query, body=data))
    (display.print_json if as_json else _show_roster)(done)
    return 0 if done["imported"] or done["unchanged"] else 1


def _packed(name: str) -> bytes:
    data = inputs.read_bytes(name, _MAX_FILE_BYTES + 1)
    if _MAX_SENT_BYTES < len(data) <= _MAX_FILE_BYTES:
        data = gzip.compress(data, 6)
    if len(data) > _MAX_SENT_BYTES:
        most = f"{_MAX_FILE_BYTES >> 20} MiB, or {_MAX_SENT_BYTES >> 20} MiB when gzipped"
        raise Failure(f"{name} is over {most}. Split it.")
    return data


def _show_readings(done: Body) -> None:
    if done["dry_run"]:
        rows = [
            {
                "TIER": r["tier"],
                "PATH": r["path"],
                "DAY": r["day"],
                "USED": human_size(r["used_bytes"]),
            }
            for r in done["sample"]
        ]
        display.table(rows, empty="No row can be used.", right={"USED"}, elastic={"PATH"})
    verb = "Would import" if done["dry_run"] else "Imported"
    display.say(
        f"{verb} {plural(done['imported'], 'reading')} ({done['kind']}): {done['replaced']:,} "
        f"replacing others, {done['unchanged']:,} unchanged, {len(done['rejected']):,} rejected."
    )
    for link in done["linked"]:
        display.say(f"{link['name']} counts for {link['path']}.")
    if unowned := done["unowned"]:
        more = ", …" * (len(unowned) > _MAX_SHOWN)
        display.say(f"Of no lab: {', '.join(unowned[:_MAX_SHOWN])}{more}")
    for note in done["notes"]:
        display.say(note)
    for row in done["rejected"]:
        display.note(f"line {row['line']}: {row['cause']}")


def _show_roster(done: Body) -> None:
    for each in done["changes"]:
        what = f"{each['action']} {each['user']}: {'; '.join(each['changes'])}"
        display.say(what.removesuffix(": "))
    for note in done["notes"]:
        display.say(note)
    display.say(
        f"{'Would import' if done['dry_run'] else 'Imported'} {plural(done['imported'], 'line')}: "
        f"{done['unchanged']:,} unchanged, {len(done['rejected']):,} rejected."
    )
    for row in done["rejected"]:
        display.note(f"line {row['line']}: {row['cause']}")
