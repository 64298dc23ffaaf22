// Search. The query and the texts are folded alike, so that what a keyboard types finds what a typesetter wrote.
const NOT_ASCII = /[^\0-\x7f]/;
// A character, with the marks and the Korean vowels and finals that Unicode composes with it.
const CHARACTER = /[^][\p{M}\u1160-\u11ff\uff9e\uff9f]*/gu;

function withPlainPunctuation(text) {
  return text
    .replace(/[\u2018-\u201b\u2032\u2035\u2039\u203a\u02b9\u02bb\u02bc\u00b4]/g, "'")
    .replace(/[\u201c-\u201f\u2033\u2036\u00ab\u00bb\u02ba]/g, '"')
    .replace(/[\p{Pd}\u2212]/gu, "-")
    .replaceAll("\u2044", "/");
}

function folded(text) {
  if (!NOT_ASCII.test(text)) return text.toLowerCase();
  // NFKC takes some quotes apart and makes some dashes, so punctuation is replaced both before and after it.
  const plain = withPlainPunctuation(withPlainPunctuation(text).normalize("NFKC"));
  // Going through upper case makes ß "ss". Lower case then has two sigmas, by the place in a word.
  const lower = plain.toLowerCase().toUpperCase().toLowerCase().replaceAll("\u03c2", "\u03c3");
  return lower.replace(/\p{Default_Ignorable_Code_Point}/gu, "").replaceAll("\x85", " ").normalize("NFC");
}

// What finds the query in a folded text, or null for a blank query. Any run of white space stands for any other.
function patternOf(query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  return words.length ? new RegExp(words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("\\s+")) : null;
}

let foldedTexts;

// A test of whether a trial has the pattern in any of its texts.
function searcher(pattern) {
  foldedTexts ??= texts.map(folded);
  const hits = foldedTexts.map((text) => pattern.test(text));
  const among = (parts) => parts.some((part) => hits[part[1]]);
  return ({ task, output, grades, notes, transcript }) =>
    hits[task.prompt] || hits[output] || pattern.test((task.foldedId ??= folded(task.id))) ||
    task.targets.some((target) => hits[target]) || grades.some((grade) => hits[grade[0]]) || among(notes) || among(transcript);
}

// The text cut into pieces, of which those at odd positions are the matches.
function splitAtMatches(text, pattern) {
  if (!pattern?.test(folded(text))) return [text];
  // Folding changes lengths, so each folded code unit is traced to the start and the end of its character.
  const [starts, ends] = [[], []];
  const whole = text.replace(CHARACTER, (character, start) => {
    const own = folded(character);
    for (let unit = 0; unit < own.length; unit++) {
      starts.push(start);
      ends.push(start + character.length);
    }
    return own;
  });
  const pieces = [];
  let done = 0;
  for (const match of whole.matchAll(new RegExp(pattern, "g"))) {
    const [start, end] = [Math.max(done, starts[match.index]), ends[match.index + match[0].length - 1]];
    if (start < end) pieces.push(text.slice(done, start), text.slice(start, end));
    done = end;
  }
  return [...pieces, text.slice(done)];
}
