from app.files.schemas import FilesSpec
from app.identity.caller import Caller
from app.platform.database import Tx


def read(tx: Tx) -> FilesSpec:
    return FilesSpec()


def save(tx: Tx, caller: Caller, spec: FilesSpec) -> None:
    raise NotImplementedError
