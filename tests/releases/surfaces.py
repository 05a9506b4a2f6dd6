"""All that a program can be written against, as JSON schemas of what Fairgate takes and gives."""

import argparse
import io
import re
from contextlib import redirect_stdout
from typing import get_args

import typer
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter

from app import protocol
from app.cli import shims, submission
from app.cli.main import cli
from app.cli.shims import entry
from app.formats.sbatch_options import LONG, SHORT, Takes
from app.jobs import steps
from app.platform.settings import Settings
from app.site.document import Document
from workers.agent.options import make_parser
from workers.agent.supervised import records

_FROM_NODES = {
    "watch": protocol.Watch,
    "report": protocol.Report,
    "file watch": protocol.FileWatch,
    "file answer": protocol.FileAnswer,
    "step": steps.NewStep,
    "step's place": steps.Place,
    # A job's supervisor outlives the agent that started it, and so its release.
    "saved spec": records.Spec,
    "saved start": records.Start,
    "saved result": records.Result,
}
_TO_NODES = {
    "orders": protocol.Orders,
    "output receipt": protocol.OutputReceipt,
    "file orders": protocol.FileOrders,
    "file receipt": protocol.FileReceipt,
    "inputs": protocol.Inputs,
    "step's news": steps.News,
}
_LIMITS = ("MAX_FACTS", "MAX_CHUNK_BYTES", "MAX_FILES", "PIECE_BYTES", "MAX_MESSAGE_CHARS")
_EMBEDDED_ONLY = ("embedded", "wake_pipes")
_TYPES = {"int": "integer", "float": "number"}


def of_rest(document):
    """From an OpenAPI document."""
    takes, gives, shared = {}, {}, {"components": document["components"]}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {path}"
            takes[name], gives[name] = _request(operation) | shared, _answer(operation) | shared
    gives["a refusal"] = {"$ref": "#/components/schemas/Problem"} | shared
    return {"takes": takes, "gives": gives}


def beside_rest(app):
    settings = Settings.model_json_schema()
    for name in _EMBEDDED_ONLY:
        del settings["properties"][name]
    takes = {"settings": settings, "site file": Document.model_json_schema()}
    takes |= of_command("fairgate", typer.main.get_command(cli))
    takes |= {f"fairgate {name}": _submit_flags() for name in ("submit", "preview")}
    takes["fairgate run"] = _shim_flags("mprun")  # its other name
    takes |= {f"shim {name}": _shim_flags(name) for name in shims.NAMES}
    takes["fairgate-agent"] = of_parser(make_parser())
    for route in iter_route_contexts(app.routes):
        if str(route.path_format).startswith(protocol.PREFIX):
            takes |= {f"{method} {route.path_format}": {} for method in route.methods}
    takes |= {f"agent {name}": {"maximum": getattr(protocol, name)} for name in _LIMITS}
    takes |= _messages(_FROM_NODES, "validation")
    return {"takes": takes, "gives": _messages(_TO_NODES, "serialization")}


def of_command(name, command):
    """A Typer command and those under it. Each spelling of a flag is a field."""
    fields, required = {}, []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        names = [*each.opts, *each.secondary_opts]
        if each in arguments:
            names = [f"argument {arguments.index(each) + 1}"]
        fields |= dict.fromkeys(names, _value_of(each))
        required += names[:1] if each.required else []
    found = {name: _object(fields, required)}
    for word, inner in getattr(command, "commands", {}).items():
        found |= of_command(f"{name} {word}", inner)
    return found


def of_parser(parser):
    fields, required = {}, []
    for each in parser._actions:
        if each.help != argparse.SUPPRESS:
            kind = _TYPES.get(getattr(each.type, "__name__", None), "string")
            value = {"type": "boolean" if each.nargs == 0 else kind}
            value |= {"enum": list(each.choices)} if each.choices else {}
            names = each.option_strings or [each.dest]
            fields |= dict.fromkeys(names, value)
            required += names[:1] if each.required else []
    return _object(fields, required)


def _value_of(parameter):
    kind, is_list = parameter.type_descriptor.annotation, parameter.type_descriptor.is_list
    value = TypeAdapter(get_args(kind)[0] if is_list else kind).json_schema()
    value |= {"minimum": parameter.min, "maximum": parameter.max}
    value = {key: each for key, each in value.items() if each is not None and key != "format"}
    return {"anyOf": [value, {"type": "array", "items": value}]} if is_list else value


def _submit_flags():
    kinds = {Takes.NOTHING: "boolean", Takes.OPTIONAL: ["boolean", "string"]}
    options = {f"--{name}": each for name, each in LONG.items()}
    options |= {f"-{letter}": each for letter, each in SHORT.items()}
    flags = {flag: kinds.get(each.takes, "string") for flag, each in options.items()}
    flags |= {flag: "string" if has else "boolean" for flag, has in submission.OWN_FLAGS.items()}
    return _object({flag: {"type": kind} for flag, kind in flags.items()})


def _shim_flags(name):
    """A shim's help is also its table of flags."""
    with redirect_stdout(io.StringIO()) as text:
        entry.run(name, ["--help"])
    spellings = " ".join(re.findall(r"^ +(-.*?)(?:  |$)", text.getvalue(), re.MULTILINE))
    return _object({flag: {} for flag in re.findall(r"(?<!\S)--?\w[\w-]*", spellings)})


def _messages(kinds, mode):
    return {f"agent {n}": TypeAdapter(kind).json_schema(mode=mode) for n, kind in kinds.items()}


def _request(operation):
    given = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
    fields = {name: each["schema"] for name, each in given.items()}
    required = [name for name, each in given.items() if each.get("required")]
    if body := operation.get("requestBody"):
        fields["body"] = _by_media(body)
        required += ["body"] if body.get("required") else []
    return _object(fields, required + (["a token"] if operation.get("security") else []))


def _answer(operation):
    fields = {}
    for status, response in operation["responses"].items():
        if status.startswith(("2", "3")):
            fields[status] = _by_media(response)
            fields |= {f"header {name}": {} for name in response.get("headers", ())}
    return _object(fields)


def _by_media(part):
    return _object(
        {media: each.get("schema", {}) for media, each in part.get("content", {}).items()}
    )


def _object(fields, required=()):
    return {"type": "object", "properties": fields, "required": list(required)}
