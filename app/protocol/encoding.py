"""How messages become JSON's plain values, and how a step's two streams share one."""

import struct
import types
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Message = TypeVar("Message")

_FRAME = struct.Struct("!BI")


def encode(message: Any) -> Any:
    """A message as plain values, ready for `json.dumps`."""
    if isinstance(message, list):
        return [encode(item) for item in message]
    kind: Any = type(message)
    names = _field_names(kind)
    return message if names is None else {name: encode(getattr(message, name)) for name in names}


@cache
def _field_names(kind: Any) -> tuple[str, ...] | None:
    return tuple(part.name for part in fields(kind)) if is_dataclass(kind) else None


def decode(kind: type[Message], plain: Any) -> Message:
    """The inverse of `encode`, for answers from the server, which the agent trusts."""
    key: Any = kind
    message: Message = _decoder(key)(plain)
    return message


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    if get_origin(kind) is types.UnionType:
        present = _decoder(get_args(kind)[0])
        return lambda plain: None if plain is None else present(plain)
    if get_origin(kind) is list:
        item = _decoder(get_args(kind)[0])
        return lambda plain: [item(each) for each in plain]
    if isinstance(kind, type) and is_dataclass(kind):
        parts = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
        return lambda plain: kind(**{n: parts[n](v) for n, v in plain.items() if n in parts})
    return lambda plain: plain


def frame(stream: int, data: bytes) -> bytes:
    return _FRAME.pack(stream, len(data)) + data


def split_frames(data: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
    """Each whole frame's stream and content, and the start of the next."""
    whole, start = [], 0
    while start + _FRAME.size <= len(data):
        stream, size = _FRAME.unpack_from(data, start)
        if (end := start + _FRAME.size + size) > len(data):
            break
        whole.append((stream, data[end - size : end]))
        start = end
    return whole, data[start:]
