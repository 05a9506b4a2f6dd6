from app.platform.schemas import Input


class NotificationsSpec(Input):
    pass
