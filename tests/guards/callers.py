"""The kinds of caller, and the form of a rule."""

from dataclasses import dataclass, field

USERS = frozenset({"owner", "teammate", "outsider", "pi", "committee", "admin"})
AGENTS = frozenset({"agent"})
JOBS = frozenset({"job"})
STRANGERS = frozenset({"nobody", "forger", "disabled", "wrong door"})
"""No credential, a made-up one, a disabled user's, and an admin's of the kind for another door."""
EVERYONE = USERS | AGENTS | JOBS | STRANGERS

ADMIN = frozenset({"admin"})
OWNER = ADMIN | {"owner"}
PIS = ADMIN | {"pi"}
MANAGERS = OWNER | {"pi"}

PASSWORD = "the owner's password"


@dataclass(frozen=True)
class Rule:
    allowed: frozenset
    at: dict = field(default_factory=dict)
    """The path's parameters. `<token>` and `<link>` stand for one of the owner's."""
    body: dict | None = None
    query: dict | None = None
    upload: bytes | None = None
    """For a form's field `file`."""
    hidden: bool = False
    """Another user is told that there is no such thing."""
    in_the_know: frozenset = frozenset()
    """Those who may see a hidden thing, and so are refused openly."""
    answers: int | None = None
    """The status for those who are allowed, where success needs a system that the scene lacks."""
