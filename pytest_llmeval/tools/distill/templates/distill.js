// The diff of two rounds. Choices live in the address, so that they outlast a reload.

const RELOAD_MS = 5000;
const MOST_LINE_PAIRS = 16e6;

// Runs of lines as [left, right, changed], so that the two sides stay level.
function alignedBlocks(oldText, newText) {
  const [before, after] = [oldText.split("\n"), newText.split("\n")];
  if (before.length * after.length > MOST_LINE_PAIRS) return [[before, after, true]];
  const same = (i, j) => before[i] === after[j] && before[i].trim() !== "";
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const blocks = [];
  const add = (left, right, changed) => {
    if (blocks.at(-1)?.[2] !== changed) blocks.push([[], [], changed]);
    blocks.at(-1)[0].push(...left);
    blocks.at(-1)[1].push(...right);
  };
  let [i, j] = [0, 0];
  while (i < before.length || j < after.length) {
    const both = i < before.length && j < after.length;
    if (both && before[i] === after[j]) add([before[i++]], [after[j++]], false);
    else if (both ? common[i + 1][j] >= common[i][j + 1] : i < before.length) add([before[i++]], [], true);
    else add([], [after[j++]], true);
  }
  return blocks;
}

function drawDiff(oldText, newText) {
  const cells = alignedBlocks(oldText, newText).flatMap(([left, right, changed]) => {
    const sides = [left, right].map((lines) => lines.map((line) => `${line}\n`).join(""));
    return changed ? wordDiff(...sides).map((side) => el("pre.changed", side)) : sides.map((side) => el("pre", side));
  });
  byId("diff").replaceChildren(...(oldText === newText ? [el("p.quiet", "The texts are the same.")] : []), ...cells);
}

function main() {
  const { running, best, texts } = JSON.parse(byId("data").textContent);
  const choices = new URLSearchParams(location.hash.slice(1));
  const choose = (name, value) => {
    choices.set(name, value);
    history.replaceState(null, "", `#${choices}`);
  };
  const { style } = document.documentElement;
  style.colorScheme = choices.get("theme") ?? "";
  byId("theme").onclick = () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    choose("theme", (style.colorScheme = dark ? "light" : "dark"));
  };
  if (texts.length) {
    const menus = [byId("left"), byId("right")];
    const draw = () => drawDiff(...menus.map((menu) => texts[menu.selectedIndex].text));
    menus.forEach((menu, side) => {
      menu.append(...texts.map(({ id, label }) => el("option", { value: id }, label)));
      const chosen = choices.get(menu.id);
      menu.value = texts.some(({ id }) => id === chosen) ? chosen : String(side ? best : 1);
      menu.onchange = () => (choose(menu.id, menu.value), draw());
    });
    draw();
  }
  // A page that is opened from disk may fetch nothing, but it may load itself again.
  if (running) setTimeout(() => location.reload(), RELOAD_MS);
}

main();
