"""Settings that an admin saves while the site runs, as one document for each feature."""

from typing import Any

from sqlalchemy import bindparam, select
from sqlmodel import Field, SQLModel

from app.platform.database import Tx
from app.platform.tables import document, table_of


class SavedSettings(SQLModel, table=True):
    __tablename__ = "saved_settings"

    feature: str = Field(primary_key=True)
    body: dict[str, Any] = document()


saved_settings = table_of(SavedSettings)

_BODY = select(saved_settings.c.body).where(saved_settings.c.feature == bindparam("feature"))


def read(tx: Tx, feature: str) -> dict[str, Any]:
    """Empty until some are saved."""
    return tx.run(_BODY, {"feature": feature}).scalar() or {}


def save(tx: Tx, feature: str, body: dict[str, Any]) -> None:
    row = tx.upsert(saved_settings).values(feature=feature, body=body)
    tx.run(row.on_conflict_do_update(index_elements=["feature"], set_={"body": row.excluded.body}))
