from typing import Annotated

from pydantic import Field

from app.inventory.schemas import Os, Tag
from app.platform.schemas import Input, Line, example

MAX_APPLICATIONS = 2000


class SoftwareDetails(Input):
    description: Line = ""
    os: Os = "linux"
    image: Annotated[Line, Field(min_length=1)] | None = None
    """The only image that it runs on. Null: any."""
    license: Tag | None = None
    """One of the policy's licences."""
    seats: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """How many of that licence a job takes."""
    usage: Line = ""
    """How a script starts it. It is shown, and never run."""

    model_config = example(os="linux", usage="module load openfoam")


class SoftwareSpec(SoftwareDetails):
    name: Tag

    model_config = example(name="blender", os="windows")
