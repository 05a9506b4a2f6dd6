import pytest

from app.formats.slurm_conf import read_lines


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("Description='it's: here':QOS='a'", {"description": "it's: here", "qos": "a"}),
        ("Description='a: b=':QOS='a'", {"description": "a: b=", "qos": "a"}),
        ("Description='open:QOS='a'", {"description": "'open", "qos": "a"}),
    ],
)
def test_a_quoted_value_ends_before_the_next_one_opens(options, values):
    (line,) = read_lines(f"Account - 'lab':{options}")
    assert line.values == values
