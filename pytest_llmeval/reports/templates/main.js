// Reads the run, and draws the page.

const MOST_BLAMED = 5;

// Each result with its messages and its change, and then the baseline's cases that are gone.
function joinedResults({ results, messages, conversations, gate, failing, accepted }) {
  const keyOf = (item) => JSON.stringify([item.suite, item.id, item.model]);
  const changes = new Map(gate?.cases.map((change) => [keyOf(change), { ...change, title: gate.titles[change.change] }]));
  for (const place of failing) results[place].failing = true;
  for (const place of accepted) results[place].accepted = true;
  results.forEach((result, place) => {
    result.messages = conversations[place].map((index) => messages[index]);
    if (!changes.size) return;
    result.change = changes.get(keyOf(result));
    changes.delete(keyOf(result));
  });
  return results.concat([...changes.values()].map((change) => {
    const { suite, id, model, file, blocking } = change;
    return { suite, id, model, file, change, failing: blocking, status: "absent", output: "", checks: [], messages: [] };
  }));
}

// The cases behind a red verdict, each with its cause.
function blamedCases(rows, severalModels) {
  const blamed = rows.flatMap((row) => row.results).filter((result) => urgency(result) < 0).sort((one, other) => urgency(one) - urgency(other));
  const item = (result) => {
    const [check, since] = [result.checks.find((one) => !one.passed), result.change?.changed];
    const cause = result.error ?? (check ? `${check.name}: ${check.detail ?? "failed"}` : result.skip ?? "");
    return el("li", el("button", { onclick: () => goAfresh(linkTo(result)) },
      el("strong", clip(result.id, 60)), severalModels && el("span.quiet", clip(result.model, 40)),
      changeBadge(result) || el("span.badge.bad", result.status), el("span.excerpt", clip(cause, 200)),
      since && el("span.quiet", `changed since: ${since.join(", ")}`)));
  };
  const more = blamed.length - MOST_BLAMED;
  return el("ol.blamed", blamed.slice(0, MOST_BLAMED).map(item),
    more > 0 && el("li", el("button.link", { onclick: () => showCases({}) }, `and ${count(more)} more`)));
}

function showCases(filters) {
  if (filters) goAfresh(filters);
  byId("cases").scrollIntoView();
  byId("cases").focus({ preventScroll: true });
}

function main() {
  const data = JSON.parse(byId("data").textContent);
  const results = joinedResults(data);
  const models = [...new Set([...data.models.map((model) => model.name), ...results.map((result) => result.model)])];
  const rows = caseRows(results, models);
  loadLabels(data.run_id, results);
  if (byId("verdict").classList.contains("bad")) byId("verdict").append(blamedCases(rows, models.length > 1));
  byId("overview").append(overview(data, showCases));
  byId("charts").append(charts(data));
  casePanel(byId("panel"), rows, casesSection(byId("cases"), rows, models, labelSummary(data.run_id, results)));
  byId("about").append(el("span", Object.entries(data.about).map(([name, value]) => value && ` · ${name} ${value}`)));
  if (location.hash && !address().has("case")) showCases();
  byId("to-cases").onclick = () => showCases();
  byId("theme").onclick = () => {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  };
}

main();
