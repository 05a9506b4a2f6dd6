"""The `fairgate` command."""

import sys

# httpx loads its own command line, and with it Rich, Pygments and Click, unless that import fails.
# That would double the time that importing it takes.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
