// Draws the charts of charts.py with plotly. timeline.js draws timelines, and starts everything.
"use strict";

const { theme, charts } = JSON.parse(document.getElementById("data").textContent);
const FONT = { family: getComputedStyle(document.body).fontFamily, size: 12.5, color: theme.ink };
const SMALL = { size: 12, color: theme.muted };
const SYMBOLS = { triangle: "triangle-up", ring: "circle-open", cross: "x-thin-open" };
const CONFIG = { responsive: true, displayModeBar: false, typesetMath: false, showTips: false };

// Plotly reads tags and entities in every label, so all text passes through here.
const plain = (text) =>
  String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;").replace(/\n/g, "<br>");
const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 });

function axisOf({ title, log = false, from_zero = false, ticks = [] }) {
  const axis = {
    title: { text: plain(title), font: SMALL, standoff: 8 },
    type: log ? "log" : "linear",
    rangemode: from_zero ? "tozero" : "normal",
    tickfont: SMALL,
    gridcolor: theme.rule,
    zeroline: false,
    automargin: true,
    exponentformat: "none",
    separatethousands: true,
  };
  if (log) axis.minorloglabels = "complete";
  if (ticks.length) {
    const shown = ticks.filter((_, place) => place % Math.ceil(ticks.length / 14) === 0);
    axis.tickvals = shown.map(([at]) => at);
    axis.ticktext = shown.map(([, label]) => plain(label));
  }
  return axis;
}

function layoutOf(height, more) {
  return {
    height,
    font: FONT,
    margin: { l: 8, r: 16, t: 12, b: 8 },
    hovermode: "closest",
    hoverlabel: { bgcolor: theme.ink, bordercolor: theme.ink, font: { ...FONT, color: "#fff" }, align: "left" },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    ...more,
  };
}

function traceOf({ name, x, y, colour, line, marker, hover }) {
  const size = marker === "cross" || marker === "ring" ? 9 : x.length > 300 ? 4.5 : 7.5;
  return {
    x,
    y,
    name: plain(name),
    showlegend: Boolean(name),
    mode: [line && "lines", marker && "markers"].filter(Boolean).join("+"),
    line: {
      color: colour,
      width: line === "steps" || !name ? 1.4 : 2,
      dash: line === "dash" || line === "dot" ? line : "solid",
      shape: line === "steps" ? "hv" : "linear",
    },
    marker: { color: colour, size, symbol: SYMBOLS[marker] || marker || "circle", opacity: x.length > 300 ? 0.6 : 1, line: { width: marker in SYMBOLS ? 1.4 : 0, color: colour } },
    hovertext: hover.map(plain),
    hoverinfo: hover.length ? "text" : name ? "name+y" : "skip",
    hoverlabel: { namelength: -1 },
  };
}

// A rule is a shape and its label. On a log axis, plotly places labels by their logarithm.
function addRules(layout, rules, refs = { x: "x", y: "y" }, logs = {}) {
  layout.shapes ??= [];
  layout.annotations ??= [];
  for (const [on, at, label] of rules) {
    const along = on === "x" ? "y" : "x";
    const where = { [`${on}ref`]: refs[on], [`${along}ref`]: `${refs[along]} domain` };
    const ends = { [`${on}0`]: at, [`${on}1`]: at, [`${along}0`]: 0, [`${along}1`]: 1 };
    layout.shapes.push({ type: "line", ...where, ...ends, line: { color: theme.ink, width: 1, dash: "dot" } });
    layout.annotations.push({
      ...where,
      [on]: logs[on] ? Math.log10(at) : at,
      [along]: on === "x" ? 1 : 0,
      text: plain(label),
      font: SMALL,
      showarrow: false,
      xanchor: on === "x" ? "right" : "left",
      xshift: on === "x" ? -2 : 2,
      // What a level bounds usually lies below it.
      yanchor: on === "x" ? "top" : "bottom",
    });
  }
}

function drawLines(element, chart) {
  const layout = layoutOf(380, { xaxis: axisOf(chart.x), yaxis: axisOf(chart.y) });
  layout.showlegend = chart.series.filter((series) => series.name).length > 1;
  addRules(layout, chart.rules, undefined, { x: chart.x.log, y: chart.y.log });
  for (const [x, y, label] of chart.notes) {
    const at = { x: chart.x.log ? Math.log10(x) : x, y: chart.y.log ? Math.log10(y) : y };
    layout.annotations.push({ ...at, text: plain(label), showarrow: false, yanchor: "top", yshift: -6 });
  }
  return Plotly.newPlot(element, chart.series.map(traceOf), layout, CONFIG);
}

