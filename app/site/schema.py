"""Every table, for migrations and for copying a whole database."""

from importlib import import_module

from sqlalchemy import MetaData
from sqlmodel import SQLModel

_MODULES = (
    "app.platform.counters",
    "app.platform.outbox",
    "app.platform.saved_settings",
    "app.identity.models",
    "app.inventory.models",
    "app.policy.models",
    "app.jobs.models",
    "app.jobs.slurm_models",
    "app.accounting.models",
    "app.storage.models",
    "app.billing.models",
    "app.switching.models",
    "app.scheduling.models",
    "app.operations.models",
    "app.imports.models",
    "app.reports.models",
    "app.trials.models",
    "app.directory.models",
    "app.notifications.models",
    "app.files.models",
    "app.retention.models",
    "app.software.models",
    "app.job_templates.models",
    "app.status.models",
)


def full_metadata() -> MetaData:
    for module in _MODULES:
        import_module(module)
    return SQLModel.metadata
