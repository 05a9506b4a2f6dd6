"""A pass that wants only the starts. A booking matters only if a job behind it could start now."""

from collections import deque

from app.engine.blockers import Blocker
from app.engine.changes import JobWaiting
from app.engine.passes import Pass
from app.engine.pools import Pool

_MAX_LANES = 1000  # in a longer queue a pass gains more by skipping the kinds that have no room


def run_briefly(done: Pass) -> None:
    """Decides just as `Pass.run` does, but puts off each job until one behind it needs that."""
    policy, stops = done.policy, done.stops
    backfills = policy.backfill_depth and not done.idle_queue
    if not backfills or policy.preempts or len(done.state.lanes) > _MAX_LANES:
        return done.run(in_full=False)
    hopeful = _lanes_with_cpus(done)
    unseen = sum(hopeful.values())
    put_off: deque[JobWaiting] = deque()
    for _, job in done.line() if hopeful else ():
        put_off.append(job)
        if job.lane not in hopeful:
            continue
        batch = 1
        while put_off and _may_start(done, job):
            for _ in range(min(batch, len(put_off))):
                first = put_off.popleft()
                if first.lane not in stops and first.kind not in stops:
                    done.consider(first)
            batch *= 2
        if not (unseen := unseen - 1):
            break
    return None


def _lanes_with_cpus(done: Pass) -> dict[str, int]:
    """How many jobs there are in each lane for which some node has enough CPUs free."""
    state, reserve, found = done.state, done.policy.gpu_reserve, {}
    most_free: dict[Pool, int] = {}
    for lane, entries in state.lanes.items():
        try:
            for venue in state.venues(state.waiting[entries[0][1]].shape, reserve):
                if (most := most_free.get(venue.pool)) is None:
                    free = [state.free[name][0] for name in venue.pool.by_name]
                    most = most_free[venue.pool] = max(free)
                if venue.least[0] <= most or venue.overcommit:
                    found[lane] = len(entries)
        except Exception:  # the pass will set it aside
            found[lane] = len(entries)
    return found


def _may_start(done: Pass, job: JobWaiting) -> bool:
    """False only where `judge` would look in the same places, and fail too."""
    shape = job.shape
    if job.not_before or shape.reservation or done.meters.counts(job):
        return True
    try:
        venues = done.access.venues(job)
        if isinstance(venues, Blocker):
            return False
        openings = done.ground(None).openings
        for venue in venues:
            # A GPU job that starts may leave more room than the reserve for its GPUs did.
            if venue.reserve or openings.find(venue, shape.duration_s):
                return True
    except Exception:
        return True
    return False
