import json
from pathlib import Path
from typing import Any

import pytest

from app.formats.errors import FormatError
from app.formats.hostlist import count_names, expand, fold, natural_key

CASES = json.loads((Path(__file__).parent / "data/hostlist.json").read_text())["cases"]
SUFFIXED = {
    "n[1-2]-ib": ["n1-ib", "n2-ib"],
    "n[1-2].example.org": ["n1.example.org", "n2.example.org"],
}
UNPAIRED = ("n[1-3", "n1-3]")  # Slurm makes nonsense names of these


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['op']} {case['input']}")
def test_host_lists_agree_with_slurm(case: dict[str, Any]) -> None:
    text = case["input"]
    if case["op"] != "hostnames":
        assert fold(expand(text), sort=case["op"] == "hostlistsorted") == case["output"]
    elif text in SUFFIXED:
        assert expand(text) == SUFFIXED[text]
    elif case["stderr"] or text in UNPAIRED:
        with pytest.raises(FormatError, match="Write"):
            expand(text)
    else:
        assert expand(text) == case["output"]


def test_the_largest_list_is_expanded_and_counted() -> None:
    assert expand("r[1-100]n[1-1000]")[-1] == "r100n1000"
    assert count_names("r[1-100]n[1-1000]") == 100_000


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("n[0-100000]", "more than 100,000 names"),
        ("n[1-60000],m[1-60000]", "more than 100,000 names"),
        ("n" + "[1-999999999]" * 20, "more than 100,000 names"),
        ("n[1-" + "9" * 5000 + "]", "not a number or a range"),
        ("n[\u0661-\u0663]", "not a number or a range"),
        ("n" * 256, "longer than 255"),
        ("n," * 300_000, "100,000 names"),
        ("$NODE", "not a host name"),
    ],
    ids=lambda text: text[:24],
)
def test_lists_past_a_limit_are_refused(text: str, problem: str) -> None:
    with pytest.raises(FormatError, match=problem):
        expand(text)


def test_natural_keys_sort_numbers_by_value_and_tell_padding_apart() -> None:
    names = ["n", "n01", "n1", "n1-ib", "n2", "n10", "r2n10", "r10n2"]
    assert sorted(names, key=natural_key) == names
    assert natural_key("n1") != natural_key("n01")
