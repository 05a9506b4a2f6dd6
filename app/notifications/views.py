from app.platform.database import Tx


def unread_count(tx: Tx, user_id: int) -> int:
    return 0
