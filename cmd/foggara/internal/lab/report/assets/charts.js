"use strict";
/* exported colours, grey, grid, round, draw, line, readResult */

// The Okabe-Ito palette, which readers with colour blindness can tell apart.
/** @type {Record<string, string>} */
const colours = {
  urgent: "#0072b2", bulk: "#d55e00", log: "#009e73", heads: "#cc79a7", coded: "#000000", gossipsub: "#e69f00", "gossipsub-votes": "#56b4e9",
};
const grey = "#5a6475";
const grid = { left: 56, right: 24, top: 46, bottom: 24 };
/** @param {unknown} value */
const round = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))) : "-");

const readResult = () => JSON.parse(document.getElementById("result")?.textContent ?? "");

// draw fills the element with this id, if the page has one. Tooltips are drawn
// as rich text, never as HTML, so a name from the scenario stays text.
/** @param {string} id @param {() => object} makeOption */
function draw(id, makeOption) {
  const element = document.getElementById(id);
  if (!element) return;
  const drawn = echarts.getInstanceByDom(element);
  const chart = drawn ?? echarts.init(element, null, { renderer: "svg" });
  const tooltip = { trigger: "axis", renderMode: "richText", confine: true, valueFormatter: round };
  chart.setOption({ animation: false, grid, tooltip, ...makeOption() }, true);
  if (!drawn) new ResizeObserver(() => chart.resize()).observe(element);
}

/** @param {string} name @param {Point[]} data @param {object} more */
function line(name, data, more) {
  return { type: "line", name, data, showSymbol: data.length === 1, ...more };
}
