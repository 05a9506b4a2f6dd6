from app.platform.schemas import Input


class SignInSpec(Input):
    pass
