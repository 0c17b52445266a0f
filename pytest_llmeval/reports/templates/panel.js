// The panel of one case.

// To show more, add a title and a function of the result. A section that gives nothing is left out.
const PANEL_SECTIONS = [
  ["Error", (result) => result.error && el("pre.bad", result.error)],
  ["Against the baseline", baselineSection],
  ["Checks", checksSection],
  ["Not run", notRunSection],
  ["Conversation", conversationSection],
  ["Files written", filesSection],
  ["Reference answers", (result) => result.targets?.map((target) => el("pre", target))],
  ["Samples", samplesSection],
  ["Routing", routingSection],
  ["About", aboutSection],
];

const STATES = {
  error: ["!", "bad"],
  failed: ["✗", "bad"],
  xfailed: ["✗", "warning"],
  absent: ["–", "neutral"],
  skipped: ["–", "neutral"],
  passed: ["✓", "good"],
};

const stateOf = (result) => (result.status === "failed" && result.xfail != null ? "xfailed" : result.status);
const isChecked = (result) => result.status === "passed" || result.status === "failed";
const tick = (passed) => el(`span.badge.${passed ? "good" : "bad"}`, { ariaLabel: passed ? "passed" : "failed", role: "img" }, passed ? "✓" : "✗");
const turn = (role, text, kind = "plain") => el(`div.turn.${kind}`, el("span.quiet", role), el("pre", text));

function changeTone(change) {
  if (["error", "hard_fail", "regressed", "new_failure", "lost"].includes(change)) return "bad";
  return { fixed: "good", drift: "warning", newly_xfail: "warning" }[change] ?? "neutral";
}

function changeBadge({ change }) {
  return change && change.change !== "error" && el(`span.badge.${changeTone(change.change)}`, change.title);
}

function baselineSection(result) {
  const { change } = result;
  if (change?.score_before == null) return null;
  const compared = isChecked(result);
  const rows = change.diff && diffRows(change.output_before, result.output, change.diff);
  const [before, now] = rows ? [0, 1].map((side) => rows.map((row) => row[side])) : [change.output_before, result.output];
  return [
    el("div.columns.pair", before != null && turn("before", before), compared && turn("now", now)),
    facts([
      ["Score", `${decimal(change.score_before)} → ${decimal(result.score)}`],
      ["Flipped", change.flipped?.join(", ")],
      ["Changed since", compared && (change.changed?.join(", ") || "nothing")],
    ]),
  ];
}

function checksSection({ checks }) {
  return checks.length && table(["", "Check", "Evidence", "Score"], checks.flatMap((check) => checkRows(check, 0)), 3);
}

// Below a rubric come its criteria, or its tracks and their dimensions.
function checkRows(check, depth) {
  const applies = check.hard || check.weight !== 0;
  const badge = (text) => text && [" ", el("span.badge.neutral", text)];
  return [[
    applies ? tick(check.passed) : el("span.badge.neutral", "–"),
    [el(`code.depth-${depth}`, check.name === "metric" ? check.subject : check.name), check.turn && el("div.quiet", `turn ${check.turn}`)],
    el("div.evidence", check.detail, badge(check.dimension), badge(check.tag)),
    !applies ? "does not apply" : check.hard ? "–" : decimal(check.score) + ((check.weight ?? 1) === 1 ? "" : ` × ${check.weight}`),
  ], ...(check.parts ?? []).flatMap((part) => checkRows(part, depth + 1))];
}

function notRunSection({ not_run }) {
  return not_run && [...new Set(not_run.map(({ why }) => why))].map((reason) => [
    el("p.quiet", `Since ${reason}:`),
    el("p.chips", not_run.filter(({ why }) => why === reason).map(({ check }) => el("code.badge.warning", check))),
  ]);
}

function conversationSection(result) {
  const role = result.stop_reason === "length" ? "answer, cut off by the length limit" : "answer";
  const said = (messages) => messages.map((message) => turn(message.role, message.content));
  if (result.trace) return [said(opening(result)), tracedTurns(result, role)];
  const turns = said(result.messages);
  if (isChecked(result) || result.output) turns.push(turn(role, result.output, "answer"));
  return turns.length && turns;
}

// The messages before the trace begins. After an error, they end with its first prompt.
function opening({ messages, trace }) {
  const start = messages.length - 2 * trace.turns.length + 1;
  return messages.slice(0, messages[start]?.content === trace.turns[0].prompt ? start : -1);
}

function tracedTurns({ trace, answered_model }, lastRole) {
  const { turns } = trace;
  const calls = turns.flatMap((one) => one.tool_calls);
  return [
    turns.map((one, place) => {
      const role = place < turns.length - 1 ? "answer" : answered_model == null ? "answer, as far as it got" : lastRole;
      return [
        turn(turns.length > 1 ? `user, turn ${place + 1}` : "user", one.prompt),
        one.tool_calls.map(toolCall),
        turn(`${role} · ${duration(one.latency_ms)}`, one.answer, "answer"),
      ];
    }),
    el("p.quiet", `${plural(calls.length, "tool call")}; the model spoke ${plural(trace.turn_count, "time")}.`),
  ];
}

function toolCall(call) {
  const failed = call.error != null;
  const shown = (value) => {
    if (typeof value === "string") return value;
    const line = JSON.stringify(value);
    return line.length > 160 ? JSON.stringify(value, null, 2) : line;
  };
  return el(`div.call.${failed ? "bad" : "neutral"}`,
    el("code", call.name),
    facts([
      ["arguments", el("pre", shown(call.arguments ?? {}))],
      [failed ? "error" : "result", el("pre", shown(call.error ?? call.result ?? null))],
    ]));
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

function samplesSection({ samples, min_passes }) {
  return samples && [
    el("p", `${samples.filter((sample) => sample.passed).length} of ${samples.length} passed; ${min_passes} must.`),
    table(["", "Answer", "Score"], samples.map((sample) => [tick(sample.passed), el("div.text", sample.output), decimal(sample.score)]), 2),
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
    ["Tokens", usage && `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`],
    ["Cost", result.cost != null && dollars(result.cost)],
    ["Metadata", result.metadata && el("pre", JSON.stringify(result.metadata, null, 2))],
  ]);
}

// The arrow keys and buttons step through `results`.
function openPanel(results, place) {
  const [panel, result] = [byId("panel"), results[place]];
  const step = (by) => results[place + by] && openPanel(results, place + by);
  const close = el("button", { onclick: () => panel.close() }, "Close");
  const state = stateOf(result);
  const sections = PANEL_SECTIONS.map(([title, draw]) => {
    const content = draw(result);
    return content && el("section", el("h3", title), content);
  });
  panel.replaceChildren(el("article",
    el("header",
      el("div", el("span.quiet", `${result.suite} · ${result.model}`), el("h2", { id: "panel-title" }, result.id)),
      el("button", { ariaLabel: "Previous", disabled: !place, onclick: () => step(-1) }, "←"),
      el("button", { ariaLabel: "Next", disabled: !results[place + 1], onclick: () => step(1) }, "→"),
      close),
    el("p.chips", el(`span.badge.${STATES[state][1]}`, state), changeBadge(result),
      result.score != null && el("span.quiet", `score ${decimal(result.score)}`),
      result.checks.flatMap((check) => check.parts ?? []).filter((part) => part.parts).map(({ name, score }) => el("span.quiet", `· ${name} ${decimal(score)}`))),
    sections));
  panel.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.shiftKey) step(by);
  };
  panel.onclick = (event) => event.target === panel && panel.close();
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  close.focus();
}
