"""What the property tests share. They are seeded, so every run tries the same cases."""

from hypothesis import settings
from hypothesis import strategies as st

SIZES = st.integers(1, 300) | st.integers(1, 2**48) | st.integers(0, 48).map(lambda power: 2**power)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@st.composite
def spoilt(draw, text, insertions):
    """`text` with a short stretch replaced by some of `insertions`."""
    start = draw(st.integers(0, len(text)))
    insert = text[:0].join(draw(st.lists(st.sampled_from(insertions), max_size=3)))
    return text[:start] + insert + text[start + draw(st.integers(0, 4)) :]
