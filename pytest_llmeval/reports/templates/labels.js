// A reviewer's labels. The browser keeps them for each run, and they download as `llmeval calibrate` reads them.

// Storage is the record, since other tabs write to it too. `unsaved` has the results that it refused.
const labels = { prefix: "", unsaved: new Set() };
const labelKey = ({ suite, id, model }) => labels.prefix + JSON.stringify([suite, id, model]);
const labelOf = (result) => result.review?.label;

function reread(result) {
  if (!labels.unsaved.has(result)) withStorage((storage) => (result.review = JSON.parse(storage.getItem(labelKey(result)))));
}

function rereadAll(results) {
  let keys = new Set();
  withStorage((storage) => (keys = new Set(Object.keys(storage))));
  const reviewed = results.filter((result) => result.review || keys.has(labelKey(result)));
  reviewed.forEach(reread);
  announce(reviewed);
}

function announce(results) {
  for (const result of results) for (const badge of result.labelBadges ?? []) drawLabelBadge(badge, result);
  dispatchEvent(new Event("labelled"));
}

function followLabels(runId, results) {
  labels.prefix = `llmeval labels ${runId} `;
  // Not every browser sends "storage" to a page that was opened from a file.
  for (const name of ["storage", "focus"]) addEventListener(name, () => rereadAll(results));
  rereadAll(results);
}

// Changes a result's label or its note, and leaves the other as it is stored.
function review(result, values) {
  reread(result);
  const own = { label: "", note: "", ...result.review, ...values };
  result.review = own.label || own.note ? own : null;
  const key = labelKey(result);
  const saved = withStorage((storage) => (result.review ? storage.setItem(key, JSON.stringify(own)) : storage.removeItem(key)));
  labels.unsaved[saved ? "delete" : "add"](result);
  announce([result]);
}

function drawLabelBadge(badge, result) {
  const label = labelOf(result);
  return Object.assign(badge, { className: `badge marked ${label || "neutral"}`, hidden: !label, textContent: label ? `marked ${label}` : "" });
}

// A badge that follows the result's label.
function labelBadge(result) {
  const badge = drawLabelBadge(el("span"), result);
  result.labelBadges = [...(result.labelBadges ?? []).filter((other) => other.isConnected), badge];
  return badge;
}

// The panel's buttons and note. `show` points them at a result, and `keys` are their shortcuts.
function labelBar() {
  let current;
  const note = el("input", { ariaLabel: "Note", placeholder: "Note (n)", dir: "auto", oninput: () => review(current, { note: note.value }) });
  const mark = (label) => {
    if (!hasAnswer(current)) return;
    review(current, { label: labelOf(current) === label ? "" : label });
  };
  const buttons = [["good", "Good"], ["bad", "Bad"]].map(([label, name]) =>
    el(`button.${label}`, { value: label, onclick: () => mark(label) }, name, " ", el("kbd", label[0])));
  const question = el("span.whose");
  const node = el("footer", question, buttons, note);

  function show(result) {
    current = result;
    node.hidden = !hasAnswer(result);
    question.textContent = result.row.results.length > 1 ? `${visible(clip(result.model, 60))}'s answer is` : "This answer is";
    // Setting the same text would still move the caret.
    if (note.value !== (result.review?.note ?? "")) note.value = result.review?.note ?? "";
    for (const button of buttons) button.ariaPressed = labelOf(result) === button.value;
  }
  addEventListener("labelled", () => current && show(current));
  return { node, note, show, keys: { g: () => mark("good"), b: () => mark("bad"), n: () => note.focus() } };
}

// A line as results.jsonl has it. A call's arguments and result are JSON already, and parsing would round numbers.
function labelLine({ suite, id, model, output, review: own, retrieved, trace, stop_reason }) {
  const line = JSON.stringify({ suite, id, model, output, ...own, retrieved, trace, stop_reason: stop_reason === "stop" ? undefined : stop_reason });
  return `${line.replace(/"(arguments|result)":("(?:[^"\\]|\\.)*")/g, (_, key, text) => `"${key}":${JSON.parse(text).replaceAll("\n", "")}`)}\n`;
}

// The count of labels, and the button that downloads them.
function labelSummary(runId, results) {
  const reviewed = () => results.filter((result) => result.review);
  const onclick = () => {
    rereadAll(results);
    const href = URL.createObjectURL(new Blob(reviewed().map(labelLine), { type: "application/jsonl" }));
    el("a", { href, download: `labels-${runId}.jsonl` }).click();
  };
  const [text, button] = [el("span.quiet"), el("button", { onclick }, "Download labels")];
  const draw = () => {
    const marked = results.filter(labelOf).length;
    const warning = labels.unsaved.size ? ". This browser will not keep them: download them before you leave." : "";
    text.textContent = marked ? `${plural(marked, "answer")} marked${warning}` : "Open a case to mark its answer good or bad.";
    button.hidden = !reviewed().length;
  };
  addEventListener("labelled", draw);
  draw();
  return el("p.chips.labels", text, button);
}
