"""`templates`."""

from typing import Annotated, Any

import typer

from app.cli import display, inputs, job_views, listings
from app.cli.client import Body, connect, given, path
from app.cli.display import Json
from app.client.errors import Failure

Reference = Annotated[str, typer.Argument(metavar="TEMPLATE", help="Its name, or its id.")]
Lab = Annotated[str | None, typer.Option(help="Keep it for this lab, as its PI.")]
Site = Annotated[bool, typer.Option("--site", help="Keep it for everyone, as an admin.")]
File = Annotated[str, typer.Argument(help="TOML, as `export` prints it, or - for standard input.")]

_MAX_FILE_BYTES = 1 << 20
_PLACE = ("level", "account")


def register(cli: typer.Typer) -> None:
    group = listings.group("List, run and keep job templates.", list_templates)
    group.command("list")(list_templates)
    group.command("from-job")(from_job)
    for command in (show, run, export, add, replace, remove):
        group.command()(command)
    cli.add_typer(group, name="templates")


def list_templates(as_json: Json = False) -> None:
    """List your own, your labs' and the site's."""
    page = connect().listing("/templates")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "NAME": each["name"],
            "ID": None if each["shipped"] else each["id"],
            "FOR": each["account"] or each["level"],
            "TITLE": each["title"],
        }
        for each in page["items"]
    ]
    return display.table(rows, empty="There are no templates.", elastic={"TITLE"})


def show(template: Reference, as_json: Json = False) -> None:
    """Show a template's fields."""
    found = connect().get(path("templates", template))
    if as_json:
        return display.print_json(found)
    display.say(f"{found['title']}. {found['description']}".strip())
    rows = [
        {
            "FIELD": each["name"],
            "TYPE": "|".join(each["choices"]) or each["type"],
            "DEFAULT": each["default"]
            or (None if each["optional"] or each["type"] == "boolean" else "(needed)"),
            "ABOUT": ". ".join(filter(None, (each["label"], each["help"]))),
        }
        for each in found["definition"]["fields"]
    ]
    return display.table(rows, empty="It has no fields.", elastic={"ABOUT"})


def run(
    template: Reference,
    values: Annotated[list[str] | None, typer.Argument(metavar="[FIELD=VALUE]...")] = None,
    account: Annotated[str | None, typer.Option("--account", "-A")] = None,
    partition: Annotated[str | None, typer.Option("--partition", "-p")] = None,
    name: Annotated[str | None, typer.Option("--job-name", "-J")] = None,
    workdir: Annotated[str | None, typer.Option("--chdir", "-D", help="On the nodes.")] = None,
    test_only: Annotated[bool, typer.Option("--test-only", help="Only preview it.")] = False,
    as_json: Json = False,
) -> None:
    """Fill in a template, and submit it."""
    for each in values or ():
        if "=" not in each:
            raise Failure(f"Write FIELD=VALUE, not '{each}'. `templates show` lists the fields.")
    body = {
        "values": dict(each.split("=", 1) for each in values or ()),
        "overrides": given(account=account, partition=partition, name=name, workdir=workdir),
    }
    client = connect()
    if test_only:
        found = client.post("/jobs/preview", client.post(path("templates", template, "fill"), body))
        display.warn(found["warnings"])
        return (display.print_json if as_json else job_views.print_preview)(found)
    job = client.post(path("templates", template, "submit"), body)
    display.warn(job["warnings"])
    return display.answer(job, job_views.submitted(job), as_json=as_json)


def export(template: Reference) -> None:
    """Print a template as TOML, to edit and give to `add` or `replace`."""
    import tomli_w

    definition = _stated(connect().get(path("templates", template))["definition"])
    kept = {key: value for key, value in definition.items() if key not in _PLACE}
    as_lines = "\r" not in kept.get("script", "")  # which would turn CRLF into LF
    display.write_bytes(tomli_w.dumps(kept, multiline_strings=as_lines).encode())


def add(file: File, lab: Lab = None, site: Site = False, as_json: Json = False) -> None:
    """Keep a new template, for yourself unless you say otherwise."""
    _saved(connect().post("/templates", _read(file) | _place(lab, site)), as_json)


def replace(template: Reference, file: File, as_json: Json = False) -> None:
    """Change a template to what a file says."""
    _saved(connect().put(path("templates", template), _read(file)), as_json)


def from_job(
    job: Annotated[str, typer.Argument(metavar="ID")],
    name: Annotated[str, typer.Argument(help="For the template.")],
    lab: Lab = None,
    site: Site = False,
    as_json: Json = False,
) -> None:
    """Save one of your jobs as a template."""
    client = connect()
    draft = client.post("/templates/draft", client.get(path("jobs", job, "again"))["request"])
    display.warn(draft["warnings"])
    new = draft["definition"] | {"name": name} | _place(lab, site)
    _saved(client.post("/templates", new), as_json)


def remove(template: Reference, as_json: Json = False) -> None:
    """Remove a template."""
    connect().send("DELETE", path("templates", template))
    display.answer({}, f"Removed {template}.", as_json=as_json)


def _place(lab: str | None, site: bool) -> Body:
    if lab and site:
        raise Failure("Give --lab or --site, not both.")
    return {"level": "lab", "account": lab} if lab else {"level": "site"} if site else {}


def _saved(found: Body, as_json: bool) -> None:
    sentence = f"Saved the {found['level']} template {found['name']}, with id {found['id']}."
    display.answer(found, sentence, as_json=as_json)


def _read(file: str) -> Body:
    import json

    from app.formats.toml_text import read_toml

    try:
        tables = read_toml(inputs.read_text(file, _MAX_FILE_BYTES))
        # An unquoted 01:30:00 is a time to TOML, and text to us.
        plain: Body = json.loads(json.dumps(tables, default=str, allow_nan=False))
    except (ValueError, RecursionError) as error:
        raise Failure(f"{file} is not a template in TOML: {error}.") from None
    return plain


def _stated(value: Any) -> Any:
    """Without what is blank, since TOML has no null."""
    if isinstance(value, dict):
        blank: tuple[object, ...] = (None, "", [])
        return {k: _stated(v) for k, v in value.items() if v not in blank and v is not False}
    return [*map(_stated, value)] if isinstance(value, list) else value
