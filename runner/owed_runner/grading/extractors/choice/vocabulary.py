# ruff: noqa: RUF001
"""The words with which a reply chooses an option, in English and the other languages of MMMLU and MGSM.

The grammar that uses them is the same for all languages, so a new language is one more entry here.
"""

import re
import unicodedata
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple


class Language(NamedTuple):
    """One language's words for each role, with commas between them."""

    answer: str
    option: str
    is_: str
    right: str
    wrong: str
    """Negations, and the words that call an option wrong."""
    choose: str
    therefore: str
    because: str
    """Whatever can follow a letter without making it part of a name, as "cells" does in "B cells"."""
    or_: str
    """The words that join two options: "or" and "and"."""
    filler: str = ""
    """Articles, adverbs and the like, which leave a statement as firm as it was."""
    matches: str = ""
    wait: str = ""
    """The words with which a reply goes back on what it said."""


# fmt: off
_LANGUAGES = {
    "English": Language(
        answer="answer, ans, final response, final choice, final decision",
        option="option, choice, letter, alternative, selection",
        is_="is, was, be, been, 's, remains, becomes, seems, appears",
        right="correct, right, best, final, true, valid, closest, nearest, likeliest, likely, appropriate, accurate, "
        "suitable, fitting, plausible, reasonable, probable, chosen, selected, corrected, revised, actual",
        wrong="not, n't, cannot, never, neither, nor, wrong, incorrect, mistaken, erroneous, outdated, "
        "eliminate, eliminated, eliminates, exclude, excluded, rule out, rules out, ruled out, reject",
        choose="choose, chose, pick, select, go with, going with, go for, opt for, settle on, say, vote for, "
        "vote goes to, change my answer to, stick with, lean towards, lean toward",
        therefore="so, therefore, thus, hence, consequently, accordingly, finally, overall, ultimately, in conclusion, "
        "in summary, in short, to sum up, as a result, this means, that means, which means, conclusion",
        because="because, since, as, for, which, given, based, due, with, if, when, unless, only, but, though, "
        "although, while, whereas, rather, instead, in, by, from, after, according, under, at, on, here, too, again",
        or_="or, and, and/or, as well as",
        filler="the, my, our, I, we, me, 'd, 'll, 'm, am, I think, I believe, conclude, that, this, to, would, should, "
        "must, will, has, have, then, indeed, clearly, definitely, certainly, obviously, probably, really, simply, "
        "still, now, most, single, only, one, here, question, problem, of course, yes, ok, okay, well, labelled, "
        "labeled",
        matches="matches, matching, match, corresponds to, corresponding to, correspond to, corresponds with, i.e., "
        "namely, that is, which is, gives, giving, leaves, leaving, points to, leads to, closest to, nearest to, "
        "consistent with, agrees with, aligns with, equals, equal to, listed as, described by, described in, given by, "
        "as in, makes, making",
        wait="wait, actually, on reflection, on second thought, on second thoughts, correction, my mistake, my bad, "
        "I made a mistake, I made an error, I was wrong, I misread, I mean, I meant, oops, sorry, hold on, hmm, "
        "scratch that, reconsider, reconsidering, recheck, rechecking, re-check, re-checking, recalculating, "
        "recomputing, rereading, re-reading, re-evaluating, checking again, looking again, on closer, upon closer, "
        "on further, upon further, upon reflection, change my",
    ),
    "Arabic": Language(
        "الإجابة, الاجابة, إجابة, الجواب, جواب, فالإجابة, فالجواب, والإجابة, إجابتي", "الخيار, الاختيار, خيار, الحرف",
        "هي, هو", "الصحيحة, الصحيح, النهائية, النهائي, صحيح, صحيحة, الأنسب",
        "ليس, ليست, غير, خطأ, خاطئ, خاطئة, الخاطئة",
        "أختار, نختار", "إذن, إذًا, لذلك, لذا, بالتالي, وبالتالي", "لأن", "أو, و", filler="فإن",
    ),
    "Bengali": Language(
        "উত্তর, উত্তরটি, উত্তরঃ", "বিকল্প, বিকল্পটি, অপশন", "হল, হলো, হচ্ছে, হবে", "সঠিক, চূড়ান্ত", "নয়, না, ভুল",
        "", "সুতরাং, অতএব, তাই", "কারণ", "বা, অথবা, এবং",
    ),
    "Chinese": Language(
        "答案, 答复, 答曰, 回答, 解答, 答", "选项, 選項, 项", "是, 为, 為, 即",
        "正确, 正確, 最终, 最終, 最佳, 最合适, 对",
        "不, 错, 錯, 误, 誤, 排除, 并非", "选择, 選擇, 选, 選", "所以, 因此, 故, 综上所述, 综上, 因而", "因为, 因為",
        "或者, 或, 和, 与, 及, 还是, 、", filler="应该, 應該, 应当, 应, 應, 就, 的, 本题, 此题, 这道题, 我, 认为",
        matches="对应, 符合", wait="等等, 更正",
    ),
    "French": Language(
        "réponse, reponse", "option, choix, lettre, proposition", "est, serait, sera, c'est",
        "bonne, bon, correcte, correct, finale, juste, exacte, meilleure",
        "pas, fausse, faux, mauvaise, incorrecte", "choisis", "donc, ainsi, par conséquent",
        "car la, car le, car les, car l', car il, car elle, car c', parce, puisque, qui",
        "ou, et", filler="la, le, l', ma, bien", matches="correspond à, soit", wait="attendez, en fait",
    ),
    "German": Language(
        "Antwort, Lösung", "Option, Antwortmöglichkeit, Antwortoption, Auswahl, Buchstabe", "ist, lautet, wäre",
        "richtige, richtig, korrekte, korrekt, endgültige, finale, beste", "nicht, falsch, falsche", "wähle",
        "also, daher, somit, deshalb, folglich, damit", "weil, da, denn", "oder, und", filler="die, der, meine, ich",
        matches="entspricht", wait="Moment mal, Korrektur",
    ),
    "Hindi": Language(
        "उत्तर, जवाब", "विकल्प", "है, होगा", "सही, अंतिम", "नहीं, गलत", "", "इसलिए, अतः, अत:, तो", "क्योंकि", "या, और, अथवा",
    ),
    "Indonesian": Language(
        "jawaban, jawabannya, jawab", "pilihan, opsi", "adalah, ialah, yaitu", "benar, tepat, akhir",
        "bukan, tidak, salah", "memilih, pilih", "jadi, maka, oleh karena itu, dengan demikian", "karena", "atau, dan",
        filler="yang, paling, saya",
    ),
    "Italian": Language(
        "risposta", "opzione, scelta, lettera", "è, sarebbe", "corretta, giusta, esatta, finale, migliore",
        "non, sbagliata, errata", "scelgo", "quindi, pertanto, dunque, perciò", "perché, poiché", "o, oppure, e",
        filler="la, l', mia", matches="corrisponde a, cioè",
    ),
    "Japanese": Language(
        "答え, 正解, 正答", "選択肢", "は, が, です, である, だ, になります, となります",
        "正しい, 最終的な, 最も適切な",
        "ではありません, ではない, じゃない, 誤り, 間違い, 不正解", "",
        "したがって, よって, 従って, つまり, ゆえに", "なぜなら",
        "または, か, と", filler="の",
    ),
    "Korean": Language(
        "정답, 답변, 답", "선택지, 보기, 옵션", "은, 는, 이, 가, 입니다, 이다", "올바른, 최종, 옳은, 맞습니다",
        "아닙니다, 아니다, 아니, 오답, 틀린, 틀렸", "", "따라서, 그러므로, 그래서", "왜냐하면",
        "또는, 혹은, 와, 과, 나",
        filler="번",
    ),
    "Portuguese": Language(
        "resposta, gabarito", "opção, alternativa, letra", "é, seria, será", "correta, certa, final, melhor",
        "não, errada, incorreta", "escolho", "portanto, logo, assim, então", "porque, pois", "ou, e", filler="minha",
        matches="corresponde à, ou seja",
    ),
    "Russian": Language(
        "ответ, ответом", "вариант, вариантом, буква", "это, является, будет",
        "правильный, правильным, верный, верным, верен, окончательный, итоговый",
        "не, неверный, неверен, неверно, неправильный", "выбираю",
        "итак, поэтому, следовательно, значит, таким образом",
        "потому, так как, поскольку", "или, и, либо", filler="мой, я, ответа", matches="соответствует",
    ),
    "Spanish": Language(
        "respuesta", "opción, opcion, alternativa, letra, inciso", "es, sería, será",
        "correcta, correcto, final, mejor, adecuada", "no es, incorrecta, errónea, falsa", "elijo, escojo",
        "por lo tanto, por tanto, así que, entonces", "porque, ya que, pues", "o, y", filler="la, el, mi, más",
        matches="corresponde a, es decir",
    ),
    "Swahili": Language(
        "jibu, jawabu", "chaguo", "ni, ndilo", "sahihi, mwisho", "si, sio, siyo", "nachagua, ninachagua",
        "kwa hivyo, kwa hiyo, hivyo", "kwa sababu", "au, na", filler="la, langu, lililo",
    ),
    "Telugu": Language(
        "సమాధానం, జవాబు", "ఎంపిక, ఆప్షన్", "అనేది", "సరైన, సరైనది, చివరి, తుది", "కాదు, తప్పు", "", "కాబట్టి, అందువల్ల",
        "ఎందుకంటే", "లేదా, మరియు",
    ),
    "Thai": Language(
        "คำตอบ, ตอบ", "ตัวเลือก, ข้อ", "คือ, เป็น, ได้แก่", "ถูกต้อง, ถูก, สุดท้าย", "ไม่, ผิด", "เลือก", "ดังนั้น", "เพราะ",
        "หรือ, และ", filler="ที่สุด, ที่, ครับ, ค่ะ",
    ),
    "Yoruba": Language(
        "ìdáhùn, idahun, idáhùn, àdáhùn, àmọ̀nà, ànúgọ, àṣàyàn", "àṣàyàn, aṣayan", "ni, jẹ́, jẹ",
        "tọ́, tọ, tọ̀nà, péye", "kò, kì í", "", "nítorí náà, nitorina", "nítorí",
        "tàbí, tabi, àti", filler="tí, ti, tó, ó",
    ),
}
# fmt: on

