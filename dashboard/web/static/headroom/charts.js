// Draws each [data-chart] from the trends API. A null is a gap, and is never drawn as zero.

const HEIGHT = 190;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const BINARY_STEPS = Array.from({ length: 62 }, (_, power) => 2 ** power);
const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const when = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const drawn = new Map();

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function words(value, unit) {
  if (value == null) return "–";
  const power = unit === "bytes" && value >= 1 ? Math.min(Math.floor(Math.log2(value) / 10), 6) : 0;
  const scaled = value / 1024 ** power;
  const digits = scaled.toLocaleString("en", { maximumFractionDigits: scaled >= 100 ? 0 : 1 });
  return unit === "bytes" ? `${digits} ${BYTE_UNITS[power]}` : digits;
}

function tick(seconds, step) {
  const time = new Date(seconds * 1000);
  if (step < 60) return time.toLocaleTimeString(undefined, { hourCycle: "h23" });
  return step >= 86400 || (time.getHours() === 0 && time.getMinutes() === 0) ? day.format(time) : clock.format(time);
}

function options(points, unit, width) {
  const pointAt = (index) => points[index ?? points.length - 1];
  const line = (label, field, name, style) => ({
    label,
    stroke: colour(name),
    width: 1.5,
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: points.length < 12, size: 5 },
    value: (chart, value, series, index) => words(pointAt(index)[field], unit),
    ...style,
  });
  const axis = { stroke: colour("quiet"), font: `11px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false } };
  return {
    width,
    height: HEIGHT,
    padding: [10, 14, 0, 0],
    cursor: { y: false },
    legend: { markers: { width: 0, fill: (chart, index) => index && chart.series[index].stroke() } },
    scales: { y: { range: (chart, least, most) => [0, (most || 1) * 1.06] } },
    axes: [
      { ...axis, size: 26, space: 70, grid: { show: false }, values: (chart, times, index, space, step) => times.map((time) => tick(time, step)) },
      {
        ...axis,
        size: 56,
        grid: { stroke: colour("line"), width: 1 },
        incrs: unit === "bytes" ? BINARY_STEPS : WHOLE_STEPS,
        values: (chart, values) => values.map((value) => (value ? words(value, unit) : "0")),
      },
    ],
    series: [
      { label: " ", value: (chart, value, series, index) => when.format(new Date(pointAt(index).time)) },
      line("Pending", "waiting", "pending", { width: 0 }),
      line("Requested", "requested", "requested", { fill: `${colour("requested")}44` }),
      line("Allocatable", "allocatable", "quiet", { dash: [4, 4], width: 1.2 }),
    ],
    bands: [{ series: [1, 2], fill: `${colour("pending")}77` }],
  };
}

function say(plot, text) {
  plot.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent: text }));
}

async function draw(figure) {
  const plot = figure.querySelector(".plot");
  let points;
  try {
    const reply = await fetch(figure.dataset.chart);
    const body = await reply.json();
    if (!reply.ok) return say(plot, body.detail);
    points = body.points;
  } catch {
    return say(plot, "The chart could not be loaded. Reload the page to try again.");
  }
  if (points.filter((point) => point.requested != null).length < 2) {
    return say(plot, "The trend appears once there are two snapshots in this range.");
  }
  const data = [
    points.map((point) => Date.parse(point.time) / 1000),
    points.map((point) => (point.requested == null ? null : point.requested + (point.waiting ?? 0))),
    points.map((point) => point.requested),
    points.map((point) => point.allocatable),
  ];
  drawn.get(plot)?.destroy();
  plot.replaceChildren();
  drawn.set(plot, new uPlot(options(points, figure.dataset.unit, plot.clientWidth), data, plot));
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
