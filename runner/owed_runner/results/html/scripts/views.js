// Draws the list's rows and the open trial. A run's text only ever enters the page as text nodes.
const MOST_MODELS_IN_A_ROW = 6;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) made.append(child);
  return made;
}

const marked = (text, pattern) => splitAtMatches(text, pattern).map((piece, at) => (at % 2 ? element("mark", "", piece) : piece));
const tone = (trial) => (isPassed(trial) ? "good" : isWrong(trial) ? "bad" : "warn");
const sign = (trial) => (isPassed(trial) ? "✓" : isWrong(trial) ? "✗" : "…");
const hasRepeats = (task) => task.benchmark.repeats > 1;
const who = (trial) => trial.model + (hasRepeats(trial.task) ? `, repeat ${trial.repeat}` : "");
const promptLine = (task, pattern) => element("div", "faint line", marked(texts[task.prompt].slice(0, 160), pattern));
const taskLine = (task, pattern) => element("div", "faint", "task ", marked(task.id, pattern), task.group === undefined ? "" : ` · ${task.group}`);

function chips(trial) {
  const flags = ["truncated", "unparsed"].filter((flag) => trial[flag]);
  return [element("span", `chip ${tone(trial)}`, trial.outcome), ...flags.map((flag) => element("span", "chip warn", flag))];
}

function trialRow(trial, pattern) {
  const { task } = trial;
  const title = element("div", "", chips(trial), element("b", "", who(trial)), ` · ${task.benchmark.name} · `, marked(task.id, pattern));
  return element("button", "", title, promptLine(task, pattern));
}

function taskRow(task, compared, pattern) {
  const rates = passRates(task);
  const results = compared.slice(0, MOST_MODELS_IN_A_ROW).map((model) => {
    const { passed, scored, rate } = rates.get(model);
    const result = hasRepeats(task) ? `${passed}/${scored}` : passed ? "✓" : "✗";
    return element("span", `chip ${rate === 1 ? "good" : rate ? "warn" : "bad"}`, `${result} ${model}`);
  });
  const more = compared.length > results.length ? element("span", "faint", `and ${compared.length - results.length} more`) : "";
  const title = element("div", "", element("b", "", `${task.benchmark.name} · `, marked(task.id, pattern)));
  return element("button", "", title, promptLine(task, pattern), element("div", "", results, more));
}

function block(label, position, pattern, otherwise = "(empty)") {
  const text = texts[position];
  return element("div", "", element("h4", "", label), text ? element("pre", "", marked(text, pattern)) : element("pre", "faint", otherwise));
}

function collapsible(title, parts, pattern, open) {
  if (!parts.length) return "";
  const made = element("details", "", element("summary", "", `${title} (${parts.length})`), parts.map((part) => block(...part, pattern)));
  made.open = open;
  return made;
}

const question = (task, pattern) => [collapsible("Messages before the prompt", task.context, pattern, false), block("Prompt", task.prompt, pattern)];
const targets = (task, pattern) => task.targets.map((target) => block("Target", target, pattern));

// All that a trial produced. `beside` goes next to the extracted answer.
function answer(trial, pattern, beside = []) {
  const verdicts = trial.grades.map(([text, passed], at) => {
    const grader = element("span", `chip ${["warn", "bad", "good"][passed + 1]}`, trial.task.benchmark.graders[at]);
    return element("p", "verdict", grader, marked(texts[text], pattern));
  });
  const extracted = trial.extracted === trial.output ? "" : block("Extracted", trial.extracted, pattern, "(nothing)");
  return [
    block("Reply", trial.output, pattern, trial.output < 0 ? "(none)" : "(empty)"),
    element("div", "side-by-side", extracted, beside),
    verdicts.length ? element("div", "", element("h4", "", "Verdicts"), verdicts) : "",
    ...trial.notes.map((note) => block(...note, pattern)),
    collapsible("Transcript", trial.transcript, pattern, true),
  ];
}

// A button for each of `others`, with the class and the label that `describe` gives it, which calls `open` with it.
function siblings(trial, others, describe, open) {
  const buttons = others.map((other) => {
    const button = element("button", ...describe(other));
    if (other === trial) button.setAttribute("aria-current", "true");
    button.onclick = () => open(other);
    return button;
  });
  return buttons.length > 1 ? element("div", "siblings", buttons) : "";
}

function trialDetail(trial, pattern, open) {
  const { task } = trial;
  return [
    element("h3", "", chips(trial), `${who(trial)} × ${task.benchmark.name}`),
    taskLine(task, pattern),
    siblings(trial, task.trials, (other) => [`chip ${tone(other)}`, `${sign(other)} ${who(other)}`], open),
    ...question(task, pattern),
    ...answer(trial, pattern, targets(task, pattern)),
  ];
}

// The replies of the `compared` models side by side, all from the repeat of `trial`.
function comparison(trial, compared, pattern, open) {
  const { task } = trial;
  const rates = passRates(task);
  const trialsOf = (model) => task.trials.filter((each) => each.model === model);
  const columns = compared.flatMap((model) => trialsOf(model)[trial.repeat] ?? []).map((own) => {
    const rate = hasRepeats(task) && rates.get(own.model);
    const overall = rate ? element("span", "faint", `passed ${rate.passed} of ${rate.scored}`) : "";
    const heading = element("div", "", element("h3", "", own.model), chips(own), overall);
    return element("section", "", heading, element("div", "", answer(own, pattern)));
  });
  const describe = ({ repeat }) => {
    const signs = compared.slice(0, MOST_MODELS_IN_A_ROW).flatMap((model) => trialsOf(model)[repeat] ?? []).map(sign);
    return ["chip", `repeat ${repeat} ${signs.join("")}`];
  };
  return [
    element("h3", "", task.benchmark.name),
    taskLine(task, pattern),
    ...question(task, pattern),
    element("div", "side-by-side", targets(task, pattern)),
    siblings(trial, trialsOf(trial.model), describe, open),
    element("div", "replies", columns),
  ];
}

function missingTrial({ model, benchmark, task, repeat }) {
  const name = `${model ?? "?"} × ${benchmark ?? "?"}, task ${task}${Number(repeat) === 0 ? "" : `, repeat ${repeat}`}`;
  const mayBeLeftOut = data.incomplete.includes(benchmark) && models.includes(model) && !taskNamed(benchmark, task);
  const why = mayBeLeftOut
    ? "It may be among those left out to keep the page quick, which owed show prints."
    : "The sweep may have changed, or the link may be of another run.";
  return [element("p", "notice", `The trial that the link names is not on this page: ${name}. ${why}`)];
}
