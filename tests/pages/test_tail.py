import pytest

from app.jobs.output import Output
from app.pages.tail import MAX_TAIL_BYTES, read_tail
from app.platform.blobs import Blobs


@pytest.fixture
def output(tmp_path):
    blobs = Blobs(tmp_path)

    def holding(data, size=None, *, attempt=1, complete=False):
        blobs.append("key", 0, data)
        return Output(blobs, "key", attempt, len(data) if size is None else size, complete)

    return holding


@pytest.mark.parametrize("step", [1, 2, 3, 5, 100])
def test_the_text_is_the_same_however_the_bytes_arrive(output, step):
    data = "é漢🙂\r\n\x1b[31mred\x1b[0m\n".encode()
    data += b"10%\r\x1b[K50%\r\x1b[K100%\r\x1b[0m\nend\xff"
    shown, offset = "", 0
    for size in [*range(0, len(data), step), len(data)]:
        tail = read_tail(output(data, size, complete=size == len(data)), 1, offset)
        if tail.overwrites_line:
            shown = shown[: shown.rfind("\n") + 1]
        shown, offset = shown + tail.text, tail.next_offset
    assert shown == "é漢🙂\nred\n100%\nend\ufffd"


def test_a_progress_bar_that_ends_with_its_return_stays_shown(output):
    assert read_tail(output(b"50%\r"), 1).text == "50%"
    assert not read_tail(output(b"50%\r", complete=True), 1, 3).overwrites_line


def test_huge_output_is_cut_to_its_last_whole_lines(output):
    tail = read_tail(output(b"a line of output\n" * 100_000), 1, 17)
    assert (tail.cut, tail.restarts, tail.next_offset) == (True, True, 1_700_000)
    assert set(tail.text.splitlines()) == {"a line of output"}
    assert len(tail.text) <= MAX_TAIL_BYTES


def test_one_endless_line_is_cut_between_characters(output):
    assert set(read_tail(output("漢".encode() * 100_000)).text) == {"漢"}


def test_a_new_attempt_starts_over(output):
    tail = read_tail(output(b"second try\n", attempt=2), attempt=1, offset=4)
    assert (tail.text, tail.restarts, tail.cut) == ("second try\n", True, False)
