import shutil
from contextlib import contextmanager


@contextmanager
def empty_database(request, backend, folder):
    """The URL of a migrated database, for a test that checks its tables in its own way."""
    if backend == "sqlite":
        yield f"sqlite:///{shutil.copy(request.getfixturevalue('sqlite_template'), folder)}"
        return
    server = request.getfixturevalue("postgres")
    url = server.new_database(request.getfixturevalue("postgres_template"))
    try:
        yield url
    finally:
        server.drop_database(url)
