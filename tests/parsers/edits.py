"""Spoils a sound input a word at a time, which reaches further into a parser than random bytes."""

import re

WORD = re.compile(rb"[0-9]+|[A-Za-z]+|.", re.DOTALL)
AWKWARD = [
    each.encode()
    for each in (
        *("", "0", "-1", "00", "13", "32", "60", "9999", "0001", "1.", ".5", "2147483648"),
        *("9" * 19, "9" * 400, "9" * 5000, "1e999", "1e-999", "nan", "inf", "NaN", "Infinity"),
        *("null", "true", "[]", "{}", '""', "\\ud800", "\\u0000", "%00", "\0", "\r", "\n", "\t"),
        *("\u00b2", "\u0663", "\u0130", "\u017f", "\u212a", "\u00a0", "\u2013", "\u2028", "\ufeff"),
        *" -+:;,.=|/\\'\"[](){}#%&*_",
    )
] + [b"\xff"]


def edited(data, chance):
    words = WORD.findall(data) or [b""]
    start = chance.randrange(len(words))
    end = start + chance.choice((0, 1, 1, 1, 2, 6))
    match chance.randrange(8):
        case 0:
            return b"".join(words[:start])
        case 1:
            words[start:end] *= 2
        case 2:
            words[start:end] = [chance.choice(words)]
        case _:
            words[start:end] = [chance.choice(AWKWARD)]
    return b"".join(words)


def stretched(data, chance, size):
    """With a few words repeated up to that size. A slow pattern shows itself on these."""
    words = WORD.findall(data) or [b""]
    start = chance.randrange(len(words))
    end = start + chance.choice((0, 1, 1, 2, 3, 6))
    part = b"".join(words[start:end]) or chance.choice(AWKWARD) or b" "
    words[start:end] = [part * (size // len(part)), chance.choice((b"", b"!", b"\n"))]
    return b"".join(words)
