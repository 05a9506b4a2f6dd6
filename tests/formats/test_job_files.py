"""What surrounds a job: its environment, its output's name, and the file that it came in."""

import pytest

from app.formats.errors import FormatError
from app.formats.exports import exported
from app.formats.patterns import expand_pattern
from app.formats.text import decode_text

ENVIRONMENT = {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    ("export", "variables"),
    [
        (None, ENVIRONMENT),
        ("all", ENVIRONMENT),
        ("NONE", {}),
        ("A,UNSET", {"A": "1"}),
        ("A=9,ALL", {"A": "9", "B": "2"}),
        ("X='a,b',Y=c=d,Z=", {"X": "a,b", "Y": "c=d", "Z": ""}),
    ],
)
def test_export_chooses_the_variables(export: str | None, variables: dict[str, str]) -> None:
    assert exported(export, ENVIRONMENT) == variables


def test_a_value_without_a_name_cannot_be_exported() -> None:
    with pytest.raises(FormatError, match="NAME=value"):
        exported("ALL,=1", ENVIRONMENT)


@pytest.mark.parametrize(
    ("pattern", "name", "path"),
    [
        ("%x-%j.out", "fit", "fit-17.out"),
        ("%A_%3a.%N.%u", "fit", "15_002.n1.ada"),
        ("%j-%2r", "fit", "17-01"),
        ("%99j", "fit", "0000000017"),
        ("%%j %q 5%", "fit", "%j %q 5%"),
        ("\\%j-%x", "fit", "%j-%x"),
        ("logs/%x", "../a/%j", "logs/.._a_%j"),
        ("%x/out", "..", "__/out"),
    ],
)
def test_patterns_are_filled_in_once(pattern: str, name: str, path: str) -> None:
    job = {"job_id": 17, "array_id": 15, "array_index": 2, "restarts": 1}
    assert path == expand_pattern(pattern, name=name, user="ada", node="n1.example.org", **job)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_chooses_the_encoding_and_is_removed(encoding: str) -> None:
    assert decode_text("\ufeffcafé\r\n".encode(encoding)) == "café\r\n"


def test_text_without_a_mark_is_utf8() -> None:
    assert decode_text("café".encode()) == "café"


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-32", 1)])
def test_other_encodings_are_refused_by_line(encoding: str, line: int) -> None:
    with pytest.raises(FormatError, match=rf"Line {line}: .*Save the file as UTF-8"):
        decode_text("one\ncafé\n".encode(encoding))
