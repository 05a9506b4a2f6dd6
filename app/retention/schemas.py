from typing import Annotated, Any, Final, Literal

from pydantic import BeforeValidator, Field

from app.platform.schemas import Input, example

FOREVER: Final = "forever"
MAX_DAYS = 36_500


def _days(value: Any) -> Any:
    """One message, where pydantic would give one for each side of the union."""
    text = str(value).strip().lower() if isinstance(value, str | int) else ""
    if text in (FOREVER, "for ever"):
        return FOREVER
    if text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= MAX_DAYS:
        return int(text)
    raise ValueError(f'must be a whole number of days from 1 to {MAX_DAYS:,}, or "{FOREVER}"')


# Under a day, an event could go before its notification had been made.
Days = Annotated[
    Annotated[int, Field(ge=1, le=MAX_DAYS)] | Literal["forever"], BeforeValidator(_days)
]


class RetentionSpec(Input):
    """Days from a job's end, or `forever`."""

    output_days: Days = 90
    """For the server's copy of its output. Files that it wrote are never touched."""
    samples_days: Days = 90
    """For its use over time. Its totals and peaks stay."""
    events_days: Days = 365
    """For its history. The last event stays."""

    model_config = example(output_days=30, events_days=FOREVER)
