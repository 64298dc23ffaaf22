// The controls above the list, and the trials that they select.
const OUTCOMES = {
  wrong: isWrong,
  passed: isPassed,
  truncated: (trial) => trial.truncated,
  unparsed: (trial) => trial.unparsed,
  lost: isLost,
  owed: isOwed,
};
const members = new Map([...suites, ...benchmarks.map(({ name }) => [name, [name]])]);
const groups = [...new Set(tasks.map((task) => task.group))].filter((group) => group !== undefined);

// What each option of each menu stands for. The first is null, for no filter.
const choices = { filter: [...byId("filter").options].map((option) => option.value || null) };
function offer(id, names, label = (name) => name) {
  choices[id] = [null, ...names];
  for (const name of names) byId(id).append(new Option(label(name)));
}
offer("benchmark", [...members.keys()], (name) => (suites.some(([suite]) => suite === name) ? `${name} (suite)` : name));
offer("group", groups.sort(new Intl.Collator("en", { numeric: true }).compare));
offer("model", models);
offer("versus", models, (name) => `with ${name}`);

const isComparing = (filters) => filters.filter === "disagree";
const isPaired = (filters) => isComparing(filters) && filters.model !== null;

// The filters that this page can apply, and words for those that it can't, which only a link can have asked for.
function applicable(asked) {
  const unknown = Object.keys(choices).filter((id) => !choices[id].includes(asked[id]));
  const filters = { ...asked, ...Object.fromEntries(unknown.map((id) => [id, null])) };
  if (!isPaired(filters) || filters.versus === filters.model) filters.versus = null;
  return { filters, ignored: unknown.map((id) => `${id === "versus" ? "model" : id} “${asked[id]}”`) };
}

function readControls() {
  const chosen = (id) => (id === "search" ? byId(id).value || null : choices[id][byId(id).selectedIndex]);
  return applicable(Object.fromEntries(FILTER_NAMES.map((id) => [id, chosen(id)]))).filters;
}

function setControls(filters) {
  for (const [id, names] of Object.entries(choices)) {
    byId(id).selectedIndex = names.indexOf(filters[id]);
    byId(id).hidden = id === "versus" ? !isPaired(filters) : names.length <= 2 && filters[id] === null;
  }
  choices.versus.forEach((name, at) => (byId("versus").options[at].disabled = at > 0 && name === filters.model));
  if (byId("search").value !== (filters.search ?? "")) byId("search").value = filters.search ?? "";
}

// The rows of the list. Where models are compared a row is a task, and one of its trials stands for it.
function select(filters, pattern) {
  const { benchmark, group, model, versus } = filters;
  const wanted = new Set(members.get(benchmark));
  const own = tasks.filter((task) => (benchmark === null || wanted.has(task.benchmark.name)) && (group === null || task.group === group));
  const matches = pattern ? searcher(pattern) : () => true;
  if (isComparing(filters)) {
    return own.flatMap((task) => {
      const compared = disagreeing(task, model, versus);
      const shown = task.trials.filter((trial) => compared.includes(trial.model) && matches(trial));
      if (!shown.length) return [];
      // The repeat that opens must have the match.
      const telling = tellingTrial(task, compared);
      return shown.some((trial) => trial.repeat === telling.repeat) ? telling : shown[0];
    });
  }
  const hasOutcome = OUTCOMES[filters.filter] ?? (() => true);
  return own.flatMap((task) => task.trials.filter((trial) => (model ?? trial.model) === trial.model && hasOutcome(trial) && matches(trial)));
}
