/* global colours, grey, grid, round, draw, line, readResult */

/** @type {Result} */
const result = readResult();

// overTime puts series on the run's time axis, with the faults marked.
/** @param {object} yAxis @param {object[]} series @param {object} [more] */
function overTime(yAxis, series, more) {
  const labels = new Map();
  for (const event of result.events) {
    const at = event.at.toFixed(1);
    labels.set(at, labels.has(at) ? `${labels.get(at)}, ${event.action}` : event.action);
  }
  const markLine = {
    silent: true,
    symbol: "none",
    lineStyle: { color: grey, type: "dashed" },
    label: { color: grey, formatter: "{b}" },
    data: [...labels].map(([at, name]) => ({ name, xAxis: Number(at) })),
  };
  return {
    xAxis: { type: "value", min: 0, max: Math.ceil(result.seconds), axisLabel: { formatter: "{value} s" }, splitLine: { show: false } },
    yAxis: { type: "value", ...yAxis, nameGap: 26, nameTextStyle: { align: "left", padding: [0, 0, 0, -48] } },
    series: [...series, line("faults", [], { markLine })],
    ...more,
  };
}

// A log scale keeps votes readable beside records that waited out a partition.
const slowest = Math.max(...result.latency.map((l) => l.maxMs));
const fastest = Math.min(...result.latency.map((l) => l.p50Ms));
const latencyScale = fastest > 0 && slowest > 30 * fastest ? "log" : "value";
/** @param {number} ms */
const plottable = (ms) => (latencyScale === "log" ? Math.max(ms, 0.01) : ms);
const channels = { top: 0, right: 0, icon: "roundRect", itemHeight: 4, itemWidth: 16, data: result.latency.map((l) => l.channel) };

// windowed breaks the line where deliveries stopped for longer than usual.
/** @param {Latency} latency @param {"p50Ms" | "p99Ms"} field */
function windowed(latency, field) {
  const gaps = latency.windows.slice(1).map((w, i) => w.at - latency.windows[i].at);
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  return latency.windows.flatMap((w, i) => {
    const point = [w.at, plottable(w[field])];
    return gaps[i - 1] > 2.5 * usual ? [[w.at, null], point] : [point];
  });
}

draw("latency", () =>
  overTime(
    { type: latencyScale, name: "ms" },
    result.latency.flatMap((l) => [
      line(l.channel, windowed(l, "p50Ms"), { color: colours[l.channel] }),
      line(l.channel, windowed(l, "p99Ms"), { color: colours[l.channel], lineStyle: { type: "dotted", width: 1.5 } }),
    ]),
    { legend: channels },
  ),
);

draw("distribution", () => ({
  legend: channels,
  grid: { ...grid, top: 26 },
  tooltip: { trigger: "axis", renderMode: "richText", confine: true, axisPointer: { axis: "y" }, formatter: (/** @type {Hover[]} */ points) =>
    points.map((p) => `${p.seriesName} p${p.value[1]}: ${round(p.value[0])} ms`).join("\n") },
  xAxis: { type: latencyScale, axisLabel: { formatter: "{value} ms" } },
  yAxis: { type: "value", max: 100, axisLabel: { formatter: "{value}%" } },
  series: result.latency.map((l) =>
    line(l.channel, l.percentiles.map((ms, p) => [plottable(ms), p]), { color: colours[l.channel] })),
}));

draw("reachability", () =>
  overTime({ name: "pairs of validators", min: 0, minInterval: 1 }, [
    line("reachable", result.reachability.map((r) => [r.at, r.reachable]), { color: colours.urgent, step: "end", areaStyle: { opacity: 0.12 } }),
    line("in the set", result.reachability.map((r) => [r.at, r.pairs]), { color: grey, step: "end", lineStyle: { type: "dotted", width: 1 } }),
  ]),
);

draw("lag", () => {
  const names = result.nodes.map((n) => n.name).filter((name) => result.lag.some((l) => name in l.records));
  const series = names.map((name) => line(name, result.lag.map((l) => [l.at, l.records[name] ?? null]), { lineStyle: { width: 1.2 } }));
  /** @param {Hover[]} points */
  const formatter = (points) => points.filter((p) => p.value[1] !== null).toSorted((a, b) => b.value[1] - a.value[1])
    .slice(0, 8).map((p) => `${p.seriesName}: ${p.value[1]}`).join("\n");
  return overTime({ name: "records behind the writer", minInterval: 1 }, series, {
    legend: { ...channels, data: names, show: names.length <= 10 },
    tooltip: { trigger: "axis", renderMode: "richText", confine: true, formatter },
  });
});

// forest returns the writer's tree, with whatever is cut off from it in red.
/** @param {Tree} tree */
function forest(tree) {
  const left = new Set(result.nodes.map((n) => n.name).filter((name) => name in tree.feeders));
  /** @type {(name: string, color: string) => Branch} */
  const grow = (name, color) => {
    left.delete(name);
    const fed = [...left].filter((other) => tree.feeders[other] === name);
    return { name, itemStyle: { color }, children: fed.map((other) => grow(other, color)) };
  };
  const root = grow(tree.writer, colours.log);
  while (left.size > 0) {
    const top = [...left].find((name) => !left.has(tree.feeders[name])) ?? [...left][0];
    root.children.push({ ...grow(top, "#b3261e"), name: `${top} (cut off)`, lineStyle: { color: "transparent" } });
  }
  return root;
}

result.trees.forEach((tree, i) =>
  draw(`tree${i}`, () => {
    const crowded = Object.keys(tree.feeders).length > 16;
    return {
      tooltip: { show: false },
      series: [{
        type: "tree", data: [forest(tree)], orient: "TB", top: 22, bottom: 34, left: 8, right: 8,
        symbol: "circle", symbolSize: crowded ? 7 : 11, expandAndCollapse: false,
        label: { position: "top", fontSize: crowded ? 10 : 12 },
        leaves: { label: crowded ? { position: "bottom", rotate: -90, align: "left", verticalAlign: "middle" } : { position: "bottom" } },
      }],
    };
  }),
);

draw("upload", () => {
  const protocols = [...new Set(result.nodes.flatMap((n) => Object.keys(n.upload ?? {})))].sort();
  return {
    legend: { type: "scroll", top: 0, left: 72, right: 0, itemWidth: 14 },
    grid: { ...grid, top: 34 },
    xAxis: { type: "category", data: result.nodes.map((n) => n.name) },
    yAxis: { type: "value", name: "MB", nameTextStyle: { align: "right" } },
    series: protocols.map((name) => ({ type: "bar", name, stack: "all", barMaxWidth: 28, data: result.nodes.map((n) => (n.upload?.[name] ?? 0) / 1e6) })),
  };
});

draw("traffic", () => ({
  legend: { top: 0, right: 0 },
  grid: { ...grid, top: 30 },
  xAxis: { type: "category", data: result.nodes.map((n) => n.name) },
  yAxis: { type: "value", name: "MB" },
  series: [
    { type: "bar", name: "sent", color: colours.urgent, barMaxWidth: 28, data: result.nodes.map((n) => n.sentBytes / 1e6) },
    { type: "bar", name: "received", color: "#56b4e9", barMaxWidth: 28, data: result.nodes.map((n) => n.receivedBytes / 1e6) },
  ],
}));

for (const cell of document.querySelectorAll(".count")) {
  cell.textContent = Number(cell.textContent).toLocaleString("en");
}
document.body.dataset.drawn = "all";
