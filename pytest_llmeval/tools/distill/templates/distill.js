// The diff of two rounds. Choices live in the address, so that they outlast a reload.

const RELOAD_MS = 5000;

// `diffs[later][earlier]` leads from the earlier of two texts to the later.
function drawDiff(texts, diffs, from, to) {
  const [oldText, newText] = [texts[from].text, texts[to].text];
  const rows = diffRows(oldText, newText, diffs[Math.max(from, to)][Math.min(from, to)], from > to);
  const cells = rows.flatMap(([left, right, changed]) => [left, right].map((side) => el(changed ? "pre.changed" : "pre", side)));
  byId("diff").replaceChildren(...(oldText === newText ? [el("p.quiet", "The texts are the same.")] : []), ...cells);
}

function offerRounds({ best, texts, diffs }) {
  const choices = new URLSearchParams(location.hash.slice(1));
  const menus = [byId("left"), byId("right")];
  const draw = () => drawDiff(texts, diffs, ...menus.map((menu) => menu.selectedIndex));
  menus.forEach((menu, side) => {
    menu.append(...texts.map(({ id, label }) => el("option", { value: id }, label)));
    const chosen = choices.get(menu.id);
    menu.value = texts.some(({ id }) => id === chosen) ? chosen : String(side ? best : 1);
    menu.onchange = () => {
      choices.set(menu.id, menu.value);
      history.replaceState(null, "", `#${choices}`);
      draw();
    };
  });
  draw();
}

if (byId("diff")) offerRounds(JSON.parse(byId("data").textContent));
// A page that is opened from disk may fetch nothing, but it may load itself again.
if (byId("running")) setTimeout(() => location.reload(), RELOAD_MS);
