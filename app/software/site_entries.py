from app.identity.caller import Caller
from app.platform.database import Tx
from app.software.schemas import SoftwareSpec


def list_specs(tx: Tx) -> list[SoftwareSpec]:
    return []


def save(tx: Tx, caller: Caller, spec: SoftwareSpec) -> None:
    raise NotImplementedError
