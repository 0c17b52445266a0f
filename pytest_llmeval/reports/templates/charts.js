// The headline figures, and the cards above the cases.

const MOST_BARS = 12;
const SERIES_COLOURS = 6;

function card(title, ...content) {
  return el("section.card", el("h2", title), content);
}

const range = (estimate, format) => `${format(estimate.low)}–${format(estimate.high)}`;

// A bar on a scale from 0 to 1, with a whisker if the estimate has an interval.
function bar(estimate, series) {
  const track = el("div.track", { ariaHidden: "true" });
  if (!estimate) return track;
  track.appendChild(el(`div.bar.series-${series % SERIES_COLOURS}`)).style.width = `${estimate.value * 100}%`;
  if (estimate.low != null) {
    const { style } = track.appendChild(el("div.whisker"));
    style.left = `${estimate.low * 100}%`;
    style.width = `${(estimate.high - estimate.low) * 100}%`;
  }
  return track;
}

function estimateRow(label, estimate, series, format) {
  const interval = estimate?.low != null && el("span.quiet", ` ${range(estimate, format)}`);
  return [el("span.label", { title: label }, label), bar(estimate, series), el("span.figure", format(estimate?.value), interval)];
}

// One bar for each name and model. `pick` gives a model's [name, value] pairs.
function groupedChart(title, models, pick, row) {
  const own = models.map((model) => new Map(pick(model)));
  const names = [...new Set(own.flatMap((values) => [...values.keys()]))];
  if (!names.length) return null;
  const group = (name) => el("div.group", [...own.keys()].filter((series) => own[series].has(name))
    .map((series, place) => row(place ? "" : name, own[series].get(name), series)));
  const chart = el("div.chart", names.slice(0, MOST_BARS).map(group));
  const showAll = ({ target }) => {
    chart.append(...names.slice(MOST_BARS).map(group));
    target.remove();
  };
  const legend = models.map((model, series) => el("span", el(`i.series-${series % SERIES_COLOURS}`), model.name));
  return card(title, models.length > 1 && el("p.legend", legend), chart,
    names.length > MOST_BARS && el("button", { onclick: showAll }, `Show all ${count(names.length)}`));
}

const latencyOf = (account) => account.latency_without_hits ?? account.latency_with_hits;

function tiles({ name, tally, account, cost }) {
  const tile = (label, value, note) => el("div.card.tile", el("span.quiet", label), el("strong", value), el("span.quiet", note));
  const within = (estimate, format) => (estimate ? `95%: ${range(estimate, format)}` : "nothing was checked");
  const latency = latencyOf(account);
  const errors = tally.errors ? `, ${plural(tally.errors, "error")}` : "";
  return [el("h2.owner", name), el("div.tiles",
    tile("Pass rate", percent(tally.rate?.value), `${count(tally.passed)} of ${count(tally.attempted)}${errors} · ${within(tally.rate, percent)}`),
    tile("Mean score", decimal(tally.score?.value), within(tally.score, decimal)),
    tile("Median latency", duration(latency?.p50), `p95: ${duration(latency?.p95)}`),
    tile("Cost", dollars(cost), "with nothing cached"))];
}

function rankingCard({ finding, models, pairings }, data, showCases) {
  const series = (name) => data.models.findIndex((model) => model.name === name);
  const estimate = (own, format) => [format(own?.value), own && el("div.quiet", range(own, format))];
  const rows = models.map(({ name, tally, account, cost }, place) => [
    `${place + 1}. ${name}`, bar(tally.score, series(name)), estimate(tally.score, decimal), estimate(tally.rate, percent),
    el(tally.errors ? "span.badge.bad" : "span", count(tally.errors)), duration(latencyOf(account)?.p50), dollars(cost),
  ]);
  return card("Ranking", el("p", el("strong", finding)), el("div.ranking", table(["Model", "", "Mean score", "Pass rate", "Errors", "Median latency", "Cost"], rows, 2)),
    el("ul.quiet", pairings.map((pairing) => el("li", pairing))),
    el("p", el("button.link", { onclick: () => showCases({ compare: "verdicts differ" }) }, "Show the cases where their verdicts differ")));
}

