from app.identity.caller import Caller
from app.notifications.schemas import NotificationsSpec
from app.platform.database import Tx


def read(tx: Tx) -> NotificationsSpec:
    return NotificationsSpec()


def save(tx: Tx, caller: Caller, spec: NotificationsSpec) -> None:
    raise NotImplementedError
