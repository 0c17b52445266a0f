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
  themeButton(byId("theme"));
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
