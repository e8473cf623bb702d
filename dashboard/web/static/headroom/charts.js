// Draws each [data-chart] from the trends API, and its [data-forecast] beyond the last point.
// A null is a gap, and is never drawn as zero. Times are UTC, as everywhere on the pages.

import { axes, colour, when, words } from "./axes.js";

const HEIGHT = 190;
const DAY = 86400;
const LEAST_DRAG = 8; // Pixels; anything less is a click.
const drawn = new Map();

const seconds = (time) => Date.parse(time) / 1000;
const iso = (time) => new Date(time * 1000).toISOString().replace(/\.\d+Z/, "Z");
const stacked = (point, ...fields) => (point.requested == null ? null : fields.reduce((sum, field) => sum + (point[field] ?? 0), 0));

function go(changes, section) {
  const url = new URL(location);
  url.hash = section?.id ?? "";
  url.searchParams.delete("page");
  for (const [name, value] of Object.entries(changes)) url.searchParams.set(name, value);
  location.assign(url);
}

/** The projection, up to a little past the last date on which it may run out, but not so far as to squeeze the past. */
function future(forecast, past) {
  const [first, last] = [seconds(past[0].time), seconds(past.at(-1).time)];
  const wanted = forecast.runs_out ? (seconds(forecast.runs_out.latest) - last) * 1.15 : 0;
  const end = last + Math.min(Math.max(wanted, (last - first) / 2), 4 * Math.max(last - first, 7 * DAY));
  const known = forecast.projection.map((point) => ({ ...point, at: seconds(point.time) }));
  return Array.from({ length: 48 }, (_, step) => last + 1 + ((end - last) * step) / 47).flatMap((at) => {
    const next = known.findIndex((point) => point.at >= at);
    if (next < 1) return [];
    const [from, to] = known.slice(next - 1, next + 1);
    const between = (field) => from[field] + ((to[field] - from[field]) * (at - from.at)) / (to.at - from.at);
    return { time: new Date(at * 1000).toISOString(), low: between("low"), expected: between("expected"), high: between("high"), limit: forecast.capacity };
  });
}

function shadeRunOut(chart, runsOut) {
  const { ctx, bbox } = chart;
  const x = (time) => Math.min(chart.valToPos(seconds(time), "x", true), bbox.left + bbox.width);
  const [from, to] = [x(runsOut.earliest), x(runsOut.latest)];
  if (from >= bbox.left + bbox.width) return;
  ctx.save();
  ctx.fillStyle = `${colour("unhealthy")}22`;
  ctx.fillRect(from, bbox.top, to - from, bbox.height);
  ctx.fillStyle = colour("unhealthy");
  ctx.fillRect(x(runsOut.expected), bbox.top, devicePixelRatio, bbox.height);
  ctx.restore();
}

function lines(points, now, unit) {
  const line = (label, field, name, style, height = (point) => point[field] ?? null) => ({
    label,
    height,
    stroke: colour(name),
    width: 1.5,
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: now < 12, size: 5 },
    value: (chart, value, series, index) => words(points[index ?? now][field], unit),
    ...style,
  });
  const has = (field) => points.some((point) => point[field]);
  const ahead = { paths: uPlot.paths.linear(), points: { show: false } };
  return [
    has("flexible") && line("Waiting for any model", "flexible", "quiet", { width: 0, over: has("queued") ? "Queued" : "Pending", faint: true }, (point) => stacked(point, "requested", "waiting", "queued", "flexible")),
    has("queued") && line("Queued", "queued", "queued", { width: 0, over: "Pending" }, (point) => stacked(point, "requested", "waiting", "queued")),
    points.some((point) => point.waiting != null) && line("Pending", "waiting", "pending", { width: 0, over: "Requested" }, (point) => stacked(point, "requested", "waiting")),
    line("Requested", "requested", "requested", { fill: `${colour("requested")}44` }),
    points.some((point) => point.used != null) && line("Used", "used", "text", { width: 1 }),
    points.some((point) => point.allocatable != null) && line("Allocatable", "allocatable", "quiet", { dash: [4, 4], width: 1.2 }),
    has("high") && line("Limit", "limit", "quiet", { ...ahead, dash: [4, 4], width: 1.2, class: "unlisted" }),
    has("high") && line("At most", "high", "link", { ...ahead, width: 0, over: "At least", faint: true, class: "unlisted" }),
    has("high") && line("At least", "low", "link", { ...ahead, width: 0, class: "unlisted" }),
    has("high") && line("Forecast", "expected", "link", { ...ahead, dash: [2, 3] }),
  ].filter(Boolean);
}

