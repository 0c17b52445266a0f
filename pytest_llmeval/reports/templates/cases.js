// The matrix of cases and models, with its search and filters. Rows are drawn a page at a time.

// The open case, the search and the filters live in the address, so that links, reload and Back work.

const address = () => new URLSearchParams(location.hash.slice(1));
const caseName = ({ suite, id }) => `${suite}::${id}`;
const linkTo = (result) => ({ case: caseName(result), answer: result.model });

function onAddress(draw) {
  addEventListener("popstate", draw);
  draw();
}

// An empty value leaves the address. With `replace`, Back skips this step.
function go(values, { replace = false, from = address() } = {}) {
  const kept = Object.entries({ ...Object.fromEntries(from), ...values }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(kept)}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

const goAfresh = (values) => go(values, { from: [] });

// The state of a result, and its badges.

// Each with its sign and tone, the worst first.
const STATES = {
  error: ["!", "bad"],
  failed: ["✗", "bad"],
  missed: ["✗", "warning"],
  accepted: ["✗", "warning"],
  xfailed: ["✗", "warning"],
  absent: ["–", "neutral"],
  unchecked: ["?", "neutral"],
  skipped: ["–", "neutral"],
  passed: ["✓", "good"],
};

const isChecked = (result) => result.status === "passed" || result.status === "failed";
// A case with no check is skipped, but its answer is there to be read and labelled.
const hasAnswer = (result) => isChecked(result) || (result.status === "skipped" && result.output !== "");
const isRight = (result) => result.status === "passed" && !result.missed;
const isFlaky = ({ samples, flaky }) => flaky || samples?.some((sample) => sample.passed !== samples[0].passed);
const promptOf = (result) => result.messages.findLast((message) => message.role === "user")?.content ?? "";
const tick = (passed) => el(`span.badge.${passed ? "good" : "bad"}`, { ariaLabel: passed ? "passed" : "failed", role: "img" }, passed ? "✓" : "✗");

function stateOf(result) {
  if (result.status === "skipped" && hasAnswer(result)) return "unchecked";
  if (result.missed && !result.failing) return "missed";
  if (result.status !== "failed" || result.failing) return result.status;
  if (result.xfail != null) return "xfailed";
  return result.accepted ? "accepted" : "failed";
}

function changeBadge({ change, accepted, failing }) {
  if (accepted && !change) return el("span.badge.warning", { title: "The baseline accepts this failure." }, "accepted");
  return change && change.change !== "error" && el(`span.badge.${failing ? "bad" : change.tone}`, change.titles[0]);
}

// A button with the result's sign and score. What it stands in takes the click.
function resultButton(result) {
  const state = stateOf(result);
  const [sign, tone] = STATES[state];
  return el(`button.badge.${tone}`, { ariaLabel: `${result.id}, ${result.model}: ${state}`, title: state },
    `${sign} ${result.score == null ? state : decimal(result.score)}`);
}

const PAGE = 50;
const STATE_ORDER = Object.keys(STATES);
const MOST_EXCERPTED = 4;

// The values that a result has under each filter. The address has its name in lower case.
const FILTERS = {
  Status: (result) => [stateOf(result), isFlaky(result) && "flaky"],
  Suite: (result) => [result.suite],
  Category: (result) => [result.category],
  Change: (result) => result.change?.titles ?? [],
  Model: (result) => [result.model],
  Compare: (result) => result.row.differences,
  Label: (result) => [hasAnswer(result) && (labelOf(result) || "not marked"), disagrees(result) && "not as the checks say"],
};
// A filter with one value would leave every case. These say something even so.
const ALWAYS_OFFERED = ["Status", "Change", "Compare"];
const LABEL_CHOICES = ["good", "bad", "not marked", "not as the checks say"];

const disagrees = (result) => isChecked(result) && labelOf(result) && (labelOf(result) === "good") !== (isRight(result));
const folded = (text) => text.normalize("NFKC").toLowerCase();

// A message is shared among results, and so is its text here.
function searchTexts(result, withoutRole) {
  const checkTexts = (check) => [!check.passed && [check.name, check.detail, check.tag], (check.parts ?? []).map(checkTexts)];
  result.searchText ??= folded([
    caseName(result), result.description, result.output, result.varied_prompt, result.error, result.category, result.tags, result.targets,
    result.change?.output_before, result.samples?.map((sample) => sample.output), result.checks.map(checkTexts),
    result.trace?.turns.map((one) => [one.prompt, one.answer, one.tool_calls.map((call) => [call.name, call.arguments, call.error ?? call.result])]),
    [result.retrieved ?? [], result.context ?? []].flat().map(({ source, text }) => [source, text]),
  ].flat(Infinity).filter(Boolean).join("\n"));
  const said = result.messages.filter(({ role }) => role !== withoutRole).map((message) => (message.searchText ??= folded(message.content)));
  return [result.searchText, ...said, folded(result.review?.note ?? "")];
}

// Below 0 for a result that fails the run, or has got worse.
function urgency(result) {
  const gotWorse = ["regressed", "newly_missed"].includes(result.change?.change);
  if (result.status === "error") return -5;
  if (result.failing && result.checks.some((check) => check.hard && !check.passed)) return -4;
  if (result.failing) return gotWorse ? -3 : -2;
  return gotWorse ? -1 : STATE_ORDER.indexOf(stateOf(result));
}

// The result that a row opens with: the worst of those that the filters leave, or else of all.
// Among equals, it is that of `model`.
function worstOf(results, wanted, model) {
  const order = (one, other) => wanted(other) - wanted(one) || urgency(one) - urgency(other) || (other.model === model) - (one.model === model);
  return [...results].sort(order)[0];
}

function differences(results) {
  const differ = (own, valueOf) => own.some((result) => valueOf(result) !== valueOf(own[0]));
  const tried = results.filter((result) => isChecked(result) || result.status === "error");
  return [
    differ(tried, (result) => (result.missed ? "failed" : result.status)) && "verdicts differ",
    differ(results.filter(hasAnswer), (result) => result.output) && "answers differ",
  ];
}

// Each row holds the results of one case, in the order of `models`. The worst rows come first.
function caseRows(results, models) {
  const rows = new Map();
  for (const result of results) {
    const key = JSON.stringify([result.suite, result.id]);
    if (!rows.has(key)) rows.set(key, { results: [], urgency: Infinity, score: 1 });
    const row = (result.row = rows.get(key));
    row.results.push(result);
    row.urgency = Math.min(row.urgency, urgency(result));
    row.score = Math.min(row.score, result.score ?? 1);
  }
  for (const row of rows.values()) {
    row.results.sort((one, other) => models.indexOf(one.model) - models.indexOf(other.model));
    row.differences = differences(row.results);
  }
  return [...rows.values()].sort((one, other) => one.urgency - other.urgency || one.score - other.score);
}

function filterMenu(name, results) {
  const values = name === "Label" ? LABEL_CHOICES : [...new Set(results.flatMap(FILTERS[name]).filter(Boolean))].sort();
  const hidden = !values.length || (!ALWAYS_OFFERED.includes(name) && values.length === 1 && results.every((result) => FILTERS[name](result)[0]));
  const onchange = ({ target }) => go({ [name.toLowerCase()]: target.value });
  return el("select", { name, ariaLabel: name, hidden, onchange },
    el("option", { value: "" }, `${name}: all`), values.map((value) => el("option", { value }, clip(value, 60))));
}

// Whether a result counts in the cell of a confusion matrix that the address names.
function inCell(asked, results) {
  if (!asked.has("expected")) return () => true;
  const own = (result) => (result.predictions ?? []).filter(({ field }) => (field ?? null) === asked.get("field"));
  const known = new Set(results.filter(({ suite }) => suite === asked.get("suite")).flatMap(own).map(({ expected }) => expected));
  const columns = (given) => [given || "(nothing)", !known.has(given) && "(other)"];
  return (result) => result.status !== "error"
    && own(result).some(({ expected, given }) => expected === asked.get("expected") && columns(given).includes(asked.get("given")));
}

// Whether a result is one that the address asks for. The search skips the messages of `withoutRole`.
function matcher(asked, results, withoutRole) {
  const isInCell = inCell(asked, results);
  const terms = folded(asked.get("q") ?? "").split(/\s+/).filter(Boolean);
  const chosen = Object.entries(FILTERS).map(([name, valuesOf]) => [valuesOf, asked.get(name.toLowerCase())]).filter(([, value]) => value);
  return (result) => isInCell(result) && chosen.every(([valuesOf, value]) => valuesOf(result).includes(value))
    && terms.every((term) => searchTexts(result, withoutRole).some((text) => text.includes(term)));
}

// The direction is the text's own, so that Arabic is cut off at its end.
const excerpt = (text, kind = "plain") => el(`div.excerpt.${kind}`, { dir: "auto" }, clip(text, 200));
const answerExcerpt = (result) => excerpt(hasAnswer(result) ? result.output : result.error ?? result.skip ?? "", "quiet");

function matrixRow({ results }, models, wanted) {
  const [first, single] = [results[0], models.length === 1];
  const cell = (result) => (result ? el(wanted(result) ? "td.result" : "td.result.other", { result },
    el("p.chips", resultButton(result), changeBadge(result), labelBadge(result)),
    !single && models.length <= MOST_EXCERPTED && answerExcerpt(result)) : el("td"));
  const onclick = ({ target }) => {
    // A click that ends a selection of text is no wish to open the case.
    if (target.closest("button") || getSelection().isCollapsed) go(linkTo(target.closest("td")?.result ?? worstOf(results, wanted)));
  };
  return el("tr", { onclick },
    el("th", { scope: "row" }, el("div.name", clip(first.id, 120)), el("div.quiet", clip(first.suite, 80))),
    el("td.wide", first.description && excerpt(first.description, "description"), excerpt(promptOf(first)), single && answerExcerpt(first)),
    models.map((model) => cell(results.find((result) => result.model === model))));
}

// Draws the section, and gives what the panel needs to follow its filters.
function casesSection(section, rows, models, labelLine) {
  const results = rows.flatMap((row) => row.results);
  // The first letter of a search is a step for Back, and the rest are not.
  const oninput = () => go({ q: search.value }, { replace: address().has("q") });
  const search = el("input", { type: "search", ariaLabel: "Search", placeholder: "Search all that was said ( / )", dir: "auto", oninput });
  const menus = Object.keys(FILTERS).map((name) => filterMenu(name, results));
  const [tally, body] = [el("span.quiet", { role: "status" }), el("tbody")];
  const more = el("button", { onclick: () => drawPage()[0].querySelector("button").focus() }, "Show more");
  const clear = el("button.link", { onclick: () => goAfresh({}) }, "Clear the filters");
  let [matching, wanted, drawn, relabelled] = [];

  function drawPage() {
    const page = matching.slice(body.rows.length, body.rows.length + PAGE).map((row) => matrixRow(row, models, wanted));
    body.append(...page);
    more.hidden = body.rows.length === matching.length;
    return page;
  }

  const single = models.length === 1;
  const header = el("tr", el("th", "Case"), el("th.wide", single ? "Prompt and answer" : "Prompt"), models.map((model) => el("th.model", model)));
  if (!single) for (const cell of header.querySelectorAll(".model")) cell.style.width = `${64 / models.length}%`;
  section.append(el("div.between", el("h2", "Cases"), labelLine), el("div.filters", search, menus), el("p.chips", tally, clear),
    el("div.scroll", el(single ? "table.matrix" : "table.matrix.several", el("thead", header), body)), more);

  function drawList() {
    const asked = address();
    // While a case is open, a new label takes no row out of the list that is being stepped through.
    const isStale = relabelled && asked.has("label") && !asked.has("case");
    for (const name of ["case", "answer"]) asked.delete(name);
    if (drawn === String(asked) && !isStale) return;
    relabelled = false;
    [drawn, wanted] = [String(asked), matcher(asked, results)];
    if (search.value !== (asked.get("q") ?? "")) search.value = asked.get("q") ?? "";
    for (const menu of menus) menu.value = asked.get(menu.name.toLowerCase()) ?? "";
    clear.hidden = !drawn;
    matching = rows.filter((row) => row.results.some(wanted));
    const overModels = single ? "" : ` (${count(matching.flatMap((row) => row.results).filter(wanted).length)} over all models)`;
    const withoutSystem = matcher(asked, results, "system");
    const bySystem = matching.filter((row) => !row.results.some(withoutSystem)).length;
    tally.textContent = `${count(matching.length)} of ${plural(rows.length, "case")}${overModels}, worst first`
      + (asked.has("expected") ? visible(`. Expected ${asked.get("expected")}, and given ${asked.get("given")}`) : "")
      + (bySystem ? `. ${count(bySystem)} matched by a system prompt` : "");
    body.replaceChildren();
    drawPage();
  }

  // Gives a result's button the focus, and first draws its row if that is further down.
  function focus(result) {
    const place = matching.indexOf(result.row);
    if (place < 0) return section.focus({ preventScroll: true });
    while (body.rows.length <= place) drawPage();
    [...body.rows[place].cells].find((cell) => cell.result === result).querySelector("button").focus();
  }

  onAddress(drawList);
  addEventListener("labelled", () => {
    relabelled = true;
    drawList();
  });
  addEventListener("beforeprint", () => {
    while (body.rows.length < matching.length) drawPage();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || byId("panel").open) return;
    event.preventDefault();
    search.focus();
  });
  return { listed: () => matching, wanted: (result) => wanted(result), focus };
}

