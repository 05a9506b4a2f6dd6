"""Expressions over node features, such as `avx2&(a100|rtx8000)`."""

import re
from collections import deque

from app.formats.errors import FormatError
from app.formats.messages import shown

MAX_CONSTRAINT_CHARS = 1024
MAX_ALTERNATIVES = 64
MAX_DEPTH = 8

_FEATURE = re.compile(r"[a-z0-9_][a-z0-9_.:=+/@-]*")
_TOKEN = re.compile(_FEATURE.pattern + r"|&&|\|\||\S")
_CLOSING = {"(": ")", "[": "]"}

_Alternatives = list[frozenset[str]]


def parse_constraint(text: str) -> tuple[tuple[str, ...], ...]:
    """Alternatives in the order written; a node must have every feature of one of them.

    As in Slurm, `&` and `|` bind equally, from left to right: `a|b&c` is `(a|b)&c`.
    """
    if len(text) > MAX_CONSTRAINT_CHARS:
        raise _refusal(text, f"is over {MAX_CONSTRAINT_CHARS:,} characters. Name fewer features.")
    if "*" in text:
        raise _refusal(
            text, "has a node count (*), which is not supported. Name features for every node."
        )
    tokens = deque(_TOKEN.findall(text.lower()))
    alternatives = _read_expression(tokens, text, depth=0)
    if tokens:
        raise _unexpected(tokens[0], text)
    return tuple(tuple(sorted(features)) for features in alternatives)


def _read_expression(tokens: deque[str], text: str, depth: int) -> _Alternatives:
    left = _read_operand(tokens, text, depth)
    while tokens and tokens[0] in ("&", "&&", ",", "|", "||"):
        either = tokens.popleft().startswith("|")
        right = _read_operand(tokens, text, depth)
        left = list(dict.fromkeys(left + right if either else (a | b for a in left for b in right)))
        if len(left) > MAX_ALTERNATIVES:
            raise _refusal(text, f"has more than {MAX_ALTERNATIVES} alternatives. Use fewer |.")
    return left


def _read_operand(tokens: deque[str], text: str, depth: int) -> _Alternatives:
    if not tokens:
        raise _refusal(text, "lacks a feature at its end. Write it as in a&b or a|b.")
    token = tokens.popleft()
    if _FEATURE.fullmatch(token):
        return [frozenset([token])]
    if token not in _CLOSING:
        raise _unexpected(token, text)
    if depth == MAX_DEPTH:
        raise _refusal(text, f"nests more than {MAX_DEPTH} deep. Use fewer parentheses.")
    inside = _read_expression(tokens, text, depth + 1)
    if not tokens or tokens.popleft() != _CLOSING[token]:
        raise _refusal(text, f'leaves "{token}" open. Close it with "{_CLOSING[token]}".')
    if token == "[" and len(inside) > 1:
        raise _refusal(
            text,
            "uses square brackets (the same choice on every node), which are not supported. "
            "Name one feature, or remove the brackets to let each node have any of them.",
        )
    return inside


def _unexpected(token: str, text: str) -> FormatError:
    return _refusal(
        text, f"has {shown(token)} out of place. Join features with & (both) or | (either)."
    )


def _refusal(text: str, problem: str) -> FormatError:
    return FormatError(f"The constraint {shown(text)} {problem}")
