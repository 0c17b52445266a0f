// The scripts of the server's pages.

async function ask(path, options) {
  const reply = await fetch(new URL(path, location.origin), options);
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.detail);
  return body;
}

const say = (text) => byId("message").replaceChildren(visible(text));

// Keeps the list up to date. Only what has changed is replaced, so the focus and an open "Why" stay.

const POLL_MS = 2000;
const LOST = "The server does not answer, so this list may be out of date.";

// As the server sent it. The browser adds `open`, and a click adds `disabled`.
const asSent = (node) => node.outerHTML.replace(/ (open|disabled)=""/g, "");

function update(list, fresh) {
  const [body, freshBody] = [list, fresh].map((each) => each.querySelector("tbody"));
  if (!body || !freshBody) return asSent(list) === asSent(fresh) || list.replaceWith(fresh);
  const freshRows = [...freshBody.rows];
  const ids = new Set(freshRows.map((row) => row.id));
  for (const row of [...body.rows]) if (!ids.has(row.id)) row.remove();
  freshRows.forEach((freshRow, place) => {
    const row = byId(freshRow.id) ?? body.insertBefore(freshRow, body.rows[place] ?? null);
    [...freshRow.cells].forEach((cell, column) => {
      if (asSent(cell) !== asSent(row.cells[column])) row.cells[column].replaceWith(cell);
    });
  });
}

async function poll() {
  try {
    if (document.hidden) return;
    const reply = await fetch(new URL(location.pathname + location.search, location.origin));
    update(byId("list"), new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("list"));
    if (byId("message").textContent === LOST) say("");
  } catch {
    say(LOST);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function cancel({ target }) {
  if (!target.matches(".cancel")) return;
  target.disabled = true;
  ask(`/api/eval/results/${target.value}/cancel`, { method: "POST" }).catch((error) => {
    say(error.message);
    target.disabled = false;
  });
}

// Starts a run through the API, so that the page is held to the same checks as any other client.

const offer = (menu, values, usual) => menu.replaceChildren(
  ...(usual ? [el("option", { value: "" }, usual)] : []), ...values.map((value) => el("option", { value }, value)));

async function startForm() {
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

if (byId("list")) {
  document.addEventListener("click", cancel);
  setTimeout(poll, POLL_MS);
}
if (byId("start")) startForm().catch((error) => say(error.message));
// Each run has its own likely baseline, which the server finds.
document.querySelector("[name=run]")?.addEventListener("change", ({ target }) => location.replace(`/compare?run=${target.value}`));
