// The open case, the search and the filters live in the address, so that links, reload and Back work.

const address = () => new URLSearchParams(location.hash.slice(1));
const caseName = ({ suite, id }) => `${suite}::${id}`;
const linkTo = (result) => ({ case: caseName(result), answer: result.model });

function onAddress(draw) {
  addEventListener("popstate", draw);
  draw();
}

// An empty value leaves the address. With `replace`, Back skips this step.
function go(values, { replace = false, from = address() } = {}) {
  const kept = Object.entries({ ...Object.fromEntries(from), ...values }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(kept)}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

const goAfresh = (values) => go(values, { from: [] });
