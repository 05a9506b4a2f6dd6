from app.platform.schemas import Input, Name


class TemplateSpec(Input):
    name: Name