function gateCard({ gate, gate_notes, models, accepted }, showCases) {
  const whose = (model) => (models.length > 1 ? `${model}: ` : "");
  const chips = Object.entries(gate.titles).filter(([change]) => gate.counts[change]).map(([change, title]) =>
    el(`button.badge.${changeTone(change)}`, { disabled: change === "not_selected", onclick: () => showCases({ change: title }) },
      `${count(gate.counts[change])} ${title}`));
  const known = accepted.length && el("button.badge.warning", { onclick: () => showCases({ status: "accepted" }) }, plural(accepted.length, "accepted failure"));
  const shifts = gate.shifts.filter((shift) => shift.failed || shift.suite === null).map((shift) => [
    `${whose(shift.model)}${shift.measure} ${shift.suite === null ? "overall" : `in ${shift.suite}`}`,
    shift.before.toFixed(3),
    shift.now.toFixed(3),
    el(shift.failed ? "span.badge.bad" : "span", signed(shift.change.value), shift.failed && " ✗"),
    `${signed(shift.change.low)} to ${signed(shift.change.high)}`,
    shift.p_value.toPrecision(2),
  ]);
  const command = (text) => text && el("code.command", { tabIndex: 0 }, text);
  return card(`Against baseline ${gate.baseline}`,
    el("p.chips", chips.length ? chips : "No case changed its verdict.", known),
    gate.model_changed && el("p", `The model changed from ${gate.model_changed.join(" to ")}.`),
    shifts.length && el("div.shifts", table(["Measure", "Before", "Now", "Change", "95% interval", "p"], shifts), el("p.quiet", gate.shifts_note)),
    el("ul", gate_notes.map((note) => el("li", note))),
    gate.blind_spots.map(([model, spot]) => el("p.quiet", whose(model) + spot)),
    facts([["To rerun", command(gate.rerun)], ["To accept", command(gate.accept) || (gate.cannot_accept && `Not yet. ${gate.cannot_accept}`)]]));
}

function costCard(models) {
  const money = ({ dollars: known, unknown }) => (unknown ? `${known ? `${dollars(known)} + ` : ""}unknown` : dollars(known));
  const rows = models.flatMap((model) => model.account.tiers).map((tier) => [
    `${tier.model} ${tier.tier}`, count(tier.calls), count(tier.usage.input_tokens), count(tier.usage.output_tokens),
    money(tier.spent), count(tier.reused), money(tier.saved),
  ]);
  return rows.length && card("Cost of this run", table(["Model", "Calls", "Tokens in", "Out", "Spent", "Reused", "Saved"], rows));
}

function breakdowns(models) {
  const rates = (dimension) => new Set(models.flatMap((model) => model.groups[dimension].map(([name]) => name))).size > 1
    && groupedChart(`Pass rate by ${dimension}`, models, (model) => model.groups[dimension],
      (label, tally, series) => estimateRow(label, tally?.rate, series, percent));
  const shares = (format) => (label, value, series) => estimateRow(label, value == null ? null : { value }, series, format);
  const counts = (title, pick) => {
    const most = models.flatMap(pick).reduce((high, [, number]) => Math.max(high, number), 1);
    return groupedChart(title, models, pick, (label, number, series) =>
      estimateRow(label, { value: number / most }, series, () => count(number)));
  };
  const flaky = models.reduce((sum, model) => sum + model.flaky, 0);
  return [
    ["suite", "category", "difficulty", "tag", "field"].map(rates),
    groupedChart("Mean score by check", models, (model) => model.dimensions, shares(decimal)),
    counts("Why cases failed", (model) => model.failure_tags),
    counts("Answered by", (model) => Object.entries(model.account.answered_by)),
    groupedChart(`Repeated cases (${count(flaky)} flaky)`, models,
      (model) => model.pass_at.map(([k, rate]) => [`pass@${k}`, rate]), shares(percent)),
  ];
}

function overview(data, showCases) {
  const { models, rankings } = data;
  const ranked = new Set(rankings.flatMap((ranking) => ranking.models.map((model) => model.name)));
  return el("div.stack",
    rankings.map((ranking) => rankingCard(ranking, data, showCases)),
    data.ranking_notes.map((note) => el("p.notice.warning", note)),
    models.filter((model) => !ranked.has(model.name)).map(tiles),
    data.gate && gateCard(data, showCases));
}

function charts(data) {
  const { models } = data;
  return el("div.stack",
    historyCard(data),
    el("div.columns", breakdowns(models)),
    models.length && el("p.quiet", "Whiskers and grey figures are 95% intervals."),
    costCard(models));
}
