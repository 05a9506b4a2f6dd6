from app.platform.database import Tx
from app.platform.health import Health


def report(tx: Tx) -> list[Health]:
    return []
