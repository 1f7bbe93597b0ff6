"""The quick reading of an ordinary record must never say other than the careful one."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_producers.openpbs.accounting.record_text import read_text, read_usual_text
from tests.support.openpbs import CAPTURE

LINES = [line for day in sorted(CAPTURE.glob("accounting/*")) for line in day.read_text(errors="replace").split("\n")]
TEXTS = [parts[3] for line in LINES if len(parts := line.split(";", 3)) == 4 and parts[1] in ("Q", "S", "E", "R")]
INSERTS = [*"\"' =\n0-", " user=root", " ctime=5", " session=1", " end=7", ' account="x"', " Resource_List.ncpus=9", ""]


def is_read_quickly(text):
    if (quick := read_usual_text(text)) is not None:
        careful = read_text(text)
        assert (list(quick[0].items()), False) == (list(careful[0].items()), careful[1])
    return quick is not None


def test_most_captured_records_are_read_quickly_and_alike():
    assert sum(map(is_read_quickly, TEXTS)) > len(TEXTS) / 2


@settings(max_examples=50)
@given(st.randoms(use_true_random=True))
def test_altered_records_are_read_alike_or_left_to_the_careful_reading(random):
    for text in TEXTS:
        at = random.randrange(len(text))
        is_read_quickly(text[:at] + random.choice(INSERTS) + text[at + random.choice((0, 0, 1, 9)) :])
