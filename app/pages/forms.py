"""What a browser posted, and what was wrong with it, so that a page can show both again."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from pydantic import ValidationError

from app.formats.errors import FormatError
from app.platform.errors import Invalid, Refusal
from app.platform.schemas import describe
from app.web.problems import MAX_BODY_BYTES

_MAX_FIELDS = 300


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes


@dataclass
class Form:
    values: dict[str, str] = field(default_factory=dict)
    upload: Upload | None = None
    errors: dict[str, str] = field(default_factory=dict)
    """By field. One that belongs to no field is under the empty name."""
    refusal: Refusal | None = None

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    def filled(self, *names: str) -> dict[str, str]:
        """Those of the fields that are not blank, trimmed."""
        return {name: text for name in names if (text := self[name].strip())}

    def parsed(self, name: str, parse: Callable[[str], object]) -> object:
        """None where the field is blank. Call it inside `checking`."""
        try:
            return parse(text) if (text := self[name].strip()) else None
        except FormatError as error:
            raise Invalid(str(error), field=name) from None

    def refuse(self, name: str, message: str) -> None:
        self.errors.setdefault(name, message)
        self.refusal = self.refusal or Invalid(message)

    @contextmanager
    def checking(self, *names: str, aliases: Mapping[str, str] = {}) -> Iterator[None]:
        """Ends the block at a refusal, and files it under the field of this form that it names.

        Open it outside the transaction, so that a refusal still rolls that back.
        """
        shown_at = {name: name for name in names} | dict(aliases)
        try:
            yield
        except ValidationError as error:
            for place, message in describe(error.errors()):
                self.refuse(shown_at.get(str(place[0]), "") if place else "", _sentence(message))
        except Refusal as refusal:
            self.refusal = refusal
            self.refuse(shown_at.get(refusal.field or "", ""), refusal.message)


def _sentence(message: str) -> str:
    """Validation messages are written to follow a field's name, which here is the label above."""
    if message.startswith(("is ", "should ", "must ", "cannot ", "holds ")):
        message = f"this {message}"
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."


async def _posted(request: Request) -> Form:
    form = Form()
    if request.method != "POST":
        return form
    # Escaping can make a script several times its size, so its own limit is checked once decoded.
    parts = request.form(max_files=1, max_fields=_MAX_FIELDS, max_part_size=MAX_BODY_BYTES)
    async with parts as fields:
        for name, value in fields.items():
            if isinstance(value, str):
                # PostgreSQL cannot even look such a name up. A script's reader points at the line.
                if name != "script" and "\0" in name + value:
                    raise Invalid("A form cannot hold a NUL character. Type the text again.")
                # A browser sends CRLF for each line break, whatever was typed.
                form.values[name] = value.replace("\r\n", "\n")
            elif value.filename:
                form.upload = Upload(value.filename, await value.read())
    return form


Posted = Annotated[Form, Depends(_posted)]
