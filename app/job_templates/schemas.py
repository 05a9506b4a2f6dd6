from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from app.identity.schemas import AccountName
from app.inventory.schemas import Tag
from app.jobs.schemas import JobRequest, Text
from app.platform.schemas import ONE_LINE, Input, Line, example, matching

MAX_FIELDS = 20
MAX_SCRIPT_CHARS = 64 << 10
MAX_VALUE_CHARS = 2000

Level = Literal["personal", "lab", "site"]
Kind = Literal[
    "text", "integer", "number", "choice", "boolean", "duration", "size", "path", "range"
]


def _as_typed(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | Decimal) else value


Typed = Annotated[
    Annotated[str, Field(max_length=MAX_VALUE_CHARS)] | bool | int | float,
    BeforeValidator(_as_typed),
]
"""A value as a person would type it. A number, or true or false, is taken as its text."""
Bound = Annotated[float, Field(ge=-1e15, le=1e15)]
Word = Annotated[
    Line,
    matching(r"(?! )[^|]+(?<! )", "a choice has no | in it, and no space around it"),
    BeforeValidator(_as_typed),
]
TemplateName = Annotated[
    str,
    matching(
        r"(?!(?:new|draft)$)[a-z][a-z0-9_-]{0,63}",
        "use a small letter, then up to 63 more, digits or dashes, but not new or draft",
    ),
]
FieldName = Annotated[
    str,
    matching(r"[a-z][a-z0-9_]{0,31}", "use up to 32 small letters, digits and underscores"),
]

_EXAMPLE: dict[str, Any] = {
    "name": "greet",
    "title": "Say hello",
    "script": '#!/bin/bash\necho "Hello, $FIELD_WHO"\n',
    "flags": ["--time={{time}}"],
    "fields": [{"name": "who"}, {"name": "time", "type": "duration", "default": "5m"}],
}


class FieldSpec(Input):
    name: FieldName
    """The script reads its value from the variable `FIELD_NAME`."""
    label: Line = ""
    type: Kind = "text"
    default: Typed | None = None
    optional: bool = False
    choices: Annotated[list[Word], Field(max_length=100)] = []
    min: Bound | None = None
    max: Bound | None = None
    """With `min`: for an integer, a number or a range."""
    help: Line = ""

    @property
    def variable(self) -> str:
        return f"FIELD_{self.name.upper()}"

    @property
    def shown(self) -> str:
        return self.label or self.name.replace("_", " ").capitalize()


class TemplateSpec(Input):
    name: TemplateName
    title: Line = ""
    description: Annotated[str, Field(max_length=500), ONE_LINE] = ""
    software: Tag | None = None
    script_name: Annotated[Line, Field(min_length=1)] | None = None
    """A file name, which tells the script's kind where its text does not."""
    flags: Annotated[list[Text], Field(max_length=50)] = []
    """sbatch's, one each, such as `--time={{time}}`. They override the script's directives."""
    script: Annotated[str, Field(max_length=MAX_SCRIPT_CHARS)]
    """Submitted as it is."""
    fields: Annotated[list[FieldSpec], Field(max_length=MAX_FIELDS)] = []


class NewTemplate(TemplateSpec):
    level: Level = "personal"
    account: AccountName | None = None
    """For the level `lab`."""

    model_config = example(**_EXAMPLE)


class TemplateSummary(BaseModel):
    id: str
    """A number or, for one that is shipped, `built-in.NAME`."""
    name: str
    title: str
    description: str
    software: str | None
    level: Level
    account: str | None = None
    shipped: bool = False
    may_edit: bool = False
    saved_by: str | None = None
    saved_at: datetime | None = None


class TemplateView(TemplateSummary):
    definition: NewTemplate
    """As `POST /templates` and `PUT /templates/{id}` take it."""


class Filling(Input):
    values: Annotated[dict[Line, Typed], Field(max_length=MAX_FIELDS)] = {}
    """By field. One that is left out has its default."""
    overrides: Annotated[dict[Line, Any], Field(max_length=len(JobRequest.model_fields))] = {}
    """Fields of `POST /jobs`, other than `script`, laid over the template's."""

    model_config = example(values={"script": "train.py"}, overrides={"account": "lab"})


class Draft(BaseModel):
    definition: NewTemplate
    warnings: list[str]
    """What a template cannot keep."""
