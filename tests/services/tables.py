"""Looks into the database, for what no route shows."""

from sqlalchemy import select

from app.site.schema import full_metadata


def rows(cluster, table):
    with cluster.database.read() as tx:
        return tx.run(select(table).order_by(*table.primary_key)).all()


def contents(cluster):
    """Every row of every table."""
    return {name: rows(cluster, table) for name, table in full_metadata().tables.items()}
