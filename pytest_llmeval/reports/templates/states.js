// The state of a result, and its badges.

// Each with its sign and tone, the worst first.
const STATES = {
  error: ["!", "bad"],
  failed: ["✗", "bad"],
  accepted: ["✗", "warning"],
  xfailed: ["✗", "warning"],
  absent: ["–", "neutral"],
  unchecked: ["?", "neutral"],
  skipped: ["–", "neutral"],
  passed: ["✓", "good"],
};

const CHANGE_TONES = {
  bad: ["error", "hard_fail", "regressed", "new_failure", "lost"],
  warning: ["drift", "flaky", "worse", "checks_changed", "newly_xfail", "newly_xfailed", "still_failing"],
  good: ["fixed"],
};

const isChecked = (result) => result.status === "passed" || result.status === "failed";
// A case with no check is skipped, but its answer is there to be read and labelled.
const hasAnswer = (result) => isChecked(result) || (result.status === "skipped" && result.output !== "");
const isFlaky = ({ samples, flaky }) => flaky || samples?.some((sample) => sample.passed !== samples[0].passed);
const promptOf = (result) => result.messages.findLast((message) => message.role === "user")?.content ?? "";
const changeTone = (change) => Object.keys(CHANGE_TONES).find((tone) => CHANGE_TONES[tone].includes(change)) ?? "neutral";
const tick = (passed) => el(`span.badge.${passed ? "good" : "bad"}`, { ariaLabel: passed ? "passed" : "failed", role: "img" }, passed ? "✓" : "✗");

function stateOf(result) {
  if (result.status === "skipped" && hasAnswer(result)) return "unchecked";
  if (result.status !== "failed" || result.failing) return result.status;
  if (result.xfail != null) return "xfailed";
  return result.accepted ? "accepted" : "failed";
}

function changeBadge({ change, accepted, failing }) {
  if (accepted && !change) return el("span.badge.warning", { title: "The baseline accepts this failure." }, "accepted");
  return change && change.change !== "error" && el(`span.badge.${failing ? "bad" : changeTone(change.change)}`, change.title);
}

// A button with the result's sign and score.
function resultButton(result, onclick) {
  const state = stateOf(result);
  const [sign, tone] = STATES[state];
  return el(`button.badge.${tone}`, { ariaLabel: `${result.id}, ${result.model}: ${state}`, title: state, onclick },
    `${sign} ${result.score == null ? state : decimal(result.score)}`);
}