function chartOf(past, forecast, unit, plot) {
  const points = [...past, ...(forecast ? future(forecast, past) : [])];
  const now = past.length - 1;
  const series = lines(points, now, unit);
  const place = (label) => 1 + series.findIndex((each) => each.label === label);
  const oldest = seconds(document.querySelector("#page").dataset.oldest);
  const momentAt = ({ cursor }) => {
    const point = past[cursor.idx];
    return point?.requested != null && seconds(point.time) >= oldest ? point.time : null;
  };
  const zoom = (chart) => {
    const { left, width } = chart.select;
    const [from, to] = [left, left + width].map((x) => Math.min(chart.posToVal(x, "x"), seconds(past[now].time) + 1));
    if (width >= LEAST_DRAG && from < to) go({ from: iso(from), to: iso(to) }, chart.root.closest("section[id]"));
  };
  const options = {
    width: plot.clientWidth,
    height: HEIGHT,
    padding: [10, 14, 0, 0],
    tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
    cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: LEAST_DRAG } },
    legend: { markers: { width: 0, fill: (chart, index) => index && chart.series[index].stroke() } },
    scales: { y: { range: (chart, least, most) => [0, (most || 1) * 1.06] } },
    axes: axes(unit),
    series: [{ label: " ", value: (chart, value, series, index) => when(points[index ?? now].time) }, ...series],
    bands: series.filter((each) => each.over).map((each) => ({ series: [place(each.label), place(each.over)], fill: each.stroke + (each.faint ? "26" : "77") })),
    hooks: {
      setSelect: [zoom],
      setCursor: [(chart) => chart.over.classList.toggle("travels", momentAt(chart) !== null)],
      drawAxes: [(chart) => forecast?.state === "runs-out" && shadeRunOut(chart, forecast.runs_out)],
    },
  };
  const data = [points.map((point) => seconds(point.time)), ...series.map((each) => points.map(each.height))];
  const chart = new uPlot(options, data, plot);
  chart.over.addEventListener("click", () => chart.select.width < LEAST_DRAG && momentAt(chart) && go({ at: momentAt(chart) }));
  return chart;
}

function say(plot, text) {
  plot.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent: text }));
}

async function draw(figure) {
  const plot = figure.querySelector(".plot");
  let trend, forecasts;
  try {
    [trend, forecasts] = await Promise.all([figure.dataset.chart, figure.dataset.forecast].map((url) => url && fetch(url).then((reply) => reply.json())));
  } catch {
    return say(plot, "The chart could not be loaded. Reload the page to try again.");
  }
  if (!trend.points) return say(plot, trend.detail);
  if (trend.points.filter((point) => point.requested != null).length < 2) {
    return say(plot, "The trend appears once there are two snapshots in this range.");
  }
  const asked = new URL(figure.dataset.chart, location).searchParams;
  const forecast = forecasts?.results?.find((row) => row.namespace === asked.get("namespace") && (row.namespace || row.model === asked.get("model")));
  drawn.get(plot)?.destroy();
  plot.replaceChildren();
  drawn.set(plot, chartOf(trend.points, forecast, figure.dataset.unit, plot));
  sizes.observe(plot);
}

const sizes = new ResizeObserver((changes) => {
  for (const { target } of changes) drawn.get(target)?.setSize({ width: target.clientWidth, height: HEIGHT });
});

function drawAll() {
  for (const [plot, chart] of drawn) {
    if (!plot.isConnected) {
      chart.destroy();
      sizes.unobserve(plot);
      drawn.delete(plot);
    }
  }
  document.querySelectorAll("[data-chart]").forEach(draw);
}

drawAll();
document.addEventListener("htmx:afterSettle", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
