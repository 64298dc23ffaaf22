import pytest

from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.markup import plain_text


@pytest.mark.parametrize(
    ("marked_up", "plain"),
    [
        ("Answer: <b>D</b>", "Answer: D"),
        ('<p>It is <span style="color: red">4</span>&nbsp;m &lt; 5</p>', "\nIt is 4 m < 5\n"),
        ("Answer: <b>D", "Answer: D"),
        ("a<br>b<br />c", "a\nb\nc"),
        ("10<sup>2</sup> CO<sub>2</sub>", "10^{2} CO_{2}"),
        ("**Answer:** *B* and __C__ and _D_ and `E`", "Answer: B and C and D and E"),
        ("***a** b* **2*3** -**5**", "a b 2*3 -5"),
        ("答案是**B**。", "答案是B。"),
        ("## Answer\r\n**B", "Answer\nB"),
        ("~~B~~ <del>C</del> D", "  D"),
        (r"$$\text{Answer: } D$$", "Answer:  D"),
        (r"\(\boxed{\textbf{(D)}}\)", r"\boxed{(D)}"),
        (r"\[\mathbf{\frac{1}{2}}\]", r"\frac{1}{2}"),
        (r"\color{blue}{15} \textcolor{red}{6} {\bf 7} \underline{8}", "15 6 7 8"),
        (r"$\$1\,000$ is $5\%$, or \$3", "$1 000 is 5%, or $3"),
        (r"x^\text{th} \pi\mathrm{e}", r"x^{th} \pi{e}"),
        (r"\text{cut off", "cut off"),
        ("\u2705C\u2714\ufe0f \u27965 4\ufe0f\u20e3", " C  -5 4"),
        ("\uff22\uff1a\uff11\uff12 \U0001d402 \u24b9\u200b", "B:12 C (D)"),
    ],
)
def test_markup_is_removed(marked_up, plain):
    assert plain_text(marked_up) == plain


@pytest.mark.parametrize(
    "text",
    [
        "10² and 2⁻³ and ½ and H₂O and 25°C",
        "2*3*4, 2 * 3, 2**3 + 4**2, (a)*(b), 2*-3 and 3*-4, z^* and w^*",
        "snake_case_name, x_1 + y_2, a_{n} b_{n}, fill in ____",
        "$5 or $6, US$40 and R$25, 5$ or 6$",
        "a<b>c, <B>, x < 3 and y > 2, <answer>4</answer>, R&D",
        r"\boxed{\frac{a}{b}} \{1, 2\} \textwidth \\",
        "* one\n* two\n- 3\n> quoted\n#### 72\n```\ncode\n```",
    ],
)
def test_what_carries_meaning_stays(text):
    assert plain_text(text) == text


@pytest.mark.parametrize("loop", ["*a ", "_", "<b ", "<b a=", "\\text{", "$a ", "`a``", "~~a", "&", "}", "\u2705"])
def test_a_long_loop_is_read_without_hanging(loop):
    (result,) = map_with_timeout(plain_text, [loop * 100_000], 60)

    assert isinstance(result, str)
