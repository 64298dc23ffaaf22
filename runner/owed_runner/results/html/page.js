"use strict";
// The trial browser. A run's text only ever enters the page as text nodes.
const PAGE = 50;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { texts, models, benchmarks } = data;
byId("data").remove();

// The arrays are those of _Task and _Trial in browser.py.
const tasks = data.tasks
  .sort((a, b) => a[0] - b[0] || a[1] - b[1])
  .map(([benchmark, , id, group, disagree, prompt, targets, context, own]) => {
    const task = { benchmark, id, group, disagree, prompt, targets, context };
    task.trials = own.map(([model, repeat, ended, truncated, unparsed, output, extracted, grades, notes = [], transcript = []]) => (
      { task, model, repeat, outcome: texts[ended], truncated, unparsed, output, extracted, grades, notes, transcript }
    ));
    return task;
  });
const trials = tasks.flatMap((task) => task.trials);

const isLost = (trial) => trial.outcome === "failed" || trial.outcome === "timeout";
const isWrong = (trial) => trial.outcome === "wrong" || isLost(trial);
const isPassed = (trial) => trial.outcome === "passed";
const isOwed = (trial) => !isPassed(trial) && !isWrong(trial);
const FILTERS = {
  wrong: isWrong,
  passed: isPassed,
  truncated: (trial) => trial.truncated,
  unparsed: (trial) => trial.unparsed,
  lost: isLost,
  owed: isOwed,
  disagree: (trial) => trial.task.disagree,
};

let found = [];
let chosen = 0;
let pattern = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function choice(id) {
  const { value } = byId(id);
  return value === "" ? null : Number(value);
}

function passRate(task, model) {
  const scored = task.trials.filter((trial) => trial.model === model && !isOwed(trial));
  return scored.filter(isPassed).length / scored.length;
}

// With a model chosen, the trials are those of the two models that disagree, or of it and all that differ from it.
function disagreesWith(model, versus) {
  const differ = (task, other) => Math.abs(passRate(task, model) - passRate(task, other)) > 0;
  return ({ task, model: own }) => {
    if (own !== model) return (versus === null || own === versus) && differ(task, own);
    return versus === null ? !Number.isNaN(passRate(task, model)) : differ(task, versus);
  };
}

function searcher() {
  const hits = texts.map((text) => pattern.test(text));
  const among = (parts) => parts.some((part) => hits[part[1]]);
  return ({ task, output, grades, notes, transcript }) =>
    hits[task.prompt] || hits[output] || pattern.test(task.id) || task.targets.some((target) => hits[target]) ||
    grades.some((grade) => hits[grade[0]]) || among(notes) || among(transcript);
}

function refilter() {
  const [benchmark, group, model, versus] = ["benchmark", "group", "model", "versus"].map(choice);
  const filter = byId("filter").value;
  const search = byId("search").value.trim();
  const paired = filter === "disagree" && model !== null;
  byId("versus").hidden = !paired;
  pattern = search ? new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i") : null;
  const tests = [
    benchmark !== null && ((trial) => trial.task.benchmark === benchmark),
    group !== null && ((trial) => trial.task.group === group),
    FILTERS[filter],
    paired ? disagreesWith(model, versus) : model !== null && ((trial) => trial.model === model),
    pattern && searcher(),
  ].filter(Boolean);
  found = trials.filter((trial) => tests.every((test) => test(trial)));
  choose(0);
}

const tone = (trial) => (isPassed(trial) ? "good" : isWrong(trial) ? "bad" : "warn");
const who = (trial) => models[trial.model] + (benchmarks[trial.task.benchmark][1] > 1 ? `, repeat ${trial.repeat}` : "");

function chips(trial) {
  const flags = ["truncated", "unparsed"].filter((flag) => trial[flag]);
  return [element("span", `chip ${tone(trial)}`, trial.outcome), ...flags.map((flag) => element("span", "chip warn", flag))];
}

