"""Alembic's entry point. `app.platform.migrate` hands it a connection that is in a transaction."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import TypeDecorator

from app.site.schema import full_metadata


def render_item(kind: str, item: Any, _: object) -> str | Literal[False]:
    # A migration names plain SQLAlchemy types, which stay as they are when the models move on.
    if kind == "type" and isinstance(item, TypeDecorator):
        return f"sa.{item.impl!r}"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=full_metadata(),
    render_as_batch=True,
    render_item=render_item,
)
context.run_migrations()
