/* global colours, grid, round, draw, line, readResult */

/** @type {Sweep} */
const sweep = readResult();
const across = /** @type {HTMLSelectElement | null} */ (document.getElementById("across"));
const logarithmic = /** @type {HTMLInputElement} */ (document.getElementById("logarithmic"));
/** @param {unknown} value */
const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
/** @type {Record<string, [string, number]>} */
const units = { ms: ["ms", 1], share: ["%", 100], bytes: ["MB", 1e-6] };

// curves groups the points that differ only in one key. A key that just picks the channel adds nothing to a name.
/** @param {string} key */
function curves(key) {
  /** @param {string} other */
  const picksChannel = (other) => /\.(via|coded)$/.test(other) && !/\.(via|coded)$/.test(key);
  /** @param {SweepPoint} point @param {string[]} keys */
  const name = (point, keys) => [point.channel, ...keys.map((k) => `${k} = ${text(point.values[k])}`)].join(", ");
  const others = sweep.keys.filter((k) => k !== key);
  const short = others.filter((k) => !picksChannel(k));
  /** @param {string[]} keys */
  const count = (keys) => new Set(sweep.points.map((p) => name(p, keys))).size;
  const named = count(short) === count(others) ? short : others;
  /** @type {Map<string, SweepPoint[]>} */
  const groups = new Map();
  for (const point of sweep.points) groups.set(name(point, named), [...(groups.get(name(point, named)) ?? []), point]);
  return [...groups];
}

/** @param {HTMLElement} element */
function drawMeasure(element) {
  const key = across?.value ?? "";
  const numeric = sweep.points.every((p) => typeof p.values[key] === "number");
  const categories = [...new Set(sweep.points.map((p) => text(p.values[key])))];
  /** @param {SweepPoint} p */
  const x = (p) => (numeric ? Number(p.values[key]) : categories.indexOf(text(p.values[key])));
  const [unit, scale] = units[element.dataset.unit ?? ""];
  const log = logarithmic.checked && unit === "ms";
  /** @param {number | undefined} value */
  const y = (value) => (value === undefined || (log && value <= 0) ? null : value * scale);
  const palette = Object.values(colours);
  const groups = curves(key);
  const series = groups.flatMap(([name, points], i) => {
    const color = colours[name] ?? palette[i % palette.length];
    const sorted = points.toSorted((a, b) => x(a) - x(b)).map((p) => ({ at: x(p), ...p.figures[element.id] }));
    return [
      line(name, sorted.map((s) => [s.at, y(s.median)]), { color, showSymbol: true, symbol: "circle", symbolSize: 7, lineStyle: { type: i < palette.length ? "solid" : "dashed" } }),
      line(name, sorted.flatMap((s) => [[s.at, y(s.min)], [s.at, y(s.max ?? s.median)], [s.at, null]]),
        { color, showSymbol: true, symbol: "rect", symbolSize: [9, 1.5], silent: true, lineStyle: { width: 1.5 } }),
    ];
  });
  draw(element.id, () => ({
    legend: { type: "scroll", top: 0, left: 72, right: 0, icon: "roundRect", itemHeight: 4, itemWidth: 16 },
    grid: { ...grid, top: 44, bottom: 44 },
    tooltip: { trigger: "item", renderMode: "richText", confine: true, formatter: (/** @type {Hover} */ p) => `${p.seriesName}: ${round(p.value[1])} ${unit}` },
    xAxis: { name: key, nameLocation: "middle", nameGap: 26, splitLine: { show: false }, ...(numeric ? { type: "value", scale: true, minInterval: 1 } : { type: "category", data: categories }) },
    yAxis: { type: log ? "log" : "value", name: unit, nameTextStyle: { align: "right" } },
    series,
  }));
}

function drawAll() {
  document.querySelectorAll(".chart").forEach((element) => drawMeasure(/** @type {HTMLElement} */ (element)));
}

if (across) across.value = sweep.keys.find((key) => sweep.points.every((p) => typeof p.values[key] === "number")) ?? across.value;
document.getElementById("choices")?.addEventListener("change", drawAll);
drawAll();
document.body.dataset.drawn = "all";
