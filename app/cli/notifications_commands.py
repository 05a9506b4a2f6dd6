"""`notifications` and `webhook`."""

from typing import Annotated

import typer

from app.cli import display
from app.cli.client import Body, connect, given, path
from app.cli.display import Json

Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]


def register(cli: typer.Typer) -> None:
    news = typer.Typer(help="Read notifications, and choose how they come.", no_args_is_help=True)
    news.command("list")(list_notifications)
    news.command()(read)
    news.command()(choose)
    news.command()(deliveries)
    news.command("test")(send_test)
    cli.add_typer(news, name="notifications")
    hook = typer.Typer(help="Add, list and remove webhooks.", no_args_is_help=True)
    hook.command()(add)
    hook.command("list")(list_webhooks)
    hook.command()(remove)
    cli.add_typer(hook, name="webhook")


def list_notifications(
    unread: Annotated[
        bool, typer.Option("--unread", help="Leave out those you have read.")
    ] = False,
    limit: Limit = 30,
    as_json: Json = False,
) -> None:
    """List yours, newest first."""
    page = connect().listing("/notifications", limit=limit, unread=unread)
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "ID": each["id"],
            "WHEN": display.brief_moment(each["at"]),
            "NEW": "new" if each["unread"] else None,
            "WHAT": each["title"],
        }
        for each in page["items"]
    ]
    return display.table(rows, empty="There are none.", elastic={"WHAT"})


def read(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...")] = None,
    as_json: Json = False,
) -> None:
    """Mark some as read, or all."""
    left = connect().post("/notifications/read", given(ids=ids or None))
    display.answer(left, f"{left['unread']} left unread.", as_json=as_json)


def choose(
    kind: Annotated[str | None, typer.Argument(metavar="[KIND]")] = None,
    ways: Annotated[
        list[str] | None, typer.Argument(metavar="[WAY]...", help="page, email, webhook or none.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show which kinds reach you by which way, or set the ways of one."""
    client, route = connect(), "/notifications/choices"
    if kind and not ways:
        raise typer.BadParameter("Name its ways: page, email, webhook or none.")
    if kind and ways:
        chosen = client.patch(route, {"ways": {kind: [] if ways == ["none"] else ways}})
    else:
        chosen = client.get(route)
    if as_json:
        return display.print_json(chosen)
    display.details({name: ", ".join(its) or "none" for name, its in chosen["ways"].items()})
    return display.warn(filter(None, [chosen["mail_problem"]]))


def deliveries(
    state: Annotated[str | None, typer.Option(help="waiting, sent or failed.")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="For admins.")] = False,
    limit: Limit = 30,
    as_json: Json = False,
) -> None:
    """List what became of each e-mail and webhook."""
    route = "/notifications/deliveries"
    page = connect().listing(route, limit=limit, state=state, everyone=everyone)
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "ID": each["id"],
            "WHEN": display.brief_moment(each["at"]),
            "TO": each["to"],
            "WHAT": each["title"],
            "STATE": each["state"],
            "ERROR": each["error"],
        }
        for each in page["items"]
    ]
    return display.table(rows, empty="There are none.", elastic={"WHAT", "ERROR"})


def send_test(
    webhook: Annotated[int | None, typer.Option(help="Its id. Without one, an e-mail.")] = None,
    as_json: Json = False,
) -> None:
    """Send yourself a test."""
    made = connect().post("/notifications/test", given(webhook=webhook))
    said = f"A test is on its way to {made['to']}. See `fairgate notifications deliveries`."
    display.answer(made, said, as_json=as_json)


def add(
    url: Annotated[str, typer.Argument(metavar="URL")],
    kind: Annotated[list[str] | None, typer.Option(help="Only this kind. Repeat for more.")] = None,
    site_wide: Annotated[bool, typer.Option("--site-wide", help="For admins.")] = False,
    as_json: Json = False,
) -> None:
    """Add one, and print the secret that signs its calls. That is not shown again."""
    made = connect().post("/webhooks", {"url": url, "kinds": kind or [], "site_wide": site_wide})
    display.answer(made, made["secret"], as_json=as_json)
    if not as_json:
        display.note(f"Added webhook {made['id']}.")


def _why_silent(hook: Body) -> str | None:
    if hook["stopped"]:
        return f"stopped: {hook['created_by']} is no longer an admin"
    return None if hook["allowed"] else "host not allowed"


def list_webhooks(as_json: Json = False) -> None:
    """List yours and, for an admin, the site's."""
    page = connect().listing("/webhooks")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "ID": each["id"],
            "URL": each["url"],
            "FOR": "the site" if each["site_wide"] else "you",
            "KINDS": ",".join(each["kinds"]) or "any",
            "NOTE": _why_silent(each),
        }
        for each in page["items"]
    ]
    empty = "There are no webhooks. Add one with `fairgate webhook add URL`."
    return display.table(rows, empty=empty, elastic={"URL", "KINDS"})


def remove(number: Annotated[int, typer.Argument(metavar="ID")], as_json: Json = False) -> None:
    """Remove one, with its deliveries."""
    connect().send("DELETE", path("webhooks", number))
    display.answer({}, f"Removed webhook {number}.", as_json=as_json)