OTHER_ALPHABETS = {
    native: letter
    for alphabet in ("أبجد", "ا", "অবডঢ", "কখগঘ", "कखगघ", "กขคง", "АБСГ", "АВС")
    for native, letter in zip(alphabet, "ABCD", strict=False)
}
"""The letters that replies use for A to D. The first Bengali ones are MMMLU's, and the last three only look Latin."""

SPECIES = (
    "coli|pylori|elegans|difficile|subtilis|melanogaster|albicans|influenzae|anthracis|cereus|botulinum|tetani"
    "|perfringens|jejuni|faecalis|pertussis|trachomatis|burgdorferi|histolytica|sapiens|erectus|thaliana"
)
"""Without the options' texts, only the name itself tells "E. coli" from the label and text of "E. copper"."""

IN_A_WORD = r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f\u0621-\u065f\u0900-\u0963\u0980-\u0c7f\u1e00-\u1eff"
"""The characters of the scripts that put spaces between words. In other scripts a word can begin anywhere."""
_FIRST_UNSPACED_SCRIPT = "\u0e00"
_SUFFIXES = {"n't", "'s", "'d", "'ll", "'m"}


def any_word(*roles: str, english: bool = True) -> str:
    """A pattern for the words that have one of these roles in any language. It ignores case."""
    languages = [language for name, language in _LANGUAGES.items() if english or name != "English"]
    listed = ", ".join(getattr(language, role) for language in languages for role in roles)
    words = set(unicodedata.normalize("NFC", listed).lower().split(", ")) - {""}
    unspaced = {word for word in words if word >= _FIRST_UNSPACED_SCRIPT}
    spaced = rf"(?<![{IN_A_WORD}]){_either(words - unspaced - _SUFFIXES)}|{_either(words & _SUFFIXES)}"
    return rf"(?:(?:{spaced})(?:(?![{IN_A_WORD}])|(?<='))|(?![ -~]){_either(unspaced)})"


def _either(words: set[str]) -> str:
    """A pattern that tries longer words first. Grouping them by their first letter makes it several times faster."""
    ordered = sorted(words, key=lambda word: (word[0], -len(word), word))
    groups = [
        f"{re.escape(first)}(?:{'|'.join(re.escape(word[1:]) for word in group)})"
        for first, group in groupby(ordered, key=itemgetter(0))
    ]
    return f"(?i:{'|'.join(groups)})" if groups else "(?!)"
