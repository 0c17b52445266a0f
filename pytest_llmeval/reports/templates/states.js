// The state of a result, and its badges.

// Each with its sign and tone, the worst first.
const STATES = {
  error: ["!", "bad"],
  failed: ["✗", "bad"],
  missed: ["✗", "warning"],
  accepted: ["✗", "warning"],
  xfailed: ["✗", "warning"],
  absent: ["–", "neutral"],
  unchecked: ["?", "neutral"],
  skipped: ["–", "neutral"],
  passed: ["✓", "good"],
};

const isChecked = (result) => result.status === "passed" || result.status === "failed";
// A case with no check is skipped, but its answer is there to be read and labelled.
const hasAnswer = (result) => isChecked(result) || (result.status === "skipped" && result.output !== "");
const isRight = (result) => result.status === "passed" && !result.missed;
const isFlaky = ({ samples, flaky }) => flaky || samples?.some((sample) => sample.passed !== samples[0].passed);
const promptOf = (result) => result.messages.findLast((message) => message.role === "user")?.content ?? "";
const tick = (passed) => el(`span.badge.${passed ? "good" : "bad"}`, { ariaLabel: passed ? "passed" : "failed", role: "img" }, passed ? "✓" : "✗");

function stateOf(result) {
  if (result.status === "skipped" && hasAnswer(result)) return "unchecked";
  if (result.missed && !result.failing) return "missed";
  if (result.status !== "failed" || result.failing) return result.status;
  if (result.xfail != null) return "xfailed";
  return result.accepted ? "accepted" : "failed";
}

function changeBadge({ change, accepted, failing }) {
  if (accepted && !change) return el("span.badge.warning", { title: "The baseline accepts this failure." }, "accepted");
  return change && change.change !== "error" && el(`span.badge.${failing ? "bad" : change.tone}`, change.titles[0]);
}

// A button with the result's sign and score. What it stands in takes the click.
function resultButton(result) {
  const state = stateOf(result);
  const [sign, tone] = STATES[state];
  return el(`button.badge.${tone}`, { ariaLabel: `${result.id}, ${result.model}: ${state}`, title: state },
    `${sign} ${result.score == null ? state : decimal(result.score)}`);
}
