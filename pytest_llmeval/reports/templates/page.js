// What all pages share: elements, figures, diffs and the theme.

"use strict";

// Elements and figures. Text reaches the page only through `el`, which never parses markup.

const UNSEEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function visible(text) {
  return text.replace(UNSEEN, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

// `el("td.quiet", {title: "..."}, "text", child, [more])`. Children that are false or empty drop out.
function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) node.append(part);
    else if (typeof part === "string") node.append(visible(part));
    else if (part && typeof part === "object") Object.assign(node, part);
  }
  return node;
}

function table(header, rows, textColumns = 1) {
  const cell = (tag) => (content, column) => el(column < textColumns ? tag : `${tag}.figure`, content);
  return el("div.scroll", el("table",
    el("thead", el("tr", header.map(cell("th")))),
    el("tbody", rows.map((row) => el("tr", row.map(cell("td")))))));
}

function facts(pairs) {
  return el("dl", pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)]));
}

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const decimal = (number) => number?.toFixed(2) ?? "–";
const clip = (text, most) => (text.length > most ? `${text.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…` : text);

// Never 100% or 0% when it is not.
function percent(share) {
  if (share == null) return "–";
  const whole = Math.round(share * 100);
  return `${share > 0 && share < 1 ? Math.min(Math.max(whole, 1), 99) : whole}%`;
}

function duration(ms) {
  if (ms == null) return "–";
  return ms < 10000 ? `${ms.toFixed(0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function dollars(amount) {
  if (amount == null) return "unknown";
  if (amount >= 1) return `$${amount.toFixed(2)}`;
  return amount ? `$${amount.toFixed(amount >= 0.001 ? 4 : 6)}` : "$0";
}

// A browser may refuse storage, or have no room. Gives whether `use` worked.
function withStorage(use) {
  try {
    use(localStorage);
    return true;
  } catch {
    return false;
  }
}

// The colours follow the system, until the button overrides that. The browser keeps the choice.
function followTheme() {
  const { style } = document.documentElement;
  withStorage((storage) => (style.colorScheme = storage.getItem("llmeval theme") ?? ""));
  byId("theme")?.addEventListener("click", () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
    withStorage((storage) => storage.setItem("llmeval theme", style.colorScheme));
  });
}
followTheme();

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