// Reads the run, and draws its cases.

// Each result with its messages and its change, and then the baseline's cases that are gone.
function joinedResults({ results, messages, changes, failing, accepted }) {
  const keyOf = (item) => JSON.stringify([item.suite, item.id, item.model]);
  const unmatched = new Map(changes.map((change) => [keyOf(change), change]));
  const said = messages.map(([role, content]) => ({ role, content }));
  const texts = (places = []) => places.map((place) => said[place]);
  for (const place of failing) results[place].failing = true;
  for (const place of accepted) results[place].accepted = true;
  for (const result of results) {
    result.messages = texts(result.messages);
    for (const call of result.model_calls ?? []) [call.messages, call.tools] = [texts(call.messages), texts(call.tools)];
    result.missed = result.status === "passed" && (result.metric_checks ?? []).some((check) => !check.passed);
    result.change = unmatched.get(keyOf(result));
    unmatched.delete(keyOf(result));
  }
  return results.concat([...unmatched.values()].map((change) => {
    const { suite, id, model, file, blocking, prompt } = change;
    const messages = prompt ? [{ role: "user", content: prompt }] : [];
    return { suite, id, model, file, change, messages, failing: blocking, status: "absent", output: "", checks: [] };
  }));
}

function showCases() {
  byId("cases").scrollIntoView();
  byId("cases").focus({ preventScroll: true });
}

function main() {
  const data = JSON.parse(byId("data").textContent);
  const results = joinedResults(data);
  const models = [...new Set([...data.models, ...results.map((result) => result.model)])];
  const rows = caseRows(results, models);
  followLabels(data.run_id, results);
  casePanel(byId("panel"), rows, casesSection(byId("cases"), rows, models, labelSummary(data.run_id, results)));
  drawHistory(byId("history"), data);
  if (location.hash && !address().has("case")) showCases();
  byId("to-cases").onclick = showCases;
  for (const link of document.querySelectorAll("main a[href^='#']")) {
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // It opens in another tab.
      event.preventDefault();
      goAfresh(Object.fromEntries(new URLSearchParams(link.hash.slice(1))));
      if (!address().has("case")) showCases();
    };
  }
}

main();
