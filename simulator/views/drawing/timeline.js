// Timelines. Plotly gives the axes and the zoom. Each part is one filled path, made again for what
// is in view, and the span under the pointer is found by bisection: so the number of spans hardly
// bears on how smooth the page is.
"use strict";

const LANE = { compute: 44, other: 22, gap: 4, heading: 28, memory: 150 };
const [COMPUTE, EXPOSED, IDLE, , TRANSFER] = theme.parts.keys();
const MOST_SPANS_NEAR = 900;
const COLUMN_PIXELS = 2;
// A transfer too short for its column is still drawn this high.
const LEAST_SEEN = 0.15;

// The first place at which `values` exceeds `at`.
function bisect(values, at) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] > at) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Each lane with its top and bottom, in pixels from the top.
function layOut(tracks) {
  const [rows, headings] = [[], []];
  let top = 0;
  for (const track of tracks) {
    const scale = track.lanes.length > 8 ? 0.65 : 1;
    if (track.name) headings.push([track.name, (top += LANE.heading)]);
    for (const lane of track.lanes) {
      top += LANE.gap * (lane.is_compute ? 1.5 : 0.5);
      const bottom = top + scale * (lane.is_compute ? LANE.compute : LANE.other);
      rows.push({ track, lane, top, bottom });
      top = bottom;
    }
  }
  return { rows, headings, height: top + LANE.gap };
}

// From near, each span is a box, and has its name if there is room.
function drawSpans({ track, lane, top, bottom }, view, box, labels) {
  for (let span = bisect(lane.ends, view.from); lane.starts[span] < view.to; span++) {
    const part = lane.parts[span];
    const [start, end] = [Math.max(lane.starts[span], view.from), Math.min(lane.ends[span], view.to)];
    const width = (end - start) / view.perPixel;
    box(part, start, width > 4 ? end - view.perPixel : end, top, bottom);
    const letters = Math.floor((width - 8) / 6.6);
    if (letters >= 6 && bottom - top >= 16) {
      const name = track.tips[lane.tips[span]][0];
      labels.x.push((start + end) / 2);
      labels.y.push((top + bottom) / 2);
      labels.text.push(plain(name.length > letters ? name.slice(0, letters - 1) + "…" : name));
      labels.colour.push(part === IDLE || part === TRANSFER ? theme.ink : "#fff");
    }
  }
}

// From afar, each column of pixels is filled to the share of its time that each part takes.
function drawShares({ lane, top, bottom }, view, box) {
  const width = COLUMN_PIXELS * view.perPixel;
  const count = Math.ceil((view.to - view.from) / width);
  const shares = theme.parts.map(() => new Float64Array(count));
  for (let span = bisect(lane.ends, view.from); lane.starts[span] < view.to; span++) {
    const [start, end] = [(lane.starts[span] - view.from) / width, (lane.ends[span] - view.from) / width];
    for (let column = Math.max(Math.floor(start), 0); column < Math.min(end, count); column++) {
      shares[lane.parts[span]][column] += Math.min(end, column + 1) - Math.max(start, column);
    }
  }
  if (lane.is_compute) box(COMPUTE, view.from, Math.min(lane.ends.at(-1) ?? 0, view.to), top, bottom);
  for (let column = 0; column < count; column++) {
    let floor = bottom;
    for (let part = COMPUTE + 1; part < shares.length; part++) {
      if (!shares[part][column]) continue;
      const share = part === TRANSFER ? Math.max(shares[part][column], LEAST_SEEN) : shares[part][column];
      const ceiling = floor - share * (bottom - top);
      box(part, view.from + column * width, view.from + (column + 1) * width, ceiling, floor);
      floor = ceiling;
    }
  }
}

function tracesInView(rows, [from, to], pixels) {
  const view = { from, to, perPixel: (to - from) / pixels };
  const paths = theme.parts.map(() => ({ x: [], y: [] }));
  const labels = { x: [], y: [], text: [], colour: [] };
  const box = (part, start, end, top, bottom) => {
    paths[part].x.push(start, end, end, start, start, null);
    paths[part].y.push(top, top, bottom, bottom, top, null);
  };
  const isNear = rows.every(({ lane }) => bisect(lane.starts, to) - bisect(lane.ends, from) <= MOST_SPANS_NEAR);
  for (const row of rows) (isNear ? drawSpans : drawShares)(row, view, box, labels);
  return {
    x: [...paths.map((path) => path.x), labels.x],
    y: [...paths.map((path) => path.y), labels.y],
    text: [...paths.map(() => []), labels.text],
    "textfont.color": [...paths.map(() => ""), labels.colour],
  };
}

function duration(time, [, microseconds]) {
  const us = time * microseconds;
  return us >= 1e7 ? `${number(us / 1e6)} s` : us >= 1e3 ? `${number(us / 1e3)} ms` : `${number(us)} µs`;
}

