from dataclasses import replace

from app.engine.changes import JobWaiting, NodeSet, PartitionSet, ReservationsSet
from app.engine.model import NO_END, Partition, Reservation
from app.engine.planning import plan
from app.engine.rules import GpuReserve
from tests.engine.cases import (
    EASY,
    FAIRSHARE,
    FCFS,
    NOW,
    booked,
    busy,
    node,
    queue,
    reason,
    shape,
    started,
    state_of,
)

SIDE = frozenset({"side"})


def timed(cpus, limit_s, **fields):
    return shape(cpus, time_limit_s=limit_s, **fields)


def window(name, from_s, to_s, *nodes, maintenance=False):
    return Reservation(name, NOW + from_s, NOW + to_s, frozenset(nodes), maintenance)


def test_fcfs_starts_jobs_as_they_came_and_lets_none_pass():
    jobs = queue(timed(1, 10), timed(4, 10), timed(1, 10))
    assert started(state_of([node("a")], busy(9, "a", 1, 100), *jobs), FCFS) == {1: "a"}


def test_fcfs_holds_up_only_the_partition_of_the_blocked_job():
    nodes = [node("a"), node("b", partitions=SIDE)]
    jobs = queue(shape(4), shape(1, partitions=("side",)))
    assert started(state_of(nodes, busy(9, "a", 1), *jobs), FCFS) == {2: "b"}


def test_easy_starts_a_job_that_ends_in_time_or_uses_only_what_the_first_leaves_over():
    jobs = queue(timed(7, 50), timed(2, 101), timed(2, 100), timed(1, 999), timed(1, 999))
    state = state_of([node("a", 8)], busy(9, "a", 2, 100), *jobs)
    assert (started(state, EASY), booked(state, EASY)) == ({3: "a", 4: "a"}, {1: 100})


def test_only_as_many_jobs_as_the_depth_are_protected():
    jobs = queue(timed(3, 100), timed(4, 100), timed(1, 250))
    state = state_of([node("a")], busy(9, "a", 3, 100), *jobs)
    assert started(state, EASY) == {3: "a"}
    deeper = replace(FAIRSHARE, backfill_depth=2)
    assert (started(state, deeper), booked(state, deeper)) == ({}, {1: 100, 2: 200})


def test_a_job_on_several_nodes_is_booked_for_when_enough_are_free_together():
    running = [busy(10 + n, name, 3, 100 * n) for n, name in enumerate("abc", 1)]
    pair = timed(4, 50, tasks=2, min_nodes=2, max_nodes=2)
    state = state_of(map(node, "abc"), *running, *queue(pair, timed(1, 201), timed(1, 201)))
    assert (started(state, EASY), booked(state, EASY)) == ({2: "c"}, {1: 200})


def test_a_job_past_its_limit_is_taken_to_end_at_once():
    state = state_of([node("a")], busy(9, "a", 1, -50), *queue(timed(4, 60), timed(1, 60)))
    assert (started(state), booked(state)[1]) == ({}, 1)


def test_behind_a_job_without_a_limit_only_jobs_with_one_are_backfilled():
    state = state_of([node("a")], busy(9, "a", 1), *queue(shape(4), shape(1), timed(1, 60)))
    assert started(state) == {3: "a"}
    assert plan(state, FAIRSHARE, NOW).bookings[1].start == NO_END


def test_a_job_that_the_usable_nodes_cannot_serve_holds_nobody_up():
    pair = shape(tasks=2, min_nodes=2, max_nodes=2)
    state = state_of([node("a")], NodeSet(node("b"), usable=False), *queue(pair, shape(1)))
    assert started(state, FCFS) == {2: "a"}
    assert reason(state, 1).startswith("Too few nodes in main can run it now")


def test_a_job_that_may_not_start_yet_keeps_nothing_and_says_when_to_wake():
    later = NOW + 500
    jobs = JobWaiting(1, shape(4), not_before=later), JobWaiting(2, shape(4))
    state = state_of([node("a")], *jobs)
    assert (started(state), plan(state, FCFS, NOW).wake_at) == ({2: "a"}, later)
    assert (started(state, now=later), plan(state, FCFS, later).wake_at) == ({1: "a"}, None)


def test_a_job_starts_in_the_first_of_its_partitions_that_allows_its_time_and_has_room():
    either = timed(4, 120, partitions=("side", "main"))
    state = state_of([node("a"), node("b", partitions=SIDE)], *queue(either, either))
    assert started(state) == {1: "b", 2: "a"}
    state.apply(PartitionSet(Partition("side", max_time_s=60)))
    assert started(state) == {1: "a"}


def test_a_job_is_booked_in_whichever_of_its_partitions_frees_first():
    running = busy(8, "a", 4, 500), busy(9, "b", 4, 100)
    either = timed(4, 120, partitions=("main", "side"))
    state = state_of([node("a"), node("b", partitions=SIDE)], *running, *queue(either))
    assert plan(state, EASY, NOW).bookings[1][:3] == (NOW + 100, NOW + 220, "side")


def test_small_jobs_fill_the_fullest_node_and_leave_whole_ones_whole():
    state = state_of(map(node, "abc"), busy(8, "b", 1), busy(9, "c", 3), *queue(*[shape()] * 4))
    assert started(state) == {1: "c", 2: "b", 3: "b", 4: "b"}


