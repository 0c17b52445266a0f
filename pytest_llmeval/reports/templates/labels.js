// A reviewer's labels. The browser keeps them for each run, and they download as `llmeval calibrate` reads them.

const labels = { prefix: "", kept: true };
const labelKey = ({ suite, id, model }) => labels.prefix + JSON.stringify([suite, id, model]);
const labelOf = (result) => result.review?.label;

// A browser may refuse storage, or have no room. Labels then last until the page is closed.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    labels.kept = false;
  }
}

function loadLabels(runId, results) {
  labels.prefix = `llmeval labels ${runId} `;
  withStorage((storage) => {
    const saved = new Set(Object.keys(storage).filter((key) => key.startsWith(labels.prefix)));
    for (const result of saved.size ? results : []) {
      if (saved.has(labelKey(result))) result.review = JSON.parse(storage.getItem(labelKey(result)));
    }
  });
}

function review(result, values) {
  result.review = { label: "", note: "", ...result.review, ...values };
  if (!result.review.label && !result.review.note) delete result.review;
  withStorage((storage) => (result.review ? storage.setItem(labelKey(result), JSON.stringify(result.review)) : storage.removeItem(labelKey(result))));
  for (const badge of result.labelBadges ?? []) drawLabelBadge(badge, result);
  dispatchEvent(new Event("labelled"));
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
    show(current);
  };
  const buttons = [["good", "Good"], ["bad", "Bad"]].map(([label, name]) =>
    el(`button.${label}`, { value: label, onclick: () => mark(label) }, name, " ", el("kbd", label[0])));
  const question = el("span.quiet");
  const node = el("footer", question, buttons, note);

  function show(result) {
    current = result;
    node.hidden = !hasAnswer(result);
    question.textContent = result.row.results.length > 1 ? `${visible(clip(result.model, 30))}'s answer is` : "This answer is";
    note.value = result.review?.note ?? "";
    for (const button of buttons) button.ariaPressed = labelOf(result) === button.value;
  }
  return { node, note, show, keys: { g: () => mark("good"), b: () => mark("bad"), n: () => note.focus() } };
}

// A line as results.jsonl has it. A call's arguments are JSON already, and parsing would round numbers.
function labelLine({ suite, id, model, output, retrieved, trace, review: own }) {
  const line = JSON.stringify({ suite, id, model, output, ...own, retrieved, trace });
  return `${line.replace(/"arguments":("(?:[^"\\]|\\.)*")/g, (_, text) => `"arguments":${JSON.parse(text).replaceAll("\n", "")}`)}\n`;
}

// The count of labels, and the button that downloads them.
function labelSummary(runId, results) {
  const reviewed = () => results.filter((result) => result.review);
  const onclick = () => {
    const href = URL.createObjectURL(new Blob(reviewed().map(labelLine), { type: "application/jsonl" }));
    el("a", { href, download: `labels-${runId}.jsonl` }).click();
  };
  const [text, button] = [el("span.quiet"), el("button", { onclick }, "Download labels")];
  const draw = () => {
    const marked = results.filter(labelOf).length;
    const warning = labels.kept ? "" : ". This browser will not keep them: download them before you leave.";
    text.textContent = marked ? `${plural(marked, "answer")} marked${warning}` : "Open a case to mark its answer good or bad.";
    button.hidden = !reviewed().length;
  };
  addEventListener("labelled", draw);
  draw();
  return el("p.chips.labels", text, button);
}
