from app.identity.caller import Caller
from app.job_templates.schemas import TemplateSpec
from app.platform.database import Tx


def list_specs(tx: Tx) -> list[TemplateSpec]:
    return []


def save(tx: Tx, caller: Caller, spec: TemplateSpec) -> None:
    raise NotImplementedError
