from app.platform.database import Tx


def current(tx: Tx) -> list[object]:
    return []
