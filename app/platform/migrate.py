"""Brings a database to this release's schema."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import exc

from app.platform.database import Database, Tx
from app.platform.errors import StartupError, first_line
from app.platform.resources import MIGRATIONS


def alembic_config(tx: Tx) -> Config:
    config = Config(attributes={"connection": tx.connection()})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def revision_of(tx: Tx) -> str | None:
    return MigrationContext.configure(tx.connection()).get_current_revision()


@contextmanager
def explaining(action: str) -> Iterator[None]:
    """Turns the database's refusal, such as for a missing privilege, into one line."""
    try:
        yield
    except exc.DBAPIError as error:
        raise StartupError(f"Cannot {action}: {first_line(error)}.") from None


def migrate(database: Database) -> None:
    """Applies every missing migration, all or none."""
    with explaining("migrate the database"), database.write() as tx:
        upgrade(tx)


def upgrade(tx: Tx, revision: str = "head") -> None:
    tx.lock("migrate")
    check_known(revision_of(tx), "The database")
    command.upgrade(alembic_config(tx), revision)


def check_current(database: Database) -> None:
    with explaining("read the database"), database.read() as tx:
        found = revision_of(tx)
    check_known(found, "The database")
    if found != _scripts().get_current_head():
        state = "is from an earlier release" if found else "is empty"
        raise StartupError(f"The database {state}. Run `fairgate migrate` first.")


def check_known(revision: str | None, holder: str) -> None:
    if revision and revision not in {script.revision for script in _scripts().walk_revisions()}:
        raise StartupError(
            f"{holder} has schema {revision}, from a newer release. Upgrade Fairgate."
        )


def _scripts() -> ScriptDirectory:
    return ScriptDirectory(str(MIGRATIONS))
