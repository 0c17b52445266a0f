// Draws a diff that reports/diff.py has worked out.

// For each row of the script: the old side with its lost words marked, the new side with its added
// words marked, and whether the two differ. With `reversed`, the script leads from new to old.
function diffRows(oldText, newText, script, reversed = false) {
  const [gone, come] = reversed ? ["added", "removed"] : ["removed", "added"];
  const side = (text, kind, tag) => {
    const characters = Array.from(text);
    let at = 0;
    return script.map((row) => row.filter(([own]) => own === "same" || own === kind).map(([own, length]) => {
      const piece = characters.slice(at, (at += length)).join("");
      return own === "same" ? piece : marked(tag, piece);
    }));
  };
  const [left, right] = [side(oldText, gone, "del"), side(newText, come, "ins")];
  return script.map((row, place) => [left[place], right[place], row.some(([kind]) => kind !== "same")]);
}

function marked(tag, text) {
  const [start, end] = [text.length - text.trimStart().length, text.trimEnd().length];
  return start < end ? [text.slice(0, start), el(tag, text.slice(start, end)), text.slice(end)] : text;
}
