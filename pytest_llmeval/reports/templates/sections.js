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
    !applies ? "does not apply" : check.hard ? "–" : decimal(check.score) + ((check.weight ?? 1) === 1 ? "" : ` × ${check.weight}`),
  ], ...(check.parts ?? []).flatMap((part) => checkRows(part, depth + 1))];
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
  return el(`div.call.${fails.length ? "bad.offending" : failed ? "warning" : "neutral"}`,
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
