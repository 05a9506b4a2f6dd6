"""Brings a database to this release's schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from app.platform.database import Database
from app.platform.errors import StartupError
from app.platform.resources import MIGRATIONS


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    """Applies every missing migration, all or none."""
    with database.write() as tx:
        tx.lock("migrate")
        config = alembic_config(tx.connection())
        found = MigrationContext.configure(tx.connection()).get_current_revision()
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if found is not None and found not in known:
            raise StartupError(
                f"The database has schema {found}, from a newer release. Upgrade Fairgate."
            )
        command.upgrade(config, "head")
