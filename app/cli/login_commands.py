"""`login`, `logout`, `whoami` and `token`."""

import socket
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from app.cli import credentials, display, inputs
from app.cli.client import Client, connect, given, is_loopback, path
from app.cli.credentials import Login
from app.cli.display import Json
from app.client.errors import BadToken, Failure
from app.formats.units import parse_duration


def register(cli: typer.Typer) -> None:
    cli.command(cls=_TokenMayBeBare)(login)
    cli.command()(logout)
    cli.command()(whoami)
    token = typer.Typer(help="List, create and revoke your API tokens.", no_args_is_help=True)
    token.command("list")(list_tokens)
    token.command("create")(create_token)
    token.command("revoke")(revoke_token)
    cli.add_typer(token, name="token")


class _TokenMayBeBare(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--token" in args:
            after = args.index("--token") + 1
            if after == len(args) or args[after].startswith(("--", "http://", "https://")):
                args = [*args[:after], inputs.STDIN, *args[after:]]
        return super().parse_args(ctx, args)


def login(
    url: Annotated[str | None, typer.Argument(help="Default: FAIRGATE_URL, or the last.")] = None,
    name: Annotated[str | None, typer.Option("--name", "--user", help="Your user name.")] = None,
    token: Annotated[
        str | None, typer.Option(help="Use an API token. Without a value, it is asked for.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Sign in to a server, and remember it.

    What is not given is asked for or, without a terminal, read from standard input, a line each.
    """
    if name is not None and token is not None:
        raise Failure("Give --name or --token, not both.")
    earlier = _saved_login()
    url = url or credentials.setting("FAIRGATE_URL") or (earlier.url if earlier else None)
    if not url and not inputs.on_terminal():
        raise Failure("Name the server: `fairgate login URL`.")
    url = credentials.server_url(url or inputs.ask("server's address"))
    if url.startswith("http:") and not is_loopback(url):
        display.warn([f"{url} is not https, so passwords and tokens travel unencrypted."])
    if token is None:
        new = _sign_in(url, name or inputs.ask("user name").strip())
    else:
        token = inputs.ask("token", secret=True) if token == inputs.STDIN else token
        new = Login(url, token.strip())
    user = Client(url, new.token).get("/me")
    credentials.save(new)
    if earlier and earlier.url == url and earlier.token != new.token:
        _revoke(earlier)
    _warn_of_overrides(url)
    display.answer(user, f"Signed in to {url} as {user['name']}.", as_json=as_json)


def logout(as_json: Json = False) -> None:
    """Forget the saved login.

    Its token is revoked if `login` made it, and left working if it was given with --token.
    """
    saved = _saved_login()
    credentials.forget()
    revoked = saved is not None and _revoke(saved)
    if credentials.setting("FAIRGATE_TOKEN"):
        display.warn(["FAIRGATE_TOKEN is still set, and commands go on using it."])
    display.answer(
        {"url": saved and saved.url, "revoked": revoked},
        f"Signed out of {saved.url}." if saved else "No login was saved.",
        as_json=as_json,
    )


def whoami(as_json: Json = False) -> None:
    """Show who you are signed in as, and where."""
    client = connect()
    user = client.get("/me")
    if as_json:
        return display.print_json(user)
    return display.details(
        {
            "User": user["name"],
            "Full name": user["full_name"],
            "Role": user["role"],
            "Accounts": ", ".join(user["accounts"]),
            "Default account": user["default_account"],
            "PI of": ", ".join(user["pi_of"]),
            "Unix name": user["unix_name"],
            "Server": client.url,
        }
    )


def list_tokens(as_json: Json = False) -> None:
    """List your tokens, without their secrets."""
    page = connect().listing("/tokens")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "ID": token["id"],
            "NAME": token["name"],
            "SCOPE": token["scope"],
            "CREATED": display.moment(token["created_at"]),
            "EXPIRES": display.moment(token["expires_at"]) or "never",
        }
        for token in page["items"]
    ]
    return display.table(rows, empty="You have no tokens.", elastic={"NAME"})


def create_token(
    name: Annotated[str | None, typer.Argument(help="What it is for.")] = None,
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d. Default: never.")] = None,
    scope: Annotated[str | None, typer.Option(help="read, jobs or full. Default: full.")] = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print it this once."""
    life_s = inputs.parsed("--expires-in", expires_in, parse_duration) or None
    token = connect().post("/tokens", given(name=name, expires_in_s=life_s, scope=scope))
    display.answer(token, token["token"], as_json=as_json)
    if not as_json:
        display.note(f"This is token {token['id']}. It will not be shown again.")


def revoke_token(
    token_id: Annotated[int, typer.Argument(metavar="ID", help="From `fairgate token list`.")],
    as_json: Json = False,
) -> None:
    """Make a token stop working."""
    connect().send("DELETE", path("tokens", token_id))
    display.answer({}, f"Revoked token {token_id}.", as_json=as_json)


def _sign_in(url: str, name: str) -> Login:
    asked = {
        "name": name,
        "password": inputs.ask("password", secret=True),
        "token_name": f"fairgate login on {display.plain(socket.gethostname())}"[:200],
    }
    issued = Client(url).post("/sign-in", asked)
    return Login(url, issued["token"], issued["id"])


def _saved_login() -> Login | None:
    """Signing in or out is the cure for a damaged file, so neither may fail on one."""
    with suppress(Failure):
        return credentials.load()
    return None


def _revoke(saved: Login) -> bool:
    if saved.token_id is None:
        return False
    try:
        with suppress(BadToken):  # revoked already
            Client(saved.url, saved.token).send("DELETE", path("tokens", saved.token_id))
    except Failure as failure:
        display.warn([f"Token {saved.token_id} is forgotten, but was not revoked. {failure}"])
        return False
    return True


def _warn_of_overrides(url: str) -> None:
    if credentials.setting("FAIRGATE_TOKEN"):
        display.warn(["FAIRGATE_TOKEN is set, and is used instead of this login. Unset it."])
    with suppress(Failure):
        if credentials.server_url(credentials.setting("FAIRGATE_URL")) != url:
            display.warn(["FAIRGATE_URL names another server, which is used instead. Unset it."])
