from app.platform.schemas import Input


class FilesSpec(Input):
    pass
