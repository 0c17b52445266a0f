// Reads the run, and draws the page.

// Each result with its messages and its change, and then the baseline's cases that are gone.
function joinedResults({ results, messages, conversations, gate }) {
  const keyOf = (item) => JSON.stringify([item.suite, item.id, item.model]);
  const changes = new Map(gate?.cases.map((change) => [keyOf(change), { ...change, title: gate.titles[change.change] }]));
  results.forEach((result, place) => {
    result.messages = conversations[place].map((index) => messages[index]);
    if (!changes.size) return;
    result.change = changes.get(keyOf(result));
    changes.delete(keyOf(result));
  });
  return results.concat([...changes.values()].map((change) => {
    const { suite, id, model, file } = change;
    return { suite, id, model, file, change, status: "absent", output: "", checks: [], messages: [] };
  }));
}

function main() {
  const data = JSON.parse(byId("data").textContent);
  const results = joinedResults(data);
  const models = [...new Set([...data.models.map((model) => model.name), ...results.map((result) => result.model)])];
  const setFilters = casesSection(byId("cases"), results, models);
  byId("overview").append(overview(data, (change) => setFilters({ Change: data.gate.titles[change] })));
  byId("about").append(el("span", Object.entries(data.about).map(([name, value]) => value && ` · ${name} ${value}`)));
  byId("theme").onclick = () => {
    const { style } = document.documentElement;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  };
}

main();
