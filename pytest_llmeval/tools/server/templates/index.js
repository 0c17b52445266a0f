// Keeps the list up to date. Only what has changed is replaced, so the focus and an open "Why" stay.

const POLL_MS = 2000;
const LOST = "The server does not answer, so this list may be out of date.";

// As the server sent it. The browser adds `open`, and a click adds `disabled`.
const asSent = (node) => node.outerHTML.replace(/ (open|disabled)=""/g, "");

function update(list, fresh) {
  const [body, freshBody] = [list, fresh].map((each) => each.querySelector("tbody"));
  if (!body || !freshBody) return asSent(list) === asSent(fresh) || list.replaceWith(fresh);
  const freshRows = [...freshBody.rows].slice(1);
  const ids = new Set(freshRows.map((row) => row.id));
  for (const row of [...body.rows].slice(1)) if (!ids.has(row.id)) row.remove();
  freshRows.forEach((freshRow, place) => {
    const row = byId(freshRow.id) ?? body.insertBefore(freshRow, body.rows[place + 1] ?? null);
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

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".cancel")) return;
  target.disabled = true;
  ask(`/api/eval/results/${target.value}/cancel`, { method: "POST" }).catch((error) => {
    say(error.message);
    target.disabled = false;
  });
});
setTimeout(poll, POLL_MS);
