from app.platform.schemas import Input, Name


class SoftwareSpec(Input):
    name: Name
