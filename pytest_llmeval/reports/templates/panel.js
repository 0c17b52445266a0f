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

// The sections of a case's panel.

// To show more, add a title and a function of the result. A section that gives nothing is left out.
const PANEL_SECTIONS = [
  ["Error", (result) => result.error && el("div.bad", longText(result.error))],
  ["Checks", checksSection],
  ["Calls at fault", offendingSection],
  ["Not run", notRunSection],
  ["Against the baseline", baselineSection],
  ["Conversation", conversationSection],
  ["Model calls", modelCallsSection],
  ["Reference answers", (result) => result.targets?.map((target) => longText(target))],
  ["Retrieved passages", (result) => passages(result.retrieved)],
  ["Context given in the case", (result) => passages(result.context)],
  ["Files written", filesSection],
  ["Samples", samplesSection],
  ["Routing", routingSection],
  ["About", aboutSection],
];

const MOST_CHECKS_UNFOLDED = 4;
const MOST_CALLS_AT_FAULT = 2;

function baselineSection(result) {
  const { change } = result;
  if (result.accepted && !change) return el("p", "The baseline accepts this failure, so it does not fail the run.");
  if (change?.score_before == null) return null;
  const compared = isChecked(result);
  return [
    facts([
      ["Changed since", compared && (change.changed?.join(", ") || "nothing")],
      ["Score", compared && `${decimal(change.score_before)} → ${decimal(result.score)}`],
      ["Answer", compared && !change.diff && "the same"],
      ["Cost", change.cost !== change.cost_before && change.cost_before != null && `${dollars(change.cost_before)} → ${dollars(change.cost)}`],
      ["Tokens", change.tokens != null && change.tokens_before != null && change.tokens !== change.tokens_before && `${count(change.tokens_before)} → ${count(change.tokens)}`],
      ["Tools called", change.tool_change],
      ["Also", change.titles.slice(1).join(", ")],
      ["Renamed from", change.renamed_from],
      ["Fresh samples", result.confirmations?.map((sample) => (sample.passed ? "✓" : "✗")).join(" ")],
      ["Newly failing", change.flipped?.join(", ")],
    ]),
  ];
}

// The names of the failed checks that blame a tool call.
const checksAgainst = ({ checks }, place) => checks.filter(({ passed, calls }) => !passed && calls?.includes(place)).map(({ name }) => name);

// In a long conversation they would be below the first screen, so they are shown here too.
function offendingSection(result) {
  const blamed = result.checks.map(({ passed, calls = [] }) => (passed ? [] : calls));
  const places = [...new Set([...blamed.flatMap((own) => own.slice(0, 1)), ...blamed.flat()])];
  const calls = result.trace?.turns.flatMap((one) => one.tool_calls) ?? [];
  const shown = places.filter((place) => calls[place]).slice(0, MOST_CALLS_AT_FAULT);
  return shown.length && [
    shown.map((place) => toolCall(calls[place], checksAgainst(result, place), `call ${place + 1} of ${calls.length}`)),
    places.length > shown.length && el("p.quiet", `And ${count(places.length - shown.length)} more, marked below.`),
  ];
}

// Of many checks, those that passed are folded, so that the answer stays on the first screen.
function checksSection({ checks }) {
  const rowsOf = (some) => some.flatMap((check) => checkRows(check, 0));
  const draw = (some) => some.length && el("div.checks", table(["", "Check", "Evidence", "Score"], rowsOf(some), 3));
  const passed = checks.filter((check) => check.passed);
  const all = rowsOf(checks);
  if (all.length <= MOST_CHECKS_UNFOLDED || !passed.length) return draw(checks);
  return [draw(checks.filter((check) => !check.passed)), el("details", el("summary", `${plural(passed.length, "check")} passed`), draw(passed))];
}

// Below a rubric come its criteria, or its tracks and their dimensions.
function checkRows(check, depth) {
  const applies = check.hard || check.weight !== 0;
  const badge = (text) => text && [" ", el("span.badge.neutral", text)];
  return [[
    applies ? tick(check.passed) : el("span.badge.neutral", "–"),
    [el(`code.depth-${depth}`, check.name === "metric" ? check.subject : check.name), check.turn && el("div.quiet", `turn ${check.turn}`)],
    el("div.evidence", evidence(check), badge(check.dimension), badge(check.tag)),
    applies ? weightedScore(check) : "does not apply",
  ], ...(check.parts ?? []).flatMap((part) => checkRows(part, depth + 1))];
}

