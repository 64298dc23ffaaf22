// The page's address, as in #trials?filter=wrong&open.model=m&open.benchmark=sums&open.task=t7&open.repeat=0.
// It holds only names, never positions, so it also works on a page that is made again after another attempt.
const FILTER_NAMES = ["benchmark", "group", "model", "filter", "versus", "search"];
const OPEN_NAMES = ["model", "benchmark", "task", "repeat"];

// The section, the filters, and the name of the open trial. Whatever the address leaves out is null.
function readAddress() {
  const [, section, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const given = new URLSearchParams(query);
  const read = (names, prefix) => Object.fromEntries(names.map((name) => [name, given.get(prefix + name)]));
  return { section, filters: read(FILTER_NAMES, ""), open: given.has("open.task") ? read(OPEN_NAMES, "open.") : null };
}

function addressOf({ section, filters, open }) {
  const pairs = [...Object.entries(filters), ...Object.entries(open ?? {}).map(([name, value]) => [`open.${name}`, value])];
  const query = String(new URLSearchParams(pairs.filter(([, value]) => value !== null)));
  return `#${section}${query && "?"}${query}`;
}

// Adds an entry to the history. A gesture that goes on, as typing does, keeps to the entry that it began.
function writeAddress(view, gesture = null) {
  const address = addressOf(view);
  if (address === location.hash) return;
  const goesOn = gesture !== null && gesture === history.state?.gesture;
  history[goesOn ? "replaceState" : "pushState"]({ gesture }, "", address);
}

function nameOf({ task, model, repeat }) {
  return { model, benchmark: task.benchmark.name, task: task.id, repeat: String(repeat) };
}

// The trial with this name, or undefined if the page doesn't hold it.
function trialNamed({ model, benchmark, task, repeat }) {
  return taskNamed(benchmark, task)?.trials.find((trial) => trial.model === model && trial.repeat === Number(repeat));
}
