"""What would happen to a request, without submitting it."""

from app.engine.changes import NodeSet
from app.engine.outlook import starts_now
from app.identity.caller import Caller
from app.inventory import catalog
from app.jobs import admission, reading, views
from app.jobs.admission import Admitted
from app.jobs.schemas import JobRequest
from app.platform.database import Tx
from app.policy import versions
from app.scheduling.partitions import free_by_node
from app.scheduling.schemas import Preview, Quote


def preview(tx: Tx, caller: Caller, request: JobRequest) -> Preview:
    admitted = admission.admit(tx, caller, reading.read(request))
    return Preview(job=admitted.resolved, warnings=admitted.warnings, quote=_quote(tx, admitted))


def _quote(tx: Tx, admitted: Admitted) -> Quote:
    job = admitted.resolved
    weights = versions.in_force(tx).policy.weights
    known = catalog.load(tx).nodes
    rate = sum(
        weights.units_per_s(
            each.millicpus, each.memory_mb, len(each.gpu_indexes), known[each.node].gpu_type
        )
        for each in admitted.fit.placement
    )
    now = not (job.hold or job.dependency or (job.begin and job.begin > tx.now))
    if now:
        present = catalog.node_changes(tx)
        usable = [each.node for each in present if isinstance(each, NodeSet) and each.usable]
        now = starts_now(views.load_outlook(tx), admitted.shape, usable, free_by_node(tx, known))
    return Quote(
        starts_now=now,
        estimated_start=tx.now if now else None,
        billing_units_per_hour=round(rate * 3600, 6),
        max_billing_units=job.time_limit_s and round(rate * job.time_limit_s, 6),
    )
