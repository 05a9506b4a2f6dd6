from sqlmodel import Field, SQLModel

from app.platform.tables import table_of


class Application(SQLModel, table=True):
    __tablename__ = "software"

    name: str = Field(primary_key=True)
    description: str
    os: str
    image: str | None
    license: str | None
    seats: int
    usage: str


software = table_of(Application)
