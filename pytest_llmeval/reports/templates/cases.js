// The matrix of cases and models, with its search and filters. Rows are drawn a page at a time.

const PAGE = 50;
const STATE_ORDER = Object.keys(STATES);

const isFlaky = ({ samples }) => samples?.some((sample) => sample.passed !== samples[0].passed);
const promptOf = (result) => result.messages.findLast((message) => message.role === "user")?.content ?? "";

// The values that a result has under each filter.
const FILTERS = {
  Status: (result) => [stateOf(result), isFlaky(result) && "flaky"],
  Suite: (result) => [result.suite],
  Category: (result) => [result.category],
  Change: (result) => [result.change?.title],
};

function searchText(result) {
  result.searchText ??= [
    `${result.suite}::${result.id}`, promptOf(result), result.output, result.error, result.category, result.tags,
    result.checks.filter((check) => !check.passed).map((check) => [check.detail, check.tag]),
  ].flat(2).join("\n").toLowerCase();
  return result.searchText;
}

function urgency(result) {
  if (result.change?.blocking) return -2;
  return result.change?.change === "regressed" ? -1 : STATE_ORDER.indexOf(stateOf(result));
}

// Each row holds the results of one case. The worst come first.
function caseRows(results) {
  const rows = new Map();
  for (const result of results) {
    const key = JSON.stringify([result.suite, result.id]);
    if (!rows.has(key)) rows.set(key, { results: [], urgency: Infinity, score: 1 });
    const row = rows.get(key);
    row.results.push(result);
    row.urgency = Math.min(row.urgency, urgency(result));
    row.score = Math.min(row.score, result.score ?? 1);
  }
  return [...rows.values()].sort((one, other) => one.urgency - other.urgency || one.score - other.score);
}

function filterMenu(name, results) {
  const values = new Set(results.flatMap(FILTERS[name]).filter(Boolean));
  const options = [...values].sort().map((value) => el("option", { value }, clip(value, 60)));
  return el("select", { name, ariaLabel: name, hidden: !values.size }, el("option", { value: "" }, `${name}: all`), options);
}

function resultCell(result, open) {
  if (!result) return el("td");
  const state = stateOf(result);
  const [sign, tone] = STATES[state];
  const label = `${result.id}, ${result.model}: ${state}`;
  return el("td.result",
    el(`button.badge.${tone}`, { ariaLabel: label, title: state, onclick: () => open(result) },
      `${sign} ${result.score == null ? state : decimal(result.score)}`),
    " ", changeBadge(result));
}

// Draws the section, and gives a function that sets its filters.
function casesSection(section, results, models) {
  const rows = caseRows(results);
  const search = el("input", { type: "search", ariaLabel: "Search", placeholder: "Search ids, prompts and answers ( / )" });
  const menus = Object.keys(FILTERS).map((name) => filterMenu(name, results));
  const [tally, body] = [el("p.quiet", { role: "status" }), el("tbody")];
  const more = el("button", { onclick: () => drawPage()[0].querySelector("button").focus() }, "Show more");
  const single = models.length === 1;
  let matching = rows;

  function open(result) {
    const all = matching.flatMap((row) => row.results);
    openPanel(all, all.indexOf(result));
  }

  function drawRow({ results: own }) {
    const [first] = own;
    // A click that ends a selection of text is no wish to open the case.
    const onclick = ({ target }) => { if (!target.closest("button") && getSelection().isCollapsed) open(first); };
    return el("tr", { onclick },
      el("th", { scope: "row" }, el("div.name", clip(first.id, 120)), el("div.quiet", clip(first.suite, 80))),
      el("td.wide", el("div.excerpt", clip(promptOf(first), 200)),
        single && el("div.excerpt.quiet", clip(first.error ?? first.skip ?? first.output, 200))),
      models.map((model) => resultCell(own.find((result) => result.model === model), open)));
  }

  function drawPage() {
    const page = matching.slice(body.rows.length, body.rows.length + PAGE).map(drawRow);
    body.append(...page);
    more.hidden = body.rows.length === matching.length;
    tally.textContent = `${count(matching.length)} of ${plural(rows.length, "case")}, worst first`;
    return page;
  }

  function refresh() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = menus.filter((menu) => menu.value).map((menu) => [FILTERS[menu.name], menu.value]);
    const matches = (result) => chosen.every(([valuesOf, value]) => valuesOf(result).includes(value))
      && terms.every((term) => searchText(result).includes(term));
    matching = rows.filter((row) => row.results.some(matches));
    body.replaceChildren();
    drawPage();
  }

  const header = el("tr", el("th", "Case"), el("th.wide", single ? "Prompt and answer" : "Prompt"), models.map((model) => el("th.model", model)));
  section.append(el("h2", "Cases"), el("div.filters", { oninput: refresh }, search, menus), tally,
    el("div.scroll", el("table.matrix", el("thead", header), body)), more);
  drawPage();
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || byId("panel").open) return;
    event.preventDefault();
    search.focus();
  });
  return (values) => {
    search.value = "";
    for (const menu of menus) menu.value = values[menu.name] ?? "";
    refresh();
    section.scrollIntoView();
    search.focus({ preventScroll: true });
  };
}
