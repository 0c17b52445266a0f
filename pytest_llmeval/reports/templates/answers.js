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
