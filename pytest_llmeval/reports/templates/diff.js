// Two answers, word by word. It is worked out when a case is opened, so that no run pays for it.

const WORD = /\s+|[\u3040-\u30ff\u3400-\u9fff]|(?:(?![\u3040-\u30ff\u3400-\u9fff])[\p{L}\p{M}\p{N}])+|./gsu;
const MOST_WORDS = 2000;

function words(text) {
  const found = text.match(WORD) ?? [];
  return found.length > MOST_WORDS ? [...found.slice(0, MOST_WORDS), found.slice(MOST_WORDS).join("")] : found;
}

// The old answer with its lost words marked, and the new one with its added words marked.
function wordDiff(oldText, newText) {
  const [before, after] = [words(oldText), words(newText)];
  const same = (i, j) => before[i] === after[j] && before[i].trim() !== "";
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [[], []];
  let [i, j, gone, come] = [0, 0, "", ""];
  const flush = () => {
    left.push(gone === come ? gone : marked("del", gone));
    right.push(gone === come ? come : marked("ins", come));
    gone = come = "";
  };
  while (i < before.length && j < after.length) {
    if (same(i, j)) {
      flush();
      left.push(before[i++]);
      right.push(after[j++]);
    } else if (common[i + 1][j] >= common[i][j + 1]) gone += before[i++];
    else come += after[j++];
  }
  gone += before.slice(i).join("");
  come += after.slice(j).join("");
  flush();
  return [left, right];
}

function marked(tag, text) {
  const [start, end] = [text.length - text.trimStart().length, text.trimEnd().length];
  return start < end ? [text.slice(0, start), el(tag, text.slice(start, end)), text.slice(end)] : text;
}
