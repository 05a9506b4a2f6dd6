import pytest

from app.formats import units
from app.formats.errors import FormatError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("30:30", 1830),
        ("01:00:01", 3601),
        ("1-", 86_400),
        ("2-12", 216_000),
        ("2-12:30", 217_800),
        ("1-02:03:04", 93_784),
        ("Infinite", 0),
        ("-1", 0),
        ("30s", 30),
        ("90min", 5400),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("2d", 172_800),
    ],
)
def test_durations_are_read_to_the_second(text: str, seconds: int) -> None:
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-", "1.5", "1h30", "1:2:3:4", "-5", "1y", "\u0663", "99999d", "9" * 5000]
)
def test_an_unclear_or_endless_duration_is_refused(text: str) -> None:
    with pytest.raises(FormatError, match="Write"):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "mb"),
    [("500", 500), ("1k", 1), ("2049KB", 3), ("1.5G", 1536), ("4 gib", 4096), ("1T", 1_048_576)],
)
def test_sizes_are_binary_and_round_up(text: str, mb: int) -> None:
    assert units.parse_memory_mb(text) == mb


@pytest.mark.parametrize("text", ["", "-1", "4B", "1,5G", "G", "1e3", "2000T", "9" * 5000])
def test_an_unclear_or_huge_size_is_refused(text: str) -> None:
    with pytest.raises(FormatError, match="Write"):
        units.parse_memory_mb(text)


def test_exact_forms_lose_nothing() -> None:
    assert [units.format_duration(s) for s in (59, 93_784)] == ["00:00:59", "1-02:03:04"]
    assert [units.format_memory(mb) for mb in (500, 8192, 1_572_864)] == ["500M", "8G", "1536G"]


def test_forms_for_people_are_short() -> None:
    durations = [units.human_duration(s) for s in (-1, 45.2, 59.7, 12_005, 187_300)]
    assert durations == ["0 s", "45 s", "1 min", "3 h 20 min", "2 d 4 h"]
    sizes = [units.human_memory(mb) for mb in (500, 393_216, 1_048_575, 1_572_864)]
    assert sizes == ["500 MB", "384 GB", "1 TB", "1.5 TB"]
    assert [units.human_cpus(n) for n in (0, 500, 4000, 1_000_000)] == ["0", "0.5", "4", "1,000"]


@pytest.mark.parametrize(
    ("count", "word", "text"),
    [
        (1, "node", "1 node"),
        (1200, "node", "1,200 nodes"),
        (0, "switch", "0 switches"),
        (2, "entry", "2 entries"),
        (2, "day", "2 days"),
    ],
)
def test_nouns_agree_with_their_count(count: int, word: str, text: str) -> None:
    assert units.plural(count, word) == text


def test_amounts_are_read_as_the_pages_print_them():
    typed = ("-1,500", "2.5 M", "1.1g", ".25")
    assert [units.parse_amount(each) for each in typed] == [-1500, 2.5e6, 1.1e9, 0.25]
    for unclear in ("1,5", "0,500", "nan", "1e9", "", "9" * 65):
        with pytest.raises(FormatError):
            units.parse_amount(unclear)
    assert [units.parse_hours(each) for each in ("1.5", "90min", "1:30:00")] == [5400] * 3