function weightedScore({ hard, score, weight = 1 }) {
  if (hard) return "–";
  return weight === 1 ? decimal(score) : `${decimal(score)} × ${weight}`;
}

// A check that quotes the answer is shown in full, line by line.
function evidence({ detail = "", quotes }) {
  if (quotes) return el("span.quoted", detail);
  return el("span", { title: detail.length > FOLD_CHARACTERS ? visible(detail) : "" }, clip(detail, FOLD_CHARACTERS));
}

function notRunSection({ not_run }) {
  return not_run && [...new Set(not_run.map(({ why }) => why))].map((reason) => [
    el("p.quiet", `Since ${reason}:`),
    el("p.chips", not_run.filter(({ why }) => why === reason).map(({ check }) => el("code.badge.warning", check))),
  ]);
}

function conversationSection(result, choose) {
  // A variant may have a system prompt or a template of its own. Equal messages are one object.
  const isOwn = (message) => result.row.results.some(({ messages }) => messages.length && !messages.includes(message));
  const said = (messages) => messages.map((message) => turn(isOwn(message) ? `${message.role}, for ${result.model}` : message.role, message.content, message.role));
  const varied = result.varied_prompt != null && turn(`user, as sent for ${result.model}`, result.varied_prompt);
  if (result.trace) return [said(opening(result)), tracedTurns(result, choose, varied)];
  const answer = finalAnswer(result, answerRole(result), choose);
  const lost = !isChecked(result) && result.change?.output_before != null && turn("in the baseline", result.change.output_before, "before");
  return (result.messages.length || answer || lost) && [said(result.messages), varied, answer, lost];
}

// The messages before the trace begins. After an error, they end with its first prompt.
function opening({ messages, trace }) {
  const start = messages.length - 2 * trace.turns.length + 1;
  return messages.slice(0, messages[start]?.content === trace.turns[0].prompt ? start : -1);
}

function tracedTurns(result, choose, varied) {
  const { turns, turn_count } = result.trace;
  const calls = turns.flatMap((one) => one.tool_calls);
  const answer = (one, isLast) => {
    const took = ` · ${duration(one.latency_ms)}`;
    if (!isLast) return turn(`answer${took}`, one.answer, "answer", withQuotes(one.answer, result.checks));
    if (hasAnswer(result)) return finalAnswer(result, answerRole(result) + took, choose);
    const role = result.answered_model == null ? "answer, as far as it got" : "answer";
    return [turn(role + took, one.answer, "answer"), result.row.results.length > 1 && finalAnswer(result, "answer", choose)];
  };
  return [
    turns.map((one, place) => [
      turn(turns.length > 1 ? `user, turn ${place + 1}` : "user", one.prompt),
      place === 0 && varied,
      one.tool_calls.map((call) => toolCall(call, checksAgainst(result, calls.indexOf(call)))),
      answer(one, place === turns.length - 1),
    ]),
    el("p.quiet", `${plural(calls.length, "tool call")}; the model spoke ${plural(turn_count, "time")}.`),
    result.goal != null && turn(`the simulated user's goal${{ true: ", met in its own view", false: ", not met" }[result.goal_met] ?? ""}`, result.goal, "system"),
  ];
}

// Its arguments and result arrive as JSON text, since JavaScript would round a long number.
function toolCall(call, fails, note) {
  const failed = call.error != null;
  const outcome = call.error ?? (call.result.startsWith('"') ? JSON.parse(call.result) : call.result);
  const tone = failed ? "warning" : "neutral";
  return el(`div.call.${fails.length ? "bad.offending" : tone}`,
    el("p.chips", el("code", call.name), [...new Set(fails)].map((name) => el("span.badge.bad", `✗ ${name}`)), note && el("span.quiet", note)),
    facts([["arguments", el("pre", call.arguments)], [failed ? "error" : "result", el("pre", outcome)]]));
}

