"""`agent`."""

import shlex
from typing import Annotated

import typer

from app.cli import display
from app.cli.client import connect, given, path
from app.cli.display import Json

_TOKEN_FILE = "/etc/fairgate/agent.token"


def register(cli: typer.Typer) -> None:
    agent = typer.Typer(help="Enrol, list and revoke node agents.", no_args_is_help=True)
    agent.command()(enrol)
    agent.command("list")(list_agents)
    agent.command()(revoke)
    cli.add_typer(agent, name="agent")


def enrol(
    nodes: Annotated[
        str,
        typer.Argument(metavar="NODES", help="A host list, such as n[01-16]. None: files only."),
    ] = "",
    name: Annotated[str | None, typer.Option(help="The same name gets a new token.")] = None,
    as_json: Json = False,
) -> None:
    """Print the token with which an agent speaks for these nodes."""
    client = connect()
    agent = client.post("/agents", given(nodes=nodes, name=name))
    display.answer(agent, agent["token"], as_json=as_json)
    if not as_json:
        display.note(f"Enrolled agent {agent['name']} for {agent['nodes'] or 'no node'}.")
        display.note(f"On the node, save the token as {_TOKEN_FILE} (mode 0600). As root:")
        flags = f"--token-file {_TOKEN_FILE}{'' if nodes else ' --serve-files'}"
        display.note(f"  fairgate-agent --url {shlex.quote(client.url)} {flags}")


def list_agents(as_json: Json = False) -> None:
    """List the agents, and when each was last heard from."""
    page = connect().listing("/agents")
    if as_json:
        return display.print_json(page)
    rows = [
        {
            "AGENT": agent["name"],
            "NODES": agent["nodes"],
            "LAST SEEN": display.moment(agent["last_seen_at"]) or "never",
            "NOTE": "revoked" if agent["revoked"] else None,
        }
        for agent in page["items"]
    ]
    empty = "There are no agents. Add one with `fairgate agent enrol NODES`."
    return display.table(rows, empty=empty, elastic={"NODES"})


def revoke(name: Annotated[str, typer.Argument(metavar="NAME")], as_json: Json = False) -> None:
    """Make an agent's token stop working."""
    client = connect()
    response = client.send("POST", path("agents", name, "revoke"))
    agent = client.body_of(response) if response.content else {}
    display.answer(agent, f"Revoked agent {name}.", as_json=as_json)
