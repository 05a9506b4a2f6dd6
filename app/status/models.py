from datetime import datetime

from sqlmodel import Field, SQLModel

from app.platform.tables import serial, table_of


class Announcement(SQLModel, table=True):
    __tablename__ = "announcements"

    id: int = serial()
    text: str
    level: str
    shown_from: datetime
    shown_until: datetime | None
    author: str


class Pulse(SQLModel, table=True):
    """When beat, or a worker of one queue, last showed that it runs."""

    __tablename__ = "pulses"

    name: str = Field(primary_key=True)
    at: datetime


announcements = table_of(Announcement)
pulses = table_of(Pulse)