// Each call in a line, which opens on what the call before it had not been sent, and on the reply.
function modelCallsSection({ model_calls: calls, change }) {
  const parted = change?.parted_at;
  const lines = calls?.map((call, place) => {
    const earlier = calls[place - 1];
    const isNew = (message) => !earlier?.messages.includes(message) && message.content !== earlier?.text;
    const reply = call.tool_calls.length ? `calls ${call.tool_calls.map(({ name }) => name).join(", ")}` : call.text;
    const figures = [call.usage && tokens(call.usage), call.cost != null && dollars(call.cost), duration(call.latency_ms)];
    return el("details.model-call", { open: place === parted },
      el("summary", el("span.chips", el("strong", `${place + 1}. ${call.model}`), call.replayed && el("span.badge.neutral", "replayed"),
        place === parted && el("span.badge.bad", "parts from the baseline"),
        el(call.error ? "span.badge.bad" : "span.excerpt", clip(call.error ?? reply, 200)), el("span.quiet", figures.filter(Boolean).join(" · ")))),
      call.messages.filter(isNew).map(({ role, content }) => turn(role, content, role === "system" ? role : "plain")),
      call.tools.length && el("details", el("summary", `${plural(call.tools.length, "tool")} offered`), facts(call.tools.map(({ role, content }) => [role, content || "–"]))),
      call.text && turn("reply", call.text, "answer"),
      call.tool_calls.map(({ name, arguments: given }) => turn(`calls ${name}`, given, "answer")));
  });
  return lines && [lines, parted != null && facts([["In the baseline", change.calls_before]])];
}

const tokens = (usage) => `${count(usage.input_tokens ?? 0)} in, ${count(usage.output_tokens ?? 0)} out`;

function passages(list) {
  return list && el("ol.passages", list.map(({ source, text, similarity }) => el("li",
    source && el("code", source), similarity != null && el("span.quiet", ` similarity ${decimal(similarity)}`), text && longText(text))));
}

function filesSection({ files, more_files, judging }) {
  const unseen = new Set(judging?.flatMap((step) => step.unseen ?? []));
  // Results can come from a file, so only what is plainly a picture becomes one.
  const isPicture = (url) => /^data:image\/(png|jpeg|gif|webp);base64,/.test(url ?? "");
  return files && [
    files.map((file) => el("div.call.neutral",
      el("div", el("code", file.path), el("span.quiet", ` ${count(file.size)} bytes`, file.note && `; ${file.note}`)),
      unseen.has(file.path) && el("p.chips", el("span.badge.warning", "the judge was told only its name")),
      file.text && el("pre", file.text),
      isPicture(file.image) && el("div.scroll", el("img", { src: file.image, alt: visible(file.path) })))),
    more_files && el("p.quiet", "It wrote more files than command.max_files."),
  ];
}

function samplesSection({ samples, min_passes, output }) {
  const answer = (sample) => (sample.output === output ? el("span.quiet", "the answer above") : longText(sample.output));
  return samples && [
    el("p", `${samples.filter((sample) => sample.passed).length} of ${samples.length} passed; ${min_passes} must.`),
    el("div.samples", table(["", "Answer", "Score"], samples.map((sample) => [tick(sample.passed), answer(sample), decimal(sample.score)]), 2)),
  ];
}

function routingSection(result) {
  return (result.answered_by || result.steps) && [
    facts([["Answered by", result.answered_by], ["Route", result.route], ["Why", result.why], ["Escalation wanted", result.escalation_wanted]]),
    result.steps && table(["Tier", "Model", "Outcome", "Latency", "Cost"], result.steps.map((step) => [
      step.tier, step.model, step.rejected ?? "accepted", duration(step.latency_ms ?? 0), dollars(step.cost),
    ]), 3),
  ];
}

function aboutSection(result) {
  const { usage } = result;
  return facts([
    ["File", result.line ? `${result.file}:${result.line}` : result.file],
    ["Skipped", result.skip],
    ["Expected to fail", result.xfail],
    ["Least score", result.min_score != null && decimal(result.min_score)],
    ["Category", result.category],
    ["Difficulty", result.difficulty],
    ["Tags", result.tags?.join(", ")],
    ["Answering model", [result.answered_model, result.device].filter(Boolean).join(" on ")],
    ["Latency", result.latency_ms != null && duration(result.latency_ms) + (result.cached ? " (from the cache)" : "")],
    ["Tokens", usage && tokens(usage)],
    ["Cost", result.cost != null && dollars(result.cost)],
    ["Metadata", result.metadata && el("pre", result.metadata)],
  ]);
}

