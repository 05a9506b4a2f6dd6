"""`policy` and `licenses`."""

import json
from typing import Annotated

import typer

from app.cli import display, inputs
from app.cli.client import Body, connect
from app.cli.display import Json
from app.cli.site_commands import MAX_FILE_BYTES
from app.client.errors import Failure, Refused
from app.formats.toml_text import read_toml


def register(cli: typer.Typer) -> None:
    policy = typer.Typer(help="Show and replace the scheduling policy.", no_args_is_help=True)
    for command in (show, apply, history):
        policy.command()(command)
    cli.add_typer(policy, name="policy")
    cli.command()(licenses)


def show(
    version: Annotated[int | None, typer.Option(help="An earlier one.")] = None,
    as_json: Json = False,
) -> None:
    """Print the policy in force, as TOML that `policy apply` takes."""
    from app.formats.policy_text import write_policy  # `submit` should not wait for its library

    client = connect()
    if version is None:
        found = client.get("/policy")
    else:
        known = {each["version"]: each for each in client.listing("/policy/versions")["items"]}
        if version not in known:
            raise Failure(f"There is no version {version}. `fairgate policy history` lists them.")
        found = known[version]
    if as_json:
        display.print_json(found)
        return
    heading = f"# Version {found['version']}, from {display.moment(found['since'])}\n"
    display.write_bytes((heading + write_policy(found["policy"])).encode())


def apply(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Or - for standard input.")],
    as_json: Json = False,
) -> None:
    """Put a policy in force, whole. If it is refused, the one in force stays."""
    client, where = connect(), "" if file == inputs.STDIN else f"{file}: "
    try:
        policy = read_policy(inputs.read_text(file, MAX_FILE_BYTES))
        adopted = client.body_of(client.send("PUT", "/policy", body=policy))
    except Refused as refusal:
        cause = str(refusal) + ("" if str(refusal).endswith((".", "?")) else ".")
        raise Failure(f"{where}{cause} The policy in force stays.") from None
    sentence = f"Version {adopted['version']} ({adopted['policy']['preset']}) is in force."
    display.answer(adopted, sentence, as_json=as_json)


def history(as_json: Json = False) -> None:
    """List the policy's versions, oldest first."""
    page = connect().listing("/policy/versions")
    if as_json:
        return display.print_json(page)
    items = page["items"]
    rows = [
        {
            "VERSION": new["version"],
            "SINCE": display.moment(new["since"]),
            "PRESET": new["policy"]["preset"],
            "CHANGED": ", ".join(k for k, v in new["policy"].items() if v != old["policy"][k]),
        }
        for old, new in zip(items[:1] + items, items, strict=False)
    ]
    return display.table(rows, empty="There is no policy yet.", elastic={"CHANGED"})


def licenses(as_json: Json = False) -> None:
    """List the software licences, with how many are in use."""
    page = connect().listing("/licenses")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "LICENCE": each["name"],
            "IN USE": each["in_use"],
            "FREE": max(each["count"] - each["in_use"], 0),
            "TOTAL": each["count"],
            "OS": each["os"],
        }
        for each in page["items"]
    ]
    empty = "This site counts no licences. An admin adds them to the policy."
    return display.table(rows, empty=empty, right={"IN USE", "FREE", "TOTAL"})


def read_policy(text: str) -> Body:
    """A site file's `[policy]` tables alone, or their contents without that name."""
    try:
        # TOML reads an unquoted 01:30:00 as a time of day, for which JSON has only text.
        tables: Body = json.loads(json.dumps(read_toml(text), default=str))
    except (ValueError, RecursionError) as error:
        raise Refused(f"This is not TOML: {error}") from None
    if not tables:
        raise Refused('The policy is empty. The least is preset = "fairshare".')
    if "policy" not in tables:
        return tables
    policy = tables.pop("policy")
    if tables or not isinstance(policy, dict):
        raise Refused("Put everything under one [policy], or use `fairgate site apply`.")
    return policy