function drawBars(element, { labels, parts, ends, axis, across, rules }) {
  const places = labels.map((_, place) => place);
  const [byLabel, byValue] = across ? ["x", "y"] : ["y", "x"];
  const traces = Object.entries(parts).map(([part, values]) => ({
    type: "bar",
    orientation: across ? "v" : "h",
    name: plain(part),
    [byLabel]: places,
    [byValue]: values,
    marker: { color: theme.colours[part] || theme.palette[0] },
    hovertext: values.map((value, place) => plain(`${across} ${labels[place]}\n${part}: ${number(value)}`.trim())),
    hoverinfo: "text",
  }));
  const totals = places.map((place) => Object.values(parts).reduce((sum, values) => sum + values[place], 0));
  const names = { ...axisOf({ title: across, ticks: labels.map((label, place) => [place, label]) }), showgrid: false };
  const values = axisOf({ title: axis });
  if (!across) {
    const range = [labels.length - 0.5, rules.length ? -1.2 : -0.5];
    Object.assign(names, { range, tickvals: places, ticktext: labels.map(plain), tickfont: FONT, ticksuffix: " ", ticklabelstandoff: 6 });
    values.range = [0, (1 + Math.max(0.24, 0.013 * Math.max(0, ...ends.map((text) => text.length)))) * Math.max(...totals) || 1];
  }
  const layout = layoutOf(across ? 300 : 100 + 30 * labels.length, {
    barmode: "stack",
    bargap: 0.28,
    showlegend: traces.length > 1,
    [`${byLabel}axis`]: { ...names, fixedrange: true },
    [`${byValue}axis`]: { ...values, fixedrange: true },
    annotations: ends.map((text, place) => ({ x: totals[place], y: place, text: plain(text), showarrow: false, xanchor: "left", xshift: 4, bgcolor: "#fff" })),
  });
  addRules(layout, rules);
  return Plotly.newPlot(element, traces, layout, CONFIG);
}

function drawHeatMap(element, { x, y, values, scale, crossed, more_is_better }) {
  const hover = (value, row, column) =>
    plain(`${x.title}: ${x.ticks[column][1]}\n${y.title}: ${y.ticks[row][1]}\n${scale}: ${value === null ? "failed" : number(value)}`);
  const cells = {
    type: "heatmap",
    z: values,
    // The better a cell, the lighter.
    colorscale: [[0, "#eef5fb"], [0.5, "#6aaed6"], [1, "#08306b"]],
    reversescale: more_is_better,
    colorbar: { title: { text: plain(scale), side: "right", font: SMALL }, thickness: 12, outlinewidth: 0, tickfont: SMALL },
    hovertext: values.map((cellsOfRow, row) => cellsOfRow.map((value, column) => hover(value, row, column))),
    hoverinfo: "text",
  };
  if (x.ticks.length <= 12 && y.ticks.length <= 14) {
    const text = values.map((row) => row.map((value) => (value === null ? "" : number(value))));
    Object.assign(cells, { text, texttemplate: "%{text}", xgap: 2, ygap: 2 });
  }
  const failed = values.flatMap((row, y) => row.flatMap((value, x) => (value === null && cells.text ? [{ x, y }] : [])));
  const crosses = {
    x: crossed.map(([column]) => column + 0.36),
    y: crossed.map(([, row]) => row + 0.28),
    mode: "markers",
    marker: { symbol: "x-thin-open", size: 7, color: theme.colours[theme.parts[1]], line: { width: 2 } },
    name: "does not fit in memory",
    hoverinfo: "skip",
  };
  const sides = [x, y].map((axis) => ({ ...axisOf(axis), showgrid: false, range: [-0.5, axis.ticks.length - 0.5] }));
  const layout = layoutOf(380, { xaxis: sides[0], yaxis: sides[1], showlegend: crossed.length > 0 });
  layout.annotations = failed.map((at) => ({ ...at, text: "failed", font: SMALL, showarrow: false }));
  return Plotly.newPlot(element, [cells, crosses], layout, CONFIG);
}
