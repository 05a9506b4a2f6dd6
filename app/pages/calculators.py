"""What would a batch, a pause, more shares or new hardware do to my lab's score?"""

from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from app.accounting import calculators
from app.accounting.schemas import Answer, Batch, Hardware
from app.formats.units import parse_amount, parse_hours, parse_memory_mb
from app.inventory import catalog
from app.pages import lab_frame
from app.pages.access import Who
from app.pages.forms import Form
from app.pages.rendering import render
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.policy import versions
from app.web.context import Db

router = APIRouter(prefix="/fairshare/{account}")

Fields = Mapping[str, Callable[[str], object]]

_SIZE: Fields = {
    "cpus": parse_amount,
    "memory_mb": parse_memory_mb,
    "gpus": parse_amount,
    "gpu_type": str,
}
_FIELDS: Mapping[str, Fields] = {
    "batch": {"jobs": parse_amount, "time_s": parse_hours, **_SIZE, "partition": str, "qos": str},
    "hardware": {"nodes": parse_amount, **_SIZE},
    "recovery": {"score": parse_amount},
    "shares": {"score": parse_amount},
}
"""By calculator. On the page, a field's name follows its calculator's, as in `batch-cpus`."""


@router.get("/calculators")
def show_calculators(account: str, request: Request, caller: Who, db: Db) -> Response:
    """Answers each calculator whose fields are in the address, so none forgets another's."""
    form, answers = Form(dict(request.query_params)), {}
    with db.read() as tx:
        frame = lab_frame.facts(tx, caller, account)
        for kind, fields in _FIELDS.items():
            places = {name: f"{kind}-{name}" for name in fields}
            if not form.values.keys() & places.values():
                continue
            given = {}
            for name, place in places.items():
                with form.checking(place):
                    if (value := form.parsed(place, fields[name])) is not None:
                        given[name] = value
            if not form.errors.keys() & places.values():
                with form.checking(aliases=places):
                    answers[kind] = _answer(tx, account, kind, given)
        there, policy = catalog.load(tx), versions.in_force(tx).policy
        gpu_types = {node.gpu_type for node in there.nodes.values() if node.gpu_type}
        return render(
            request,
            tx,
            "calculators.html",
            form,
            **frame,
            answers=answers,
            asked=[f"{kind}-{name}" for kind, fields in _FIELDS.items() for name in fields],
            partition_names=list(there.partitions),
            qos_names=list(policy.qos),
            gpu_types=sorted(gpu_types),
            weighed_gpu_types=sorted({*gpu_types, *policy.weights.gpu_types}),
        )


def _answer(tx: Tx, account: str, kind: str, given: dict[str, Any]) -> Answer:
    if kind == "batch":
        return calculators.batch(tx, account, Batch.model_validate(given))
    if kind == "hardware":
        return calculators.hardware(tx, account, Hardware.model_validate(given))
    if not 0 < (target := given.get("score", 0.5)) <= 1:
        raise Invalid("A score is above 0, and at most 1.", field="score")
    if kind == "recovery":
        return calculators.recovery(tx, account, target)
    return calculators.shares_needed(tx, account, target)
