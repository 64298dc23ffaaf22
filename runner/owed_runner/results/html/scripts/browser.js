// The trial browser. One value, `view`, says what is shown: the section, the filters and the name of the open trial.
// Every event makes a new one, and `show` draws the controls, the list and the detail from it, so they can't differ.
// address.js keeps it in the address, filters.js and search.js select among trials.js's trials, and views.js draws them.
const PAGE = 50;
const STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

let view = null;
let pattern = null;
let found = [];
// The open trial, and its position in `found`. That is -1 if it doesn't meet the filters, or is not on the page.
let opened;
let chosen = -1;
let typing = null;

function show({ section, filters: asked, open }) {
  clearTimeout(typing);
  typing = null;
  const { filters, ignored } = applicable(asked);
  if (FILTER_NAMES.some((name) => filters[name] !== view?.filters[name])) {
    pattern = patternOf(filters.search ?? "");
    found = select(filters, pattern);
    byId("list").scrollTop = 0;
  }
  opened = open ? trialNamed(open) : found[0];
  chosen = found.findIndex((trial) => (isComparing(filters) ? trial.task === opened?.task : trial === opened));
  view = { section, filters, open: opened ? nameOf(opened) : open };

  setControls(filters);
  byId("ignored").hidden = !ignored.length;
  byId("ignored").textContent = ignored.length ? `This page has no ${ignored.join(" and no ")}, so that part of the link is ignored.` : "";
  drawList();
  drawDetail();
  for (const link of document.querySelectorAll("nav a")) link.href = addressOf({ ...view, section: link.dataset.section });
}

// The position in `found` of the open trial, or of the first row after where it would be.
function place() {
  if (chosen >= 0 || !opened) return Math.max(chosen, 0);
  return found.filter((trial) => trial.position < opened.position).length;
}

function pageStart() {
  const position = Math.max(0, Math.min(place(), found.length - 1));
  return position - (position % PAGE);
}

const currentRow = () => byId("list").querySelector("[aria-current]");

function drawList() {
  const { filters } = view;
  const [list, start] = [byId("list"), pageStart()];
  const rows = found.slice(start, start + PAGE).map((trial) => {
    const { task } = trial;
    const row = isComparing(filters) ? taskRow(task, disagreeing(task, filters.model, filters.versus), pattern) : trialRow(trial, pattern);
    row.onclick = () => {
      openTrial(trial);
      currentRow().focus();
    };
    return row;
  });
  const [scrolled, hadFocus] = [list.scrollTop, list.contains(document.activeElement)];
  list.replaceChildren(...rows);
  const row = chosen < 0 ? null : rows[chosen - start];
  row?.setAttribute("aria-current", "true");
  // The list alone scrolls, as little as brings the row into view. scrollIntoView would move the page too.
  list.scrollTop = row ? Math.min(row.offsetTop, Math.max(scrolled, row.offsetTop + row.offsetHeight - list.clientHeight)) : scrolled;
  if (hadFocus) row?.focus({ preventScroll: true });

  const [first, last, total] = [start + 1, start + rows.length, found.length].map((n) => n.toLocaleString("en"));
  const unit = isComparing(filters) ? ` task${found.length === 1 ? "" : "s"}` : "";
  byId("count").textContent = found.length ? `${first}–${last} of ${total}${unit}` : `No${unit ? " task" : " trial"} matches.`;
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= found.length;
}

function drawDetail() {
  const { filters, open } = view;
  const detail = byId("detail");
  const openSibling = (trial) => {
    const scrolled = detail.scrollTop;
    openTrial(trial);
    detail.scrollTop = scrolled;
    detail.querySelector("[aria-current]").focus({ preventScroll: true });
  };
  let parts = open ? missingTrial(open) : [];
  if (opened && isComparing(filters)) {
    const { model, versus } = filters;
    const asked = versus === null ? models : [model, versus];
    parts = comparison(opened, chosen < 0 ? asked : disagreeing(opened.task, model, versus), pattern, openSibling);
  } else if (opened) {
    parts = trialDetail(opened, pattern, openSibling);
  }
  if (opened && chosen < 0) {
    parts.unshift(element("p", "notice", `This ${isComparing(filters) ? "task" : "trial"} doesn't meet the filters, so it is not in the list.`));
  }
  detail.parentElement.classList.toggle("comparing", isComparing(filters));
  detail.replaceChildren(...parts);
  detail.scrollTop = 0;
}

function refilter(gesture) {
  show({ section: "trials", filters: readControls(), open: null });
  writeAddress(view, gesture);
}

function showTrial(trial) {
  show({ section: "trials", filters: readControls(), open: nameOf(trial) });
}

function openTrial(trial) {
  showTrial(trial);
  writeAddress(view);
}

// Shows what the address says. The browser restores the scrolling of an entry that it has been to, and not of a new one.
function followAddress() {
  const asked = readAddress();
  show(asked);
  if (history.state !== null) return;
  // The first of the list may be another trial on a later page, so a link that names none is given its name.
  const isOfTrials = asked.section === "trials";
  history.replaceState({ gesture: null }, "", isOfTrials ? addressOf({ ...asked, open: view.open }) : location.href);
  document.querySelector(`main > #${CSS.escape(asked.section || "none")}`)?.scrollIntoView();
}

function step(event) {
  const inSearch = event.target === byId("search");
  const by = inSearch && event.key.length === 1 ? undefined : STEPS[event.key];
  if (!by || event.isComposing || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (typing !== null) refilter("typing");
  if (!found.length) return;
  if (event.key === "ArrowUp" && chosen === 0) {
    if (!event.repeat) byId("search").focus();
    return;
  }
  const position = chosen < 0 && by > 0 ? place() : place() + by;
  showTrial(found[Math.max(0, Math.min(position, found.length - 1))]);
  currentRow().focus();
  // Browsers refuse an address that changes as fast as a held key repeats, so that waits until the key is let go.
  if (!event.repeat) writeAddress(view, "stepping");
}

for (const id of Object.keys(choices)) byId(id).onchange = () => refilter();
byId("search").oninput = () => {
  clearTimeout(typing);
  if (trials.length > 5000) typing = setTimeout(refilter, 150, "typing");
  else refilter("typing");
};
byId("previous").onclick = () => openTrial(found[pageStart() - PAGE]);
byId("next").onclick = () => openTrial(found[pageStart() + PAGE]);
byId("search").onkeydown = byId("listing").onkeydown = step;
byId("listing").onkeyup = (event) => {
  if (STEPS[event.key]) writeAddress(view, "stepping");
};
// A link to the address that the page already has makes no new entry, so followAddress would not scroll.
for (const link of document.querySelectorAll("nav a")) link.onclick = () => {
  if (link.hash === location.hash) byId(link.dataset.section).scrollIntoView();
};
addEventListener("popstate", followAddress);
followAddress();
