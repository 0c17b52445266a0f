// Starts a run through the API, so that the page is held to the same checks as any other client.

const offer = (menu, values, usual) => menu.replaceChildren(
  ...(usual ? [el("option", { value: "" }, usual)] : []), ...values.map((value) => el("option", { value }, value)));

async function main() {
  const { suites, cases, models, problems } = await ask("/api/eval/cases");
  const form = byId("start");
  const menus = form.elements;
  const offerCases = () => offer(menus.case, [...new Set(cases.filter(({ suite }) => suite === menus.suite.value).map(({ id }) => id))], "All");
  offer(menus.suite, suites);
  offer(menus.model, models, "As in the settings");
  offerCases();
  say(problems.join("\n") || (suites.length ? "" : "The project has no suite."));
  menus.suite.onchange = offerCases;
  menus.start.disabled = false;
  window.onpageshow = () => (menus.start.disabled = false);
  form.onsubmit = (event) => {
    event.preventDefault();
    menus.start.disabled = true; // Until the next page has loaded, or a second click would count.
    const body = JSON.stringify({ suite: menus.suite.value, case: menus.case.value || null, model: menus.model.value || null });
    ask("/api/eval/run", { method: "POST", headers: { "Content-Type": "application/json" }, body })
      .then(() => location.assign("/"), (error) => {
        say(error.message);
        menus.start.disabled = false;
      });
  };
}

main().catch((error) => say(error.message));
