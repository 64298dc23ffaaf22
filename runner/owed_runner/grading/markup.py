r"""Turns a reply's markup into the plain text that a reader sees, so that no extractor needs patterns for it.

`plain_text` does it all, and each step can also be used alone. Whatever carries meaning stays: `10²`, `2*3`, `$5`,
`\frac{1}{2}`, `\boxed{…}`, line breaks, list markers, quotation marks and fences. Every step takes linear time.
"""

import html
import re
import unicodedata

from owed_runner.grading.patterns import lazy_pattern


def plain_text(text: str) -> str:
    """Remove HTML, Markdown, LaTeX's text styles and emoji, and write letters and digits in their usual forms."""
    return without_markdown(without_latex_styles(plain_characters(without_html(text.replace("\r\n", "\n")))))


# Full-width forms, no-break spaces, and the bold, italic and circled alphabets. Superscripts and fractions are left
# out, since Unicode's normal form of `10²` is `102`.
_VARIANT = lazy_pattern(
    r"[\uff01-\uff60\uffe0-\uffe6\u3000\u00a0\u2000-\u200a\u202f\U0001d400-\U0001d7ff\u249c-\u24b5]"
)
_ENCLOSED_LETTER = lazy_pattern(r"[\u24b6-\u24e9\U0001f130-\U0001f149\U0001f150-\U0001f169\U0001f170-\U0001f189]")
_INVISIBLE = lazy_pattern(r"[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff\u20e3]")
_EMOJI = lazy_pattern(r"(?:[\u2600-\u27bf\u2b00-\u2bff\u25b6\u25ba\U0001f300-\U0001faff]\u200d?)++")
_EMOJI_OPERATORS = {0x2795: "+", 0x2796: "-", 0x2797: "\u00f7", 0x2716: "\u00d7"}


def plain_characters(text: str) -> str:
    """Write styled letters and digits as usual ones, and drop invisible characters. Emoji become a space."""
    if text.isascii():
        return text
    text = _VARIANT.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _INVISIBLE.sub("", text))
    text = _ENCLOSED_LETTER.sub(lambda found: f"({unicodedata.name(found[0])[-1]})", text)
    return _EMOJI.sub(" ", text.translate(_EMOJI_OPERATORS))


_TAG = lazy_pattern(r"<(?P<slash>/?)(?P<name>[A-Za-z][A-Za-z\d]{0,9})(?: [a-z-]{1,20}=[^<>]{0,300})? ?/?>")
_ENTITY = lazy_pattern(r"&(?:[a-zA-Z]{2,8}|#\d{1,7}|#x[\da-fA-F]{1,6});")
_INLINE_TAGS = {"a", "b", "big", "code", "em", "font", "i", "ins", "kbd", "mark", "small", "span", "strong", "tt", "u"}
_BLOCK_TAGS = {"center", "div", "li", "ol", "p", "pre", "table", "tr", "ul", *(f"h{level}" for level in range(1, 7))}
_TAG_TEXTS = {
    **dict.fromkeys(_INLINE_TAGS, ("", "")),
    **dict.fromkeys(_BLOCK_TAGS, ("\n", "\n")),
    **dict.fromkeys(("td", "th"), (" ", " ")),
    **dict.fromkeys(("del", "strike"), ("~~", "~~")),
    "sup": ("^{", "}"),
    "sub": ("_{", "}"),
}
"""What stands in for each of HTML's tags where it opens, and where it closes."""


def without_html(text: str) -> str:
    """Remove HTML's tags and decode its entities. Other tags, such as `<answer>`, stay.

    So does a tag that is never closed and begins no word: the option in `<B>`, or the comparison in `a<b>c`.
    """
    closed = {tag["name"].lower() for tag in _TAG.finditer(text) if tag["slash"]} & _TAG_TEXTS.keys()

    def replace(tag: re.Match[str]) -> str:
        name = tag["name"].lower()
        if name in closed:
            return _TAG_TEXTS[name][bool(tag["slash"])]
        before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
        if tag["name"] in _INLINE_TAGS and after.isalnum() and not before.isalnum():
            return ""
        return "\n" if name in ("br", "hr") else tag[0]

    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), _TAG.sub(replace, text))


