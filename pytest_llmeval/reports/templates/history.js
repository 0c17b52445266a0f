// The baseline's figures over its git log, with this run as the last point.

const SERIES_COLOURS = 6;
const MOST_METRICS = 12;
const TREND = { width: 520, height: 130, left: 44, right: 12, top: 10, bottom: 22 };

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return node;
}

const commitName = ({ hash, date }) => (date ? hash.slice(0, 7) : hash);

// One line for each model. `pick` gives the value from a model's figures, if it has one.
function trendChart(title, points, names, pick, format) {
  const lines = names.map((name) => points.flatMap((point, place) => {
    const figures = point.models.find((own) => own.model === name);
    const value = figures && pick(figures);
    return value == null ? [] : [{ place, value }];
  }));
  const values = lines.flat().map(({ value }) => value);
  if (values.length < 2) return null;
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const { width, height, left, right, top, bottom } = TREND;
  const x = (place) => left + (place / (points.length - 1)) * (width - left - right);
  const y = (value) => top + (high > low ? (high - value) / (high - low) : 0.5) * (height - top - bottom);
  const label = (text, at, level, anchor) => svg("text", { x: at, y: level, "text-anchor": anchor }, text);
  const levels = [...new Set([low, high])].flatMap((value) => [
    svg("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }), label(format(value), left - 8, y(value) + 4, "end")]);
  const drawn = lines.map((line, series) => svg("g", { class: `series-${series % SERIES_COLOURS}` },
    svg("polyline", { points: line.map(({ place, value }) => `${x(place)},${y(value)}`).join(" ") }),
    ...line.map(({ place, value }) => {
      const { commit } = points[place];
      const about = [`${names[series]}: ${format(value)}`, commitName(commit), commit.date, commit.subject];
      return svg("circle", { cx: x(place), cy: y(value), r: 4 }, svg("title", {}, about.filter(Boolean).join(" · ")));
    })));
  const ends = [[0, "start"], [points.length - 1, "end"]].map(([place, anchor]) =>
    label(points[place].commit.date || points[place].commit.hash, x(place), height - 2, anchor));
  const said = lines.map((line, series) => `${names[series]}: ${line.map(({ value }) => format(value)).join(", ")}`);
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}. ${said.join(". ")}` };
  return el("figure.trend", el("figcaption.quiet", title), svg("svg", attributes, ...levels, ...drawn, ...ends));
}

function drawHistory(section, { history, models }) {
  if (!history.length) return;
  // A lone model is one line, whatever it has been named. The gate compares it in the same way.
  const lone = models.length === 1 && history.every((point) => point.models.length < 2);
  const points = history.map((point) => (lone ? { ...point, models: point.models.map((own) => ({ ...own, model: models[0] })) } : point));
  const figures = points.flatMap((point) => point.models);
  const names = [...new Set([...models, ...figures.map((own) => own.model)])];
  const titleOf = (metric) => `${metric.name} in ${metric.suite}`;
  const metrics = [...new Set(figures.flatMap((own) => own.metrics.map(titleOf)))].slice(0, MOST_METRICS);
  const legend = names.map((name, series) => el("span", el(`i.series-${series % SERIES_COLOURS}`), name));
  section.hidden = false;
  section.append(el("p.legend", { hidden: names.length < 2 }, legend), el("div.columns",
    trendChart("Pass rate", points, names, (own) => own.passed / own.cases, percent),
    trendChart("Mean score", points, names, (own) => own.score, decimal),
    metrics.map((title) => trendChart(title, points, names, (own) => own.metrics.find((metric) => titleOf(metric) === title)?.value, decimal))));
}
