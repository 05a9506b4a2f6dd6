"""What the commands of a production server do. They use its settings, not REST."""

import os
from pathlib import Path
from typing import Any

from app.formats import units
from app.formats.errors import FormatError
from app.formats.text import decode_text
from app.identity import tokens
from app.identity.caller import OPERATOR
from app.inventory import site
from app.platform import migrate as schema
from app.platform.database import Tx
from app.platform.errors import Invalid, Refusal, StartupError
from app.platform.runtime import Runtime, open_runtime
from app.platform.settings import Settings, load_settings
from app.site import backup, setup
from app.site.document import MAX_FILE_BYTES, SiteFile, read_site_file


def migrate() -> None:
    schema.migrate(_alone().database)
    print("The database is up to date.")


def init(site_path: Path | None) -> None:
    file = read_site(site_path) if site_path else None
    runtime = _alone()
    schema.migrate(runtime.database)
    token_file = runtime.settings.data_dir / "admin.token"
    with runtime.database.write() as tx:
        tx.lock("migrate")
        if site.find_site(tx):
            raise StartupError("This site is set up already. Change it with `fairgate site apply`.")
        warnings = set_up(tx, file, site_path)
        write_admin_token(tx, token_file)
        link = tokens.create_link(tx, OPERATOR, setup.ADMIN, _address(runtime.settings))
    lines = [f"The site is set up. Sign in as {setup.ADMIN} with this link, good once:", link.url]
    print(*warnings, *lines, f"The admin's API token is in {token_file}", sep="\n")


def sign_in_link(user: str) -> None:
    runtime = _alone()
    schema.check_current(runtime.database)
    try:
        with runtime.database.write() as tx:
            link = tokens.create_link(tx, OPERATOR, user, _address(runtime.settings))
    except Refusal as refusal:
        raise StartupError(refusal.message) from None
    print(link.url)


def back_up(path: Path) -> None:
    settings = load_settings()
    # With PostgreSQL, a mistyped folder would otherwise give a backup that lacks all output.
    if not os.access(settings.data_dir / "blobs", os.R_OK):
        raise StartupError(
            f"{settings.data_dir} holds no site that this user can read. Check FAIRGATE_DATA_DIR."
        )
    runtime = open_runtime(settings, alone=True)
    schema.check_current(runtime.database)
    with schema.explaining("back up"):
        manifest = backup.back_up(runtime, path)
    print(f"Backed up {_contents(manifest)} to {path}")


def restore(path: Path) -> None:
    with schema.explaining(f"restore {path}"):
        manifest = backup.restore(_alone(), path)
    print(f"Restored {_contents(manifest)}, as of {manifest['made_at']}.")


def read_site(path: Path) -> SiteFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise Invalid(f"A site file may be at most {MAX_FILE_BYTES >> 20} MiB.")
        return read_site_file(decode_text(data))
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (FormatError, Refusal) as error:
        raise StartupError(f"{path}: {error}") from None


def set_up(tx: Tx, file: SiteFile | None, path: Path | None, *, demo: bool = False) -> list[str]:
    try:
        return setup.set_up(tx, file, demo=demo)
    except Refusal as refusal:
        raise StartupError(f"{path}: {refusal.message}") from None


def write_admin_token(tx: Tx, path: Path) -> None:
    """Before the commit, so that no crash can leave a site that nobody can get into."""
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    with path.open("w") as file:
        file.write(setup.issue_admin_token(tx) + "\n")
        file.flush()
        os.fsync(file.fileno())


def _alone() -> Runtime:
    return open_runtime(load_settings(), alone=True)


def _address(settings: Settings) -> str:
    host, port = settings.host_and_port
    local = f"localhost:{port}" if host in ("0.0.0.0", "::") else settings.listen
    return settings.public_url or f"http://{local}"


def _contents(manifest: dict[str, Any]) -> str:
    jobs = units.plural(manifest["rows"]["jobs"], "job")
    return f"{jobs} and {units.plural(manifest['blobs'], 'output file')}"
