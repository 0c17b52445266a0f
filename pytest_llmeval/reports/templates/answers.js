// Draws a case's answers: each once, beside the baseline's or the other models', and folded if long.

const FOLD_CHARACTERS = 800;
const FOLD_LINES = 12;
const AROUND_A_CHANGE = 80;
// Its two ends, each up to a space if one is near, and its middle.
const LONG_STRETCH = new RegExp(`^(.{${AROUND_A_CHANGE}}\\S{0,20})(.*)((?<=\\s).{${AROUND_A_CHANGE},${AROUND_A_CHANGE + 20}}|.{${AROUND_A_CHANGE + 21}})$`, "su");

// `content` is the text with its marks, if it has any.
function longText(text, content = text) {
  const pre = el("pre", content);
  const shown = pre.textContent;
  if (shown.length <= FOLD_CHARACTERS && shown.split("\n").length <= FOLD_LINES) return pre;
  const more = `Show all ${count(text.length)} characters`;
  const onclick = ({ target }) => {
    target.textContent = pre.classList.toggle("folded") ? more : "Show less";
    for (const gap of pre.querySelectorAll(".gap")) gap.click();
  };
  pre.classList.add("folded");
  return [pre, el("button.link", { onclick }, more)];
}

function turn(role, text, kind = "plain", content = text) {
  return el(`div.turn.${kind}`, el("span.quiet", role), longText(text, content));
}

// One side of a diff, in which a button stands for each long stretch that did not change.
function withGaps(pieces) {
  return pieces.map((piece) => {
    const parts = typeof piece === "string" && piece.length > 4 * AROUND_A_CHANGE && LONG_STRETCH.exec(piece);
    if (!parts) return piece;
    const [, head, hidden, tail] = parts;
    const onclick = ({ target }) => target.replaceWith(visible(hidden));
    return [head, el("button.gap", { onclick }, `${count(hidden.length)} unchanged characters`), tail];
  });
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
  const [[before, now]] = diffRows(change.output_before, output, [change.diff]);
  return el("div.pair", turn("in the baseline", change.output_before, "before", withGaps(before)), turn(role, output, "answer", marked ?? withGaps(now)));
}

// The end of the conversation. `choose` opens another model's result.
function finalAnswer(result, role, choose) {
  const { results } = result.row;
  const answer = (one, name) => (isChecked(one) || one.output) && beforeAndNow(one, name);
  if (results.length === 1) return answer(result, role);
  return el("div.answers", results.map((one, place) => el(one === result ? "div.chosen" : "div",
    el("p.chips", place < 9 && el("kbd", String(place + 1)), el("strong", one.model), resultButton(one, () => choose(one)), changeBadge(one), labelBadge(one)),
    answer(one, one === result ? role : answerRole(one)) || el("p.quiet", clip(one.error ?? one.skip ?? "", 200)))));
}

function answerRole({ stop_reason: reason }) {
  if (reason === "length") return "answer, cut off by the length limit";
  return !reason || reason === "stop" ? "answer" : `answer, with the stop reason ${reason}`;
}
