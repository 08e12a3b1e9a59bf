// Tips and zoom for matplotlib's charts, and the timelines. A timeline draws only what is in view,
// and finds the span under the pointer by bisection, so the number of spans hardly slows it.
"use strict";

const STYLE = getComputedStyle(document.body);
const [INK, MUTED, RULE] = ["--ink", "--muted", "--rule"].map((name) => STYLE.getPropertyValue(name));
const [COMPUTE, EXPOSED, IDLE, , TRANSFER, , PAUSE] = Array(7).keys();
const PIXELS = { lane: 44, memory: 150, column: 2, reach: 24 };
const MOST_SPANS_NEAR = 900;
// A transfer too short for its column is still drawn this high.
const LEAST_SEEN = 0.15;

const number = (value, digits = 4) => value.toLocaleString("en-US", { maximumSignificantDigits: digits });
const duration = (us) => (us >= 1e7 ? `${number(us / 1e6)} s` : us >= 1e3 ? `${number(us / 1e3)} ms` : `${number(us)} µs`);
const make = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });

function showTip(event, lines) {
  const tip = document.getElementById("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => make("div", line.startsWith("Why exposed") ? "why" : "", line)));
  const fitsBelow = event.y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(event.x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${fitsBelow ? event.y + 18 : event.y - 12 - tip.offsetHeight}px`;
}

// A drag calls `zoom` with the box that it covered.
function onDrag(element, zoom) {
  const band = make("div", "band");
  let start, box;
  element.onpointerdown = (event) => (start = event);
  element.onpointermove = (event) => {
    if (event.buttons !== 1 || !start || Math.abs(event.x - start.x) < 5) return;
    const { x, y } = element.getBoundingClientRect();
    const size = [Math.abs(event.x - start.x), Math.abs(event.y - start.y) || 1];
    box = new DOMRect(Math.min(start.x, event.x), Math.min(start.y, event.y), ...size);
    band.style = `left: ${box.x - x}px; top: ${box.y - y}px; width: ${box.width}px; height: ${box.height}px`;
    element.append(band);
    element.setPointerCapture(event.pointerId);
  };
  element.onpointerup = element.onpointercancel = (event) => {
    if (box && event.type === "pointerup") zoom(box);
    band.remove();
    start = box = null;
  };
}

// Returns what to say at the pointer, as `timeline` does.
function plot(element, { tips, isLines }) {
  const all = (selector) => [...element.querySelectorAll(selector)];
  const shown = () => all("svg").find((svg) => svg.clientWidth);
  const hidden = new Set();
  for (const svg of all("svg")) {
    const whole = svg.getAttribute("viewBox");
    element.addEventListener("dblclick", () => Object.assign(svg, { style: "" }).setAttribute("viewBox", whole));
  }
  element.onclick = ({ target }) => {
    const series = target.closest("[id*='-key']")?.id.split("-series")[1];
    if (series && !hidden.delete(+series)) hidden.add(+series);
    for (const each of all(`[id$='-series${series}']`)) each.classList.toggle("off");
  };
  onDrag(element, (box) => {
    const [svg, { a: scale, e: left, f: top }] = [shown(), shown().getScreenCTM()];
    const zoom = Math.min(svg.clientWidth / box.width, svg.clientHeight / box.height);
    svg.style.setProperty("--shrink", (svg.style.getPropertyValue("--shrink") || 1) / zoom);
    svg.setAttribute("viewBox", [box.x - left, box.y - top, box.width, box.height].map((pixels) => pixels / scale).join(" "));
  });
  return (event) => {
    const area = shown().querySelector("[id$='-area']").getBoundingClientRect();
    const [right, up] = [event.x - area.left, area.bottom - event.y];
    // Every place in the area belongs to a bar or a cell.
    const isInside = right >= 0 && right <= area.width && up >= 0 && up <= area.height;
    let [least, nearest] = [isLines ? PIXELS.reach : isInside ? Infinity : 0];
    for (const [x, y, series, text] of tips) {
      const distance = Math.hypot(x * area.width - right, y * area.height - up);
      if (distance < least && !hidden.has(series)) [least, nearest] = [distance, text];
    }
    return nearest?.split("\n");
  };
}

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

// Round numbers between two ends, and no more than `most` steps of them.
function ticks(from, to, most) {
  const least = (to - from) / most;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  return Array.from({ length: most + 1 }, (_, place) => (Math.ceil(from / step) + place) * step).filter((at) => at <= to);
}

function timeline(element, { tracks, rows, unit: [unit, unitUs], end, memory, seen, colours }) {
  const [legend, canvas] = element.children;
  const pen = canvas.getContext("2d");
  const [parts, fills] = [Object.keys(colours), Object.values(colours)];
  const lanes = tracks.flatMap((track, t) =>
    track.lanes.map((lane, l) => ({ ...lane, track, top: rows[t][l][0] * PIXELS.lane, bottom: rows[t][l][1] * PIXELS.lane })),
  );
  const floor = lanes.at(-1).bottom + (memory ? 24 + PIXELS.memory : 8);
  const highest = (memory && 1.12 * Math.max(...memory.series.flatMap(({ y }) => y), ...memory.rules.map(([, at]) => at))) || 1;
  let [from, to, width, margin] = [0, (end ||= 1)];
  const xOf = (time) => ((time - from) / (to - from)) * width;
  const yOf = (size) => floor - (size / highest) * PIXELS.memory;
  const timeAt = (x) => from + ((x - canvas.getBoundingClientRect().x - margin) / width) * (to - from);
  const box = (fillStyle, ...place) => Object.assign(pen, { fillStyle }).fillRect(...place);
  function write(text, x, y, textAlign, fillStyle = MUTED, weight = "") {
    Object.assign(pen, { textAlign, fillStyle, textBaseline: "middle", font: `${weight} 12px ${STYLE.fontFamily}` });
    pen.fillText(text, x, y, textAlign === "right" ? x + margin : width);
  }

  // From near, each span is a box, and has its name if there is room.
  function drawSpans({ track, starts, ends, parts, tips, top, bottom }) {
    for (let span = bisect(ends, from); starts[span] < to; span++) {
      const left = Math.max(xOf(starts[span]), 0);
      const wide = Math.min(xOf(ends[span]), width) - left;
      box(fills[parts[span]], left, top, wide > 4 ? wide - 1 : wide, bottom - top);
      const [name, letters] = [track.tips[tips[span]][0], Math.floor((wide - 8) / 7.2)];
      const ink = [IDLE, TRANSFER, PAUSE].includes(parts[span]) ? INK : "#fff";
      const text = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
      if (letters >= 6) write(text, left + wide / 2, (top + bottom) / 2, "center", ink);
    }
  }

  // From afar, each column of pixels is filled to the share of its time that each part takes.
  function drawShares({ starts, ends, parts, is_compute, top, bottom }) {
    const step = ((to - from) * PIXELS.column) / width;
    if (is_compute) box(fills[COMPUTE], 0, top, Math.min(xOf(ends.at(-1)), width), bottom - top);
    for (let x = 0, start = from; x < width; x += PIXELS.column, start += step) {
      const shares = fills.map(() => 0);
      for (let span = bisect(ends, start); starts[span] < start + step; span++) {
        shares[parts[span]] += (Math.min(ends[span], start + step) - Math.max(starts[span], start)) / step;
      }
      shares[TRANSFER] &&= Math.max(shares[TRANSFER], LEAST_SEEN);
      for (let part = COMPUTE + 1, y = bottom; part < shares.length; part++) {
        const height = shares[part] * (bottom - top);
        box(fills[part], x, (y -= height), PIXELS.column, height);
      }
    }
  }

  function drawMemory() {
    for (const size of ticks(0, highest, 5)) {
      box(RULE, 0, Math.round(yOf(size)), width, 1);
      write(number(size), -6, yOf(size), "right");
    }
    for (const [, size, label] of memory.rules) {
      for (let x = 0; x < width; x += 4) box(INK, x, yOf(size), 1.5, 1);
      write(label, 4, yOf(size) - 8, "left");
    }
    for (const { x, y, colour } of memory.series.filter(({ isOff }) => !isOff)) {
      for (let at = Math.max(bisect(x, from) - 1, 0); x[at] < to && at + 1 < x.length; at++) {
        const [left, right] = [Math.max(xOf(x[at]), 0), Math.min(xOf(x[at + 1]), width)];
        box(colour, left, yOf(y[at]) - 0.6, right - left, 1.2);
        if (right < width) box(colour, right - 0.6, yOf(y[at]), 1.2, yOf(y[at + 1]) - yOf(y[at]));
      }
    }
    pen.rotate(-Math.PI / 2);
    write(memory.y.title, PIXELS.memory / 2 - floor, -48, "center");
  }

  function draw(start = from, length = to - from) {
    from = Math.max(Math.min(start, end - length), 0);
    to = Math.min(from + length, end);
    margin = Math.min(element.clientWidth / 4.2, 120);
    width = element.clientWidth - margin - 16;
    [canvas.width, canvas.height] = [element.clientWidth, floor + 44].map((pixels) => pixels * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(margin, 0);
    for (const time of ticks(from, to, Math.ceil(width / 65))) {
      box(RULE, Math.round(xOf(time)), 0, 1, floor);
      write(number(time, 10), xOf(time), floor + 14, "center");
    }
    write(`time, ${unit}`, width / 2, floor + 34, "center");
    tracks.forEach(({ name }, t) => write(name, 0, rows[t][0][0] * PIXELS.lane - 13, "left", INK, "bold"));
    for (const { name, is_compute, top, bottom } of lanes) write(name, -6, (top + bottom) / 2, "right", MUTED, is_compute ? "bold" : "");
    const isNear = lanes.every(({ starts, ends }) => bisect(starts, to) - bisect(ends, from) <= MOST_SPANS_NEAR);
    lanes.forEach(isNear ? drawSpans : drawShares);
    if (memory) drawMemory();
  }

  const curves = memory?.series.length > 1 ? memory.series : [];
  for (const series of [...seen.map((name) => ({ name, colour: colours[name] })), ...curves]) {
    const key = legend.appendChild(make("span", "", series.name));
    key.style.setProperty("--colour", series.colour);
    if (series.x) key.onclick = () => ((series.isOff = key.classList.toggle("off")), draw());
  }
  // The legend is as wide as the chart, and a drawing does not resize it.
  new ResizeObserver(() => requestAnimationFrame(() => draw())).observe(legend);
  onDrag(element, ({ left, right }) => draw(timeAt(left), Math.max(timeAt(right) - timeAt(left), 1e-9 * end)));
  element.ondblclick = () => draw(0, end);
  element.onwheel = (event) => {
    const pixels = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
    if (Math.abs(pixels) < Math.abs(event.deltaY)) return;
    event.preventDefault();
    draw(from + (pixels / width) * (to - from));
  };
  return (event) => {
    const [at, y, pixel] = [timeAt(event.x), event.y - canvas.getBoundingClientRect().y, (to - from) / width];
    if (at < from || at > to) return null;
    const inUse = ({ name, x, y }) => `${name}: ${number(y[bisect(x, at) - 1])}`;
    if (memory && y > floor - PIXELS.memory) return [`${memory.y.title}, at ${duration(at * unitUs)}`, ...memory.series.map(inUse)];
    const lane = lanes.find(({ top, bottom }) => top <= y && y <= bottom);
    if (!lane) return null;
    let span = bisect(lane.ends, at);
    // A wait too thin to point at wins over the kernels around it.
    for (let near = bisect(lane.ends, at - pixel); lane.starts[near] <= at + pixel; near++) {
      if (lane.parts[near] === EXPOSED && lane.parts[span] !== EXPOSED) span = near;
    }
    if (!(lane.starts[span] <= at + pixel)) return null;
    const [name, ...rest] = lane.track.tips[lane.tips[span]];
    const [length, start] = [lane.ends[span] - lane.starts[span], lane.starts[span]].map((time) => duration(time * unitUs));
    return [name, `${parts[lane.parts[span]]}: ${length}, at ${start}`, ...rest];
  };
}

for (const element of document.querySelectorAll(".chart")) {
  const data = JSON.parse(element.lastChild.textContent);
  const linesAt = (data.tracks ? timeline : plot)(element, data);
  element.onmousemove = (event) => showTip(event, !event.buttons && linesAt(event));
  element.onmouseleave = (event) => showTip(event, null);
}
