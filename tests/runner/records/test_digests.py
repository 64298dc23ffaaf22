"""The fast ways to hash and to search give the same results as the plain definitions."""

from hypothesis import example, given
from hypothesis import strategies as st

from owed_runner.records import digests, keys

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(max_codepoint=130))
    | st.text()
)


@given(st.dictionaries(st.text(), SCALARS | st.lists(SCALARS), max_size=4))
@example({"b": "".join(map(chr, range(127))), "a": -(2**70)})
@example({"delete": "\x7f"})
@example({"small": 1e-5})
def test_the_quick_digest_is_the_plain_one(row):
    assert digests.row_digest(row) == digests.digest(row)


@given(st.dictionaries(st.text(max_size=3), st.text(max_size=6), max_size=4))
@example({"\uffff": "”é\x7f“", "😀": "\\”\u2028", "z": "\x80"})
def test_the_quick_digest_of_long_text_with_a_few_accents_is_the_plain_one(row):
    row = {name: f"{text}{'plain ' * 500}{text}" for name, text in row.items()}

    assert digests.row_digest(row) == digests.digest(row)


AWKWARD = st.text('\\"uéè😀😁\x7f\n', max_size=5)


@given(st.lists(st.tuples(st.sampled_from(["a", "é", "long " * 200, "長" * 400]), AWKWARD, AWKWARD), max_size=8))
@example([("long " * 200, "é", ""), ("long " * 200, "è", ""), ("long " * 200, "a", ""), ("long " * 200, "a", "")])
def test_a_prefix_hasher_gives_the_plain_digests_whatever_prefix_they_share(parts):
    rows, hasher = [{"q": header + question, "z": rest} for header, question, rest in parts], digests.PrefixHasher()

    assert list(map(hasher.digest, rows)) == list(map(digests.digest, rows))


HALF = st.sampled_from([bytes([n]) * 8 for n in range(3)])


@given(st.lists(st.tuples(HALF, HALF).map(b"".join)), st.lists(st.tuples(HALF, HALF).map(b"".join)))
def test_find_gives_the_first_position_also_where_halves_collide(wanted, among):
    expected = [among.index(key) if key in among else -1 for key in wanted]

    assert keys.find(keys.column(wanted), keys.column(among)).tolist() == expected
