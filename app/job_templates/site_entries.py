"""The site's own templates, as its site file has them."""

from app.identity.caller import Caller
from app.job_templates import library
from app.job_templates.schemas import NewTemplate, TemplateSpec
from app.platform.database import Tx


def list_specs(tx: Tx) -> list[TemplateSpec]:
    return list(library.of_site(tx).values())


def save(tx: Tx, caller: Caller, spec: TemplateSpec) -> None:
    new = NewTemplate(**dict(spec), level="site")
    ids = {each.name: template_id for template_id, each in library.of_site(tx).items()}
    if spec.name in ids:
        library.replace(tx, caller, str(ids[spec.name]), new)
    else:
        library.create(tx, caller, new)