// Draws a case's answers: each once, beside the baseline's or the other models', and folded if long.

const FOLD_CHARACTERS = 800;
const FOLD_LINES = 12;
const AROUND_A_CHANGE = 80;
const LINES_AROUND_A_CHANGE = 3;

const isLong = (text) => text.length > FOLD_CHARACTERS || text.split("\n").length > FOLD_LINES;

// `pieces` is the text with its marks, if it has any. Those are never folded away: what lies between them is.
function longText(text, pieces) {
  if (pieces) return el("pre.marks", isLong(text) ? pieces.map(withGap) : pieces);
  const pre = el("pre", text);
  if (!isLong(text)) return pre;
  const more = `Show all ${count(text.length)} characters`;
  const onclick = ({ target }) => (target.textContent = pre.classList.toggle("folded") ? more : "Show less");
  pre.classList.add("folded");
  return [pre, el("button.link", { onclick }, more)];
}

function turn(role, text, kind = "plain", pieces = undefined) {
  return el(`div.turn.${kind}`, el("span.quiet", role), longText(text, pieces));
}

// A stretch between two marks. If it is long, a button stands for its middle.
function withGap(piece) {
  if (typeof piece !== "string") return piece;
  const ends = [piece.slice(0, AROUND_A_CHANGE).replace(/\s\S{0,20}$|[\ud800-\udbff]$/, ""), piece.slice(-AROUND_A_CHANGE).replace(/^\S{0,20}\s|^[\udc00-\udfff]/, "")];
  const head = ends[0].split("\n").slice(0, LINES_AROUND_A_CHANGE).join("\n");
  const tail = ends[1].split("\n").slice(-LINES_AROUND_A_CHANGE).join("\n");
  const hidden = piece.slice(head.length, piece.length - tail.length);
  if (hidden.length < AROUND_A_CHANGE && hidden.split("\n").length <= LINES_AROUND_A_CHANGE) return piece;
  const onclick = ({ target }) => target.replaceWith(visible(hidden));
  return [head, el("button.gap", { onclick }, `${count(hidden.length)} more characters`), tail];
}

// The text with a mark on each part that a check quotes as being at fault, if it has any.
function withQuotes(text, checks) {
  let pieces = [text];
  for (const { name, quotes = [] } of checks) {
    for (const quote of quotes.filter(Boolean)) {
      const mark = () => el("mark.bad", { title: `fails ${name}` }, quote);
      const split = (piece) => piece.split(quote).flatMap((part, place) => (place ? [mark(), part] : [part]));
      pieces = pieces.flatMap((piece) => (typeof piece === "string" ? split(piece) : [piece]));
    }
  }
  return pieces.length > 1 ? pieces : undefined;
}

// The baseline's answer if it differs, and then this run's.
function beforeAndNow(result, role) {
  const { change, output } = result;
  const marked = withQuotes(output, result.checks);
  if (!change?.diff) return turn(role, output, "answer", marked);
  // A baseline has personal data masked, and so has the copy of this answer that it is compared with.
  const [[before, now]] = diffRows(change.output_before, change.output, [change.diff]);
  const isMasked = change.output !== output;
  return el("div.pair", turn("in the baseline", change.output_before, "before", before), turn(role, output, "answer", marked ?? (isMasked ? undefined : now)));
}

// The end of the conversation. `choose` opens another model's result.
function finalAnswer(result, role, choose) {
  const { results } = result.row;
  const answer = (one, name) => (isChecked(one) || one.output) && beforeAndNow(one, name);
  if (results.length === 1) return answer(result, role);
  // A click anywhere on an answer selects it, so that a label goes where the reader is looking.
  const select = (one) => ({ onclick: () => one !== result && choose(one) });
  return el("div.answers", results.map((one, place) => el(one === result ? "div.chosen" : "div", select(one),
    el("p.chips", place < 9 && el("kbd", String(place + 1)), el("strong", one.model), resultButton(one), changeBadge(one), labelBadge(one)),
    answer(one, one === result ? role : answerRole(one)) || el("p.quiet", clip(one.error ?? one.skip ?? "", 200)))));
}

function answerRole({ stop_reason: reason }) {
  if (reason === "length") return "answer, cut off by the length limit";
  return !reason || reason === "stop" ? "answer" : `answer, with the stop reason ${reason}`;
}
