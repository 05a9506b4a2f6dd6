"""What is in my folders, and what did my job make?"""

from typing import Any

from fastapi import APIRouter

from app.pages.forms import Form

router = APIRouter()


def request_fields(form: Form) -> dict[str, Any]:
    """The fields of `parts/submit_files.html`, as those of a `JobRequest`."""
    workdir = form["workdir"].strip()
    if workdir == "~" or workdir.startswith("~/"):  # a relative folder is under the home folder
        workdir = workdir[2:].lstrip("/") or "."
    fields: dict[str, Any] = {"workdir": workdir, "stage": bool(form["stage"])}
    for name in ("inputs", "results"):
        fields[name] = [line.strip() for line in form[name].splitlines() if line.strip()]
    return {name: value for name, value in fields.items() if value}
