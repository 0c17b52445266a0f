// The panel of the case that the address names. Its header and footer stay put, and keep the focus.

function panelBody(result, choose) {
  const state = stateOf(result);
  const tracks = result.checks.flatMap((check) => check.parts ?? []).filter((part) => part.parts);
  return [
    el("p.chips", el(`span.badge.${STATES[state][1]}`, { accepted: "failed", missed: "missed by a metric" }[state] ?? state), changeBadge(result),
      result.score != null && el("span.quiet", `score ${decimal(result.score)}`),
      tracks.map(({ name, score }) => el("span.quiet", `· ${name} ${decimal(score)}`))),
    result.description && el("p.text", result.description),
    PANEL_SECTIONS.map(([title, draw]) => {
      const content = draw(result, choose);
      return content && el("section", el("h3", title), content);
    }),
  ];
}

// `listed()` gives the rows that the filters leave, and `wanted(result)` whether they leave a result.
// `focus(result)` leads back to its row.
function casePanel(panel, rows, { listed, wanted, focus }) {
  const byName = new Map(rows.map((row) => [caseName(row.results[0]), row]));
  const missing = el("p.notice.warning", { role: "alert" });
  byId("verdict").after(missing);
  let current;
  const choose = (result) => result && go(linkTo(result), { replace: true });
  const neighbour = (by) => listed()[listed().indexOf(current.row) + by];
  const step = (by) => neighbour(by) && choose(worstOf(neighbour(by).results, wanted, current.model));
  const close = () => go({ case: "", answer: "" });
  const [origin, title, position] = [el("span.quiet"), el("h2", { id: "panel-title" }), el("span.quiet.position")];
  // Not `disabled`: a button that is disabled loses the focus.
  const arrows = [["Previous", "←", -1], ["Next", "→", 1]].map(([ariaLabel, sign, by]) => el("button", { ariaLabel, onclick: () => step(by) }, sign));
  const [body, bar] = [el("article", { tabIndex: -1, autofocus: true }), labelBar()];
  panel.append(el("header", el("div", origin, title), position, arrows, el("button", { onclick: close }, "Close")), body, bar.node);

  const keys = { ArrowLeft: () => step(-1), ArrowRight: () => step(1), Escape: close, ...bar.keys };
  for (let number = 1; number <= 9; number++) keys[number] = () => choose(current.row.results[number - 1]);
  const keysInTheNote = { Enter: () => body.focus(), Escape: () => body.focus() };
  addEventListener("keydown", (event) => {
    if (!panel.open || event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
    // A digit is known by its key's place: on some keyboards it takes Shift.
    const digit = /^Digit(\d)$/.exec(event.code)?.[1];
    if (event.shiftKey && event.key.length > 1) return; // Shift and an arrow select text.
    const action = (event.target === bar.note ? keysInTheNote : keys)[digit ?? (event.key.length === 1 ? event.key.toLowerCase() : event.key)];
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || !(event.key in bar.keys)) action();
  });
  // A button that kept the focus after a click would be pressed again by the Space that scrolls.
  bar.node.onclick = ({ target, detail }) => {
    if (detail && target !== bar.note) body.focus();
  };
  panel.onmousedown = (event) => {
    if (event.target === panel) close();
  };
  panel.oncancel = close;

  onAddress(() => {
    const name = address().get("case");
    const results = byName.get(name)?.results;
    missing.textContent = name && !results ? visible(`This run has no case "${clip(name, 200)}". A link names one as SUITE::ID.`) : "";
    if (missing.textContent) missing.scrollIntoView({ block: "center" });
    if (!results) {
      const wasOpen = panel.open;
      panel.close();
      if (wasOpen && !name) focus(current);
      return;
    }
    const sameCase = panel.open && current.row.results === results;
    current = results.find((result) => result.model === address().get("answer")) ?? worstOf(results, wanted);
    const place = listed().indexOf(current.row);
    origin.textContent = visible(`${current.suite} · ${current.model}`);
    title.textContent = visible(current.id);
    position.textContent = place < 0 ? "" : `${count(place + 1)} of ${count(listed().length)}`;
    arrows.forEach((arrow, side) => (arrow.ariaDisabled = !neighbour(side ? 1 : -1)));
    body.replaceChildren(...el("div", panelBody(current, choose)).children);
    reread(current);
    bar.show(current);
    panel.classList.toggle("broad", results.length > 1);
    if (!panel.open) panel.showModal();
    if (!panel.contains(document.activeElement)) body.focus();
    if (!sameCase) body.scrollTop = 0;
  });
}