function choose(position, focus = false) {
  chosen = Math.max(0, Math.min(position, found.length - 1));
  const start = chosen - (chosen % PAGE);
  const rows = found.slice(start, start + PAGE).map((trial, offset) => {
    const { task } = trial;
    const title = element("div", "", ...chips(trial), element("b", "", who(trial)), ` · ${benchmarks[task.benchmark][0]} · ${task.id}`);
    const row = element("button", "", title, element("div", "faint", texts[task.prompt].slice(0, 160)));
    row.onclick = () => choose(start + offset, true);
    return row;
  });
  const list = byId("list");
  const scrolled = focus ? list.scrollTop : 0;
  list.replaceChildren(...rows);
  list.scrollTop = scrolled;
  rows[chosen - start]?.setAttribute("aria-current", "true");
  if (focus) rows[chosen - start].focus();
  const [first, last, total] = [start + 1, start + rows.length, found.length].map((n) => n.toLocaleString("en"));
  byId("count").textContent = found.length ? `${first}–${last} of ${total}` : "No trial matches.";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= found.length;
  byId("detail").replaceChildren(...(found.length ? detail(found[chosen]) : []));
  byId("detail").scrollTop = 0;
}

function block(label, position, otherwise) {
  const text = texts[position];
  if (!text) return otherwise ? element("div", "", element("h4", "", label), element("pre", "faint", otherwise)) : "";
  const pieces = (pattern ? text.split(pattern) : [text]).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
  return element("div", "", element("h4", "", label), element("pre", "", ...pieces));
}

function fold(title, parts, open) {
  if (!parts.length) return "";
  const folded = element("details", "", element("summary", "", `${title} (${parts.length})`), ...parts.map((part) => block(...part, "(empty)")));
  folded.open = open;
  return folded;
}

function siblings(trial) {
  const buttons = trial.task.trials.map((other) => {
    const button = element("button", `chip ${tone(other)}`, `${isPassed(other) ? "✓" : isWrong(other) ? "✗" : "…"} ${who(other)}`);
    if (other === trial) button.setAttribute("aria-current", "true");
    button.onclick = () => byId("detail").replaceChildren(...detail(other));
    return button;
  });
  return buttons.length > 1 ? element("div", "siblings", ...buttons) : "";
}

function detail(trial) {
  const { task } = trial;
  const [benchmark, , graders] = benchmarks[task.benchmark];
  const verdicts = trial.grades.map(([text, passed], at) =>
    element("p", "verdict", element("span", `chip ${["warn", "bad", "good"][passed + 1]}`, graders[at]), texts[text]));
  const extracted = trial.extracted === trial.output ? "" : block("Extracted", trial.extracted, "(nothing)");
  return [
    element("h3", "", ...chips(trial), `${who(trial)} × ${benchmark}`),
    element("div", "faint", `task ${task.id}${task.group < 0 ? "" : ` · ${texts[task.group]}`}`),
    siblings(trial),
    fold("Messages before the prompt", task.context, false),
    block("Prompt", task.prompt, "(empty)"),
    block("Reply", trial.output, trial.output < 0 ? "(none)" : "(empty)"),
    element("div", "side-by-side", extracted, ...task.targets.map((target) => block("Target", target, "(empty)"))),
    verdicts.length ? element("div", "", element("h4", "", "Verdicts"), ...verdicts) : "",
    ...trial.notes.map((note) => block(...note, "(empty)")),
    fold("Transcript", trial.transcript, true),
  ];
}

function offer(id, options) {
  for (const [value, label] of options) byId(id).append(new Option(label, value));
  byId(id).hidden ||= options.length < 2;
  byId(id).onchange = refilter;
}

const groups = [...new Set(tasks.map((task) => task.group))].filter((group) => group >= 0);
offer("benchmark", benchmarks.map(([name], at) => [at, name]));
offer("group", groups.map((group) => [group, texts[group]]).sort((a, b) => a[1].localeCompare(b[1])));
offer("model", [...models.entries()]);
offer("versus", models.map((name, at) => [at, `with ${name}`]));
byId("filter").onchange = refilter;
let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(refilter, trials.length > 5000 ? 150 : 0);
};
byId("previous").onclick = () => choose(chosen - (chosen % PAGE) - PAGE);
byId("next").onclick = () => choose(chosen - (chosen % PAGE) + PAGE);
byId("list").onkeydown = (event) => {
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(chosen + step, true);
};
for (const link of document.querySelectorAll("a.score")) {
  link.onclick = () => {
    for (const id of ["search", "group", "filter"]) byId(id).value = "";
    byId("model").value = models.indexOf(link.dataset.model);
    byId("benchmark").value = benchmarks.findIndex(([name]) => name === link.dataset.benchmark);
    refilter();
  };
}
refilter();
