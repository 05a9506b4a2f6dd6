"""Who is asking."""

from dataclasses import dataclass
from typing import Literal

from app.platform.errors import Forbidden

Role = Literal["researcher", "committee", "admin"]
"""A PI is a researcher who runs an account, so it is a mark on a membership and not a role."""


@dataclass(frozen=True, slots=True)
class Caller:
    id: int
    name: str
    role: str

    @property
    def is_admin(self) -> bool:
        return self.role == "admin"

    @property
    def sees_all_usage(self) -> bool:
        return self.role in ("admin", "committee")

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {action}.")


OPERATOR = Caller(id=0, name="(operator)", role="admin")
"""Whoever runs a command on the server itself, with its data in reach. No user has this name."""
