"""No test may find what an earlier one left in PostgreSQL."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import exc, text

from app.platform.database import Database
from app.platform.wakeups import DirectWaker

pytestmark = pytest.mark.long

STATE = """
    SELECT (SELECT array_agg(name ORDER BY id) FROM nodes), (SELECT count(*) FROM changes),
        nextval(pg_get_serial_sequence('nodes', 'id')),
        nextval(pg_get_serial_sequence('announcements', 'id'))
"""


def test_its_rows_and_numbers_are_put_back_and_its_last_user_is_cut_off(postgresql_templates):
    seen = []
    for _ in range(2):
        with postgresql_templates.copy("site", None) as url:
            database = Database(url, DirectWaker())
            with database.write() as tx:
                seen.append((url, tx.run(text(STATE)).one()))
                tx.run(text("UPDATE nodes SET name = name || 'x'"))
                tx.run(text("INSERT INTO changes (kind, subject_id) VALUES ('job', 1)"))
    assert seen[0] == seen[1]
    with pytest.raises(exc.OperationalError, match="has ended"), database.read():
        pass


def test_one_with_another_schema_or_a_connection_left_open_is_dropped(postgresql_templates):
    with (
        postgresql_templates.copy("site", None) as altered,
        Database(altered, DirectWaker()).write() as tx,
    ):
        tx.run(text("ALTER TABLE nodes RENAME name TO label"))
    with postgresql_templates.copy("site", None) as held:
        link = psycopg.connect(held)
    with closing(link), postgresql_templates.copy("site", None) as third:
        assert len({altered, held, third}) == 3
