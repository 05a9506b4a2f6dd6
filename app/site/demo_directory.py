"""A newcomer who waits for the demo's PI to let them in."""

from app.directory import joining
from app.directory.schemas import NewJoinRequest
from app.identity import users
from app.identity.caller import OPERATOR
from app.identity.schemas import UserSpec
from app.platform.database import Tx
from app.site import setup


def fill(tx: Tx) -> None:
    users.create_user(tx, OPERATOR, UserSpec(name="newcomer", full_name="Newcomer (synthetic)"))
    note = "A synthetic request, made for the demo: a new student who needs a lab."
    asked = NewJoinRequest(account="imaging-lab", note=note)
    joining.ask(tx, setup.caller_named(tx, "newcomer"), asked)