def test_jobs_without_gpus_go_to_nodes_with_gpus_last():
    state = state_of([node("a", gpus=2), node("b")], busy(9, "a", 1), *queue(shape(3), shape(3)))
    assert started(state) == {1: "b", 2: "a"}


def test_a_gpu_job_goes_where_it_leaves_most_gpus_together():
    nodes = [node("a", gpus=4), node("b", gpus=4)]
    state = state_of(nodes, busy(9, "b", 1, gpus=(0, 2)), *queue(shape(gpus_per_node=2)))
    (held,) = plan(state, FAIRSHARE, NOW).starts[0].allocations
    assert (held.node, held.gpu_indexes) == ("b", (1, 3))


def test_cpus_and_memory_are_kept_back_for_idle_gpus_only_where_the_policy_says():
    small = shape(memory_mb=1000)
    jobs = queue(small, small, small, replace(small, gpus_per_node=1))
    state = state_of([node("a", gpus=2)], *jobs)
    assert list(started(state)) == [1, 2, 3, 4]
    for reserve in GpuReserve(millicpus=1000), GpuReserve(memory_mb=3000):
        assert list(started(state, replace(FAIRSHARE, gpu_reserve=reserve))) == [1, 2, 4]


def test_the_reserve_is_kept_for_a_gpu_that_is_idle_now_and_booked_later():
    policy = replace(FAIRSHARE, gpu_reserve=GpuReserve(millicpus=2000))
    jobs = queue(timed(1, 500, gpus_per_node=2), timed(2, 500))
    state = state_of([node("a", 6, gpus=2)], busy(9, "a", 3, 100, gpus=(0,)), *jobs)
    assert started(state, policy) == {}


def test_dedicated_nodes_take_only_their_own_queue_which_fills_them_first():
    both = frozenset({"main", "side"})
    nodes = [node("a", partitions=both), node("q", partitions=both, dedicated_to=SIDE)]
    assert started(state_of(nodes, *queue(shape(4), shape(4)))) == {1: "a"}
    quick = shape(4, partitions=("side",))
    assert started(state_of(nodes, *queue(quick, quick))) == {1: "q", 2: "a"}


def test_only_jobs_that_end_before_maintenance_start_and_the_rest_are_booked_after_it():
    repair = ReservationsSet((window("repair", 100, 300, "a", maintenance=True),))
    state = state_of([node("a")], repair, *queue(timed(1, 101), timed(1, 100)))
    assert (started(state), booked(state)) == ({2: "a"}, {1: 300})
    assert reason(state, 1) == (
        "It would not end before maintenance window repair, which lasts until +300 s."
    )
    assert plan(state, FAIRSHARE, NOW).wake_at == NOW + 100


def test_reserved_nodes_take_only_jobs_that_name_the_reservation_and_cut_them_off_at_its_end():
    course = ReservationsSet((window("course", -10, 300, "b"),))
    inside = timed(4, 999, reservation="course")
    state = state_of(map(node, "ab"), course, *queue(timed(4, 999), timed(4, 5), inside, inside))
    assert started(state) == {1: "a", 3: "b"}
    assert plan(state, FAIRSHARE, NOW).starts[1].time_limit_s == 300
    assert (
        reason(state, 2) == "The nodes that it needs are kept for reservation course until +300 s."
    )
    assert reason(state, 4) == (
        "Its reservation, course, has no room for it before it ends at +300 s."
    )


def test_a_job_waits_for_its_reservation_to_begin_and_is_told_when_it_is_over():
    windows = ReservationsSet((window("soon", 50, 300, "a"), window("past", -50, 0, "a")))
    jobs = queue(shape(reservation="soon"), shape(reservation="past"))
    state = state_of([node("a")], windows, *jobs)
    assert started(state) == {}
    assert reason(state, 1) == "Its reservation, soon, begins at +50 s."
    assert reason(state, 2).startswith("Its reservation, past, is over")
    assert started(state, now=NOW + 50) == {1: "a"}


def test_jobs_inside_a_reservation_do_not_use_up_the_depth_of_those_outside():
    course = ReservationsSet((window("course", -10, 9999, "b"),))
    jobs = queue(timed(4, 60, reservation="course"), timed(4, 60), timed(1, 500))
    running = busy(8, "a", 1, 100), busy(9, "b", 1, 100)
    state = state_of(map(node, "ab"), course, *running, *jobs)
    assert (started(state, EASY), booked(state, EASY)) == ({}, {1: 100, 2: 100})


def test_a_job_that_makes_no_sense_is_set_aside_and_the_pass_goes_on():
    state = state_of([node("a")], *queue(shape(0, tasks=2, max_nodes=2), shape()))
    planned = plan(state, FAIRSHARE, NOW)
    assert ([each.job_id for each in planned.starts], list(planned.faults)) == ([2], [1])


def test_a_large_pool_is_filled_to_its_last_node():
    nodes = [node(f"n{number:03}") for number in range(300)]
    pair = timed(1, 60, tasks=2, min_nodes=2, max_nodes=2)
    state = state_of(nodes, *queue(*[timed(3, 60)] * 301, *[pair] * 151))
    assert list(started(state)) == [*range(1, 301), *range(302, 452)]
