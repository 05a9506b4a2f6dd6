"""How one part of the system stands, for the status page."""

from datetime import datetime

from pydantic import BaseModel


class Health(BaseModel):
    name: str
    ok: bool
    message: str
    """A sentence. If it is not ok, with what to do."""
    at: datetime | None = None
    """When that was last seen to be so."""
