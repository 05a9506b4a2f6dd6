"""The parts of a site file that one feature reads and saves by itself."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from app.directory import settings as sign_in
from app.files import settings as files
from app.identity.caller import Caller
from app.job_templates import site_entries as templates
from app.notifications import settings as notifications
from app.platform.database import Tx
from app.retention import settings as retention
from app.software import site_entries as software
from app.storage import tiers


class Table(NamedTuple):
    read: Callable[[Tx], BaseModel]
    save: Callable[[Tx, Caller, Any], object]


class Entries(NamedTuple):
    """Each has a `name`."""

    read: Callable[[Tx], Sequence[Any]]
    save: Callable[[Tx, Caller, Any], object]


TABLES = {
    "sign_in": Table(sign_in.read, sign_in.save),
    "notifications": Table(notifications.read, notifications.save),
    "files": Table(files.read, files.save),
    "retention": Table(retention.read, retention.save),
}
ENTRIES = {
    "storage_tiers": Entries(tiers.list_specs, tiers.save),
    "software": Entries(software.list_specs, software.save),
    "templates": Entries(templates.list_specs, templates.save),
}