_LATEX_TOKEN = lazy_pattern(
    r"(?P<style>\\(?:text(?:bf|it|rm|sf|tt|sc|up|normal)?|math(?:bf|it|rm|sf|tt|normal)|boldsymbol|bm|pmb|emph|mbox"
    r"|underline|(?:textcolor|colorbox|color) ?\{[^{}]{0,30}\}) ?\{"
    r"|(?<![\w}^])\{\\(?:bf|it|rm|color ?\{[^{}]{0,30}\})(?![a-z]) ?)"
    r"|(?P<switch>\\(?:color ?\{[^{}]{0,30}\}|(?:displaystyle|textstyle|[lL]arge|[hH]uge|bf|rm)(?![a-z]) ?|[!()\[\]]))"
    r"|(?P<space>\\(?:[,;: ]|q?quad(?![a-z])))"
    r"|\\(?P<escaped>[%&#])"
    r"|(?P<command>\\(?:[A-Za-z]++|.))"
    r"|[{}]"
)
# As in Pandoc, a closing dollar sign has no digit after it, so the two in "$5 or $6" are money.
_DOLLARS = lazy_pattern(r"\$\$|(?<![\\\dA-Za-z])\$((?:[^$\\\n]|\\.){1,400}+)(?<! )\$(?!\d)|\\(\$)")


def without_latex_styles(text: str) -> str:
    r"""Unwrap `\text{…}`, `\mathbf{…}`, colours and the like, and remove the delimiters and spacing of formulas."""
    text = _DOLLARS.sub(lambda found: (found[1] or found[2] or "").replace(r"\$", "$"), text)
    if "\\" not in text:
        return text
    closers: list[str] = []
    end_of_command = -1

    def replace(token: re.Match[str]) -> str:
        nonlocal end_of_command
        if token["style"]:
            # The style's braces also group an argument, as in `x^\text{th}`, or end a name, as in `\pi\mathrm{e}`.
            is_argument = token.start() == end_of_command or text[token.start() - 1 : token.start()] in ("^", "_")
            closers.append("}" if is_argument else "")
            return "{" if is_argument else ""
        if token["command"]:
            end_of_command = token.end() if token[0][-1].isalpha() else -1
        elif token[0] == "{":
            closers.append("}")
        elif token[0] == "}":
            return closers.pop() if closers else "}"
        else:
            return " " if token["space"] else token["escaped"] or ""
        return token[0]

    return _LATEX_TOKEN.sub(replace, text)


_STRUCK_OUT = lazy_pattern(r"(?<!~)~~[^~\n]{1,200}+~~(?!~)")
_HEADING = lazy_pattern(r"^ {0,3}#{1,6} (?=[^\d\s])", re.MULTILINE)
_CODE_SPAN = lazy_pattern(r"(?<!`)(``?)([^`\n]++)\1(?!`)")
_EMPHASIS = lazy_pattern(r"\*++|_++|\n")
_OPERAND_END = lazy_pattern(r"[A-Za-z\d)}\]^]")


def without_markdown(text: str) -> str:
    """Remove emphasis, code spans and the marks of headings. Text that is struck out goes too."""
    text = _CODE_SPAN.sub(r"\2", _HEADING.sub("", _STRUCK_OUT.sub("", text)))
    if "*" not in text and "_" not in text:
        return text
    pieces: list[str] = []
    unclosed: dict[str, list[int]] = {"*": [], "_": []}
    end = 0
    for run in _EMPHASIS.finditer(text):
        pieces += [text[end : run.start()], run[0]]
        end, mark = run.end(), run[0][0]
        if mark == "\n":
            unclosed = {"*": [], "_": []}
            continue
        before, after = text[run.start() - 1 : run.start()].strip(), text[end : end + 1].strip()
        # Between two operands it is an operator or part of a name: `2*3`, `2 ** 3`, `snake_case`.
        follows_operand = _OPERAND_END.match(before) is not None
        if follows_operand and after.isascii() and (after.isalnum() or after in ("(", "{", "\\")):
            continue
        if before and unclosed[mark]:
            for opener in unclosed[mark][-len(run[0]) :]:
                pieces[opener] = pieces[-1] = ""
            del unclosed[mark][-len(run[0]) :]
        elif after and not follows_operand:
            unclosed[mark] += [len(pieces) - 1] * len(run[0])
        if mark == "*" and len(run[0]) > 1 and bool(before) != bool(after):
            pieces[-1] = ""  # Bold type that is cut off, or that runs over several lines.
    return "".join(pieces) + text[end:]
