from hypothesis import given, settings
from hypothesis import strategies as st

from app.engine.model import Allocation, Free
from app.engine.placement import place
from app.engine.pools import narrowed, pools_for
from tests.engine import cases
from tests.engine.cases import node, repeatable, shape

FOUR = [node(f"n{number}", gpus=2) for number in range(4)]


def placed(asked, pool=FOUR, **free):
    return place(asked, pool, lambda host: free.get(host.name, Free.all_of(host)))


def tasks_by_node(placement):
    return {each.node: each.tasks for each in placement}


def test_a_job_takes_the_first_node_that_holds_all_of_it():
    found = placed(shape(tasks=3, max_nodes=3), n0=Free(2000, 8000, ()))
    assert found == (Allocation("n1", 3, 3000, 6000),)


def test_tasks_spread_evenly_over_as_few_nodes_as_will_do():
    assert tasks_by_node(placed(shape(tasks=7, max_nodes=7))) == {"n0": 4, "n1": 3}
    assert tasks_by_node(placed(shape(tasks=5, min_nodes=3, max_nodes=3))) == {
        "n0": 2,
        "n1": 2,
        "n2": 1,
    }


def test_a_range_of_nodes_without_a_task_count_takes_as_many_as_are_free():
    found = placed(shape(tasks=None, min_nodes=2, max_nodes=4), n1=Free(0, 0, ()))
    assert tasks_by_node(found) == {"n0": 1, "n2": 1, "n3": 1}


def test_a_job_gets_the_lowest_free_gpus_by_number():
    (found,) = placed(shape(gpus_per_node=2), [node("g", gpus=4)], g=Free(4000, 8000, (1, 2, 3)))
    assert found.gpu_indexes == (1, 2)


def test_memory_follows_the_way_that_it_was_asked_for():
    for fields, memory_mb in (
        ({}, 3000),
        ({"memory_mb": 100}, 100),
        ({"memory_mb": 0}, 8000),
        ({"memory_per_cpu_mb": 101}, 152),
        ({"memory_per_gpu_mb": 700, "gpus_per_node": 2}, 1400),
    ):
        assert placed(shape(1.5, **fields))[0].memory_mb == memory_mb, fields


def test_an_exclusive_job_takes_all_of_an_untouched_node():
    found = placed(shape(exclusive=True), n0=Free(3999, 8000, (0, 1)))
    assert found == (Allocation("n1", 1, 4000, 8000, (0, 1)),)


def test_gpus_and_their_total_may_both_be_given():
    found = placed(shape(min_nodes=2, max_nodes=2, gpus_per_node=1, gpus_per_job=2))
    assert [each.gpu_indexes for each in found] == [(0,), (0,)]


def test_a_pool_never_mixes_images_gpu_types_or_real_and_simulated_nodes():
    nodes = [
        node("a", gpus=1, gpu_type="a100"),
        node("b", gpus=1, gpu_type="v100"),
        node("c", image="other"),
        node("d", mock=True),
        node("e", local=True),
    ]

    def pools(**fields):
        asked = shape(**fields)
        found = narrowed(asked, pools_for(asked, "main", nodes), None)
        return ["".join(host.name for host in pool) for pool in found]

    assert pools() == ["c", "d", "eab"]
    assert pools(may_use_local=False, exclude_nodes=("a",)) == ["c", "d", "b"]
    assert pools(gpus_per_node=1) == ["a", "b"]
    assert pools(gpus_per_node=1, gpu_type="v100") == ["b"]
    assert pools(image="other") == ["c"]
    assert pools(os="windows") == []


@st.composite
def situations(draw):
    pool = draw(cases.pools())
    return draw(cases.shapes()), pool, {host.name: draw(cases.partly_used(host)) for host in pool}


@settings(repeatable, max_examples=400)
@given(situations())
def test_a_placement_fits_its_shape_and_is_found_whenever_there_is_one(situation):
    asked, pool, free = situation
    found = placed(asked, pool, **free)
    if found is None:
        is_knapsack = asked.gpus_per_job and (asked.tasks or 0) > 1 and asked.max_nodes > 1
        assert is_knapsack or not cases.fits_by_brute_force(asked, pool, free)
        return
    names = [each.node for each in found]
    assert len(set(names)) == len(names)
    assert cases.counts_suit(asked, names, [each.tasks for each in found])
    hosts = {host.name: host for host in pool}
    for each in found:
        assert free[each.node].holds(each)
        got = (each.millicpus, each.memory_mb, len(set(each.gpu_indexes)))
        if asked.exclusive:
            assert each.millicpus == hosts[each.node].millicpus
            least = cases.need(asked, hosts[each.node], each.tasks, bool(asked.gpus_per_job))
            assert all(have >= want for have, want in zip(got, least, strict=True))
        else:
            job_gpus = got[2] if asked.gpus_per_job else 0
            assert got == cases.need(asked, hosts[each.node], each.tasks, job_gpus)
    if asked.gpus_per_job:
        gpus = [len(each.gpu_indexes) for each in found]
        assert min(gpus) >= 1
        assert (
            sum(gpus) >= asked.gpus_per_job if asked.exclusive else sum(gpus) == asked.gpus_per_job
        )