function showTip(event, lines) {
  const tip = document.getElementById("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(
    ...lines.map((line, place) => {
      const className = ["name", "span"][place] || (line.startsWith("Why exposed") ? "why" : "");
      return Object.assign(document.createElement("div"), { textContent: line, className });
    }),
  );
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - 480), 0)}px`;
  tip.style.top = `${below ? event.clientY + 18 : event.clientY - 12 - tip.offsetHeight}px`;
}

function linesAt(element, chart, rows, event) {
  const box = element.querySelector(".draglayer .xy .nsewdrag").getBoundingClientRect();
  const [from, to] = element.layout.xaxis.range;
  const y = ((event.clientY - box.top) / box.height) * element.layout.yaxis.range[0];
  const row = rows.find(({ top, bottom }) => top <= y && y <= bottom);
  if (!row || event.buttons || event.clientX < box.left || event.clientX > box.right) return null;
  const { lane, track } = row;
  const perPixel = (to - from) / box.width;
  const at = from + (event.clientX - box.left) * perPixel;
  let span = bisect(lane.ends, at);
  // A wait too thin to point at wins over the kernels around it.
  for (let near = bisect(lane.ends, at - perPixel); lane.starts[near] <= at + perPixel; near++) {
    if (lane.parts[near] === EXPOSED && lane.parts[span] !== EXPOSED) span = near;
  }
  if (!(lane.starts[span] <= at + perPixel)) return null;
  const [name, ...rest] = track.tips[lane.tips[span]];
  const [length, start] = [lane.ends[span] - lane.starts[span], lane.starts[span]].map((time) => duration(time, chart.unit));
  return [name, `${theme.parts[lane.parts[span]]}: ${length}, at ${start}`, ...rest];
}

function timelineLayout(chart, { rows, headings, height }) {
  const inner = height + (chart.memory ? LANE.memory + 36 : 0);
  const end = chart.end || 1;
  const layout = layoutOf(inner + 84, {
    margin: { l: 130, r: 16, t: 36, b: 48, autoexpand: false },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    showlegend: true,
    hovermode: "x",
    xaxis: { ...axisOf({ title: `time, ${chart.unit[0]}` }), range: [0, end], minallowed: 0, maxallowed: end, anchor: chart.memory ? "y2" : "y", hoverformat: ",.6~r" },
    yaxis: {
      range: [height, 0],
      domain: [1 - height / inner, 1],
      fixedrange: true,
      showgrid: false,
      zeroline: false,
      tickfont: { ...SMALL, size: 11 },
      ticklabelstandoff: 6,
      tickvals: rows.map(({ top, bottom }) => (top + bottom) / 2),
      ticktext: rows.map(({ lane }) => (lane.is_compute ? `<b>${plain(lane.name)}</b>` : plain(lane.name))),
    },
    annotations: headings.map(([name, y]) => ({ xref: "paper", x: 0, xanchor: "left", y: y + 4, yanchor: "bottom", text: `<b>${plain(name)}</b>`, showarrow: false, bgcolor: "#fff" })),
  });
  if (chart.memory) {
    layout.yaxis2 = { ...axisOf(chart.memory.y), domain: [0, LANE.memory / inner], fixedrange: true };
    layout.legend2 = { ...layout.legend, y: LANE.memory / inner };
    addRules(layout, chart.memory.rules, { x: "x", y: "y2" });
  }
  return layout;
}

async function drawTimelines(element, chart) {
  const placed = layOut(chart.tracks);
  const paths = theme.parts.map((part) => ({
    name: part,
    mode: "none",
    fill: "toself",
    fillcolor: theme.colours[part],
    line: { simplify: false },
    hoverinfo: "skip",
    showlegend: chart.seen_parts.includes(part),
  }));
  const labels = { mode: "text", textfont: { size: 11 }, hoverinfo: "skip", showlegend: false };
  const memory = (chart.memory?.series ?? []).map((series) => ({ ...traceOf(series), showlegend: chart.memory.series.length > 1, yaxis: "y2", legend: "legend2", yhoverformat: ",.4~r" }));
  const config = { ...CONFIG, displayModeBar: true, displaylogo: false, doubleClick: "reset", modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]] };
  await Plotly.newPlot(element, [...paths, labels, ...memory], timelineLayout(chart, placed), config);
  const redraw = () => {
    const spans = tracesInView(placed.rows, element.layout.xaxis.range, element.clientWidth - 146);
    // An empty trace would lose its place in the legend.
    for (const key of ["x", "y"]) spans[key] = spans[key].map((values) => (values.length ? values : [null]));
    return Plotly.restyle(element, spans, spans.x.map((_, trace) => trace));
  };
  element.on("plotly_relayout", redraw);
  element.addEventListener("mousemove", (event) => showTip(event, linesAt(element, chart, placed.rows, event)));
  element.addEventListener("mouseleave", (event) => showTip(event, null));
  return redraw();
}

const DRAW = { Lines: drawLines, Bars: drawBars, HeatMap: drawHeatMap, Timelines: drawTimelines };
// One at a time, so that the top of the page can be read and used while the rest is drawn.
(async () => {
  for (const [place, chart] of charts.entries()) {
    await new Promise((resolve) => setTimeout(resolve));
    await DRAW[chart.type](document.getElementById(`chart${place}`), chart);
  }
  document.body.dataset.drawn = "yes";
})();
