// The run's tasks and trials, unpacked from the page's JSON, and what can be asked of them.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
byId("data").remove();
const { texts, models, suites } = data;
const benchmarks = data.benchmarks.map(([name, repeats, graders]) => ({ name, repeats, graders }));

// The arrays are those of _Task and _Trial in browser.py.
const tasks = data.tasks
  .sort((a, b) => a[0] - b[0] || a[1] - b[1])
  .map(([benchmark, , id, group, disagree, prompt, targets, context, own]) => {
    const task = { benchmark: benchmarks[benchmark], id, group: texts[group], disagree, prompt, targets, context };
    task.trials = own.map(([model, repeat, ended, truncated, unparsed, output, extracted, grades, notes = [], transcript = []]) => (
      { task, model: models[model], repeat, outcome: texts[ended], truncated, unparsed, output, extracted, grades, notes, transcript }
    ));
    return task;
  });
const trials = tasks.flatMap((task) => task.trials);
trials.forEach((trial, position) => (trial.position = position));

const isLost = (trial) => trial.outcome === "failed" || trial.outcome === "timeout";
const isWrong = (trial) => trial.outcome === "wrong" || isLost(trial);
const isPassed = (trial) => trial.outcome === "passed";
const isScored = (trial) => isPassed(trial) || isWrong(trial);
const isOwed = (trial) => !isScored(trial) && trial.outcome !== "not run";

const taskNamed = (benchmark, id) => tasks.find((task) => task.id === id && task.benchmark.name === benchmark);

// Each model that has scored the task, with how many of its trials are scored, how many passed, and their ratio.
function passRates(task) {
  const rates = new Map();
  for (const trial of task.trials.filter(isScored)) {
    const before = rates.get(trial.model) ?? { scored: 0, passed: 0 };
    const [scored, passed] = [before.scored + 1, before.passed + isPassed(trial)];
    rates.set(trial.model, { scored, passed, rate: passed / scored });
  }
  return rates;
}

// The models that disagree on a task, or none. The first two differ, so they are the ones to read side by side.
// With `model` they are it and those that differ from it, and with `versus` too, only those two.
function disagreeing(task, model, versus) {
  if (!task.disagree) return [];
  const rates = passRates(task);
  const scored = [...rates.keys()];
  const first = model ?? scored[0];
  if (!rates.has(first)) return [];
  const others = scored.filter((other) => rates.get(other).rate !== rates.get(first).rate && (versus ?? other) === other);
  if (!others.length) return [];
  return model === null ? [...new Set([first, others[0], ...scored])] : [first, ...others];
}

// A trial of the first of two models, from a repeat that only one of them passed if there is such a repeat.
function tellingTrial(task, [first, second]) {
  const [own, other] = [first, second].map((model) => task.trials.filter((trial) => trial.model === model));
  const differ = (a, b) => isScored(a) && isScored(b) && isPassed(a) !== isPassed(b);
  return own.find((trial, repeat) => differ(trial, other[repeat])) ?? own[0];
}
