from app.platform.database import Tx


def fill(tx: Tx) -> None:
    pass
