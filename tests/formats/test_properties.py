"""What holds for any input."""

from contextlib import suppress
from typing import get_type_hints

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.formats import units
from app.formats.arrays import ArraySpec, parse_array
from app.formats.errors import FormatError
from app.formats.hostlist import expand, fold
from app.formats.options import Options
from app.formats.sbatch_options import LONG, SHORT
from app.formats.script import read_arguments, read_script

repeatable = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.too_slow],
)
TYPES = get_type_hints(Options)

FRAGMENTS = [
    *"0 1 2 12 2030 99999999999999999999 - : , . % + = / [ ] ( ) & | ? * _ $X \\ ' \" #".split(),  # noqa: SIM905
    *("a", "G", "gb", "h", "gpu", "now", "afterok", "ALL", " ", "\r", "\u2013", "\u201c", "\u00b2"),
]
RESOURCES = [
    *("nodes=2", "nodes=2:ppn=4:gpus=1", "nodes=n1+2:ib", "procs=3", "ncpus=2", "ngpus=1"),
    *("select=2", "select=3:ncpus=2:mpiprocs=4:mem=1gb:ngpus=4", "select=2:host=n1"),
    *("place=free", "place=pack", "mem=1gb", "pmem=1gb", "vmem=1", "pvmem=2mb", "walltime=1"),
]
noise = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)
value = st.sampled_from(["1", "2", "oe", "eo"]) | noise
flag = st.builds(
    "{}{}".format,
    st.sampled_from([*(f"--{name}=" for name in LONG), *(f"-{letter} " for letter in SHORT)]),
    value,
)
script_line = st.one_of(
    flag.map("#SBATCH {}".format),
    st.builds("#PBS -{} {}".format, st.sampled_from("AadehJjlMmNoPpqrStVvWw"), value),
    st.builds("#PBS -l {}{}".format, st.sampled_from(RESOURCES), st.just("") | noise),
    st.lists(st.sampled_from(RESOURCES), min_size=1).map(",".join).map("#PBS -l {}".format),
    noise,
)


@repeatable
@given(st.lists(flag | noise, max_size=4))
def test_arguments_raise_only_format_errors(args: list[str]) -> None:
    with suppress(FormatError):
        read_arguments(args)


@settings(repeatable, max_examples=600)
@given(st.lists(script_line, max_size=4).map("\n".join))
def test_a_script_is_refused_or_gives_typed_options_with_their_lines(text: str) -> None:
    with suppress(FormatError):
        script = read_script(text)
        assert script.text.startswith("#!")
        assert script.lines.keys() == script.options.keys()
        assert all(isinstance(value, TYPES[key]) for key, value in script.options.items())


@repeatable
@given(st.lists(st.from_regex(r"(n|r[12]n|gpu-|)[019]{1,3}(-ib)?|login", fullmatch=True)))
def test_folding_then_expanding_gives_the_names_back(names: list[str]) -> None:
    assert expand(fold(names, sort=False)) == names
    assert sorted(expand(fold(names))) == sorted(names)


@repeatable
@given(st.sets(st.integers(0, 30), min_size=1), st.none() | st.integers(1, 9))
def test_an_array_survives_being_written(indexes: set[int], throttle: int | None) -> None:
    spec = ArraySpec(tuple(sorted(indexes)), throttle)
    assert parse_array(str(spec)) == spec


@repeatable
@given(st.integers(0, units.MAX_MEMORY_MB))
def test_durations_and_sizes_survive_being_written(number: int) -> None:
    assert units.parse_duration(units.format_duration(number)) == number
    assert units.parse_memory_mb(units.format_memory(number)) == number
