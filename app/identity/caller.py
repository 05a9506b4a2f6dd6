"""Who is asking."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from app.platform.errors import Forbidden

Role = Literal["researcher", "committee", "admin"]
"""A PI is a researcher who runs an account, so it is a mark on a membership and not a role."""
RANKS = get_args(Role)
Scope = Literal["read", "jobs", "full"]


@dataclass(frozen=True, slots=True)
class Caller:
    id: int
    name: str
    role: str
    scope: str = field(default="full", compare=False)
    token_id: int | None = field(default=None, compare=False)
    until: datetime | None = field(default=None, compare=False)
    """When the API token that they came with expires."""

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    @property
    def sees_all_usage(self) -> bool:
        return self.role in ("admin", "committee")

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {action}.")

    def require_lasting(self, action: str) -> None:
        """For what opens another way in, which would outlive the token."""
        if self.until or self.scope != "full":
            raise Forbidden(
                f"A token that expires or has a narrow scope may not {action}. Use the browser."
            )


OPERATOR = Caller(id=0, name="(operator)", role="admin")
"""Whoever runs a command on the server itself, with its data in reach. No user has this name."""
