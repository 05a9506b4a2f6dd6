"""The limit on open files, of which each connection takes one."""

import resource
from contextlib import suppress


def allow_all() -> None:
    """Up to the hard limit. The usual soft one is 1,024, and each agent keeps two connections."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # macOS has no hard limit, and refuses that as a soft one
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
