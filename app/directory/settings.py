from app.directory.schemas import SignInSpec
from app.identity.caller import Caller
from app.platform.database import Tx


def read(tx: Tx) -> SignInSpec:
    return SignInSpec()


def save(tx: Tx, caller: Caller, spec: SignInSpec) -> None:
    raise NotImplementedError
