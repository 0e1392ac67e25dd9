// The memory chart: steps run to the right, and each buffer is a band as thick as its bytes.

const CHART = byId("chart");
const MOST_CHARTED = 2000;
const FEWEST_STEPS = 4;
const GUTTER = {left: 64, right: 10, top: 16, bottom: 20};

const chart = {step: 0, first: 0, count: 0}; // the chosen step, and the steps in sight

function isAlive(buffer, step) {
  return buffer.first <= step && step <= buffer.last;
}

function chartedBuffers(memory) {
  const largest = [...memory.buffers].sort((a, b) => b.size - a.size).slice(0, MOST_CHARTED);
  return largest.sort((a, b) => a.first - b.first);
}

/** By buffer, each [step, height] at which its lower edge moves. Without an arena, live buffers are stacked. */
function lowerEdges(memory) {
  const buffers = chartedBuffers(memory);
  if (state.alloc === "static") return new Map(buffers.map(buffer => [buffer, [[buffer.first, buffer.offset]]]));
  const edges = new Map(buffers.map(buffer => [buffer, []]));
  const changes = new Set(buffers.flatMap(buffer => [buffer.first, buffer.last + 1]));
  for (const step of [...changes].sort((a, b) => a - b)) {
    let height = 0;
    for (const buffer of buffers.filter(each => isAlive(each, step))) {
      const edge = edges.get(buffer);
      if (edge.at(-1)?.[1] !== height) edge.push([step, height]);
      height += buffer.size;
    }
  }
  return edges;
}

/** About `count` round numbers from `low` to `high`, whose distance is a power of `base` times 1, 2 or 5. */
function ticks(low, high, count, base = 1) {
  const rough = Math.max((high - low) / count, 1);
  const unit = base > 1 ? base ** Math.floor(Math.log(rough) / Math.log(base)) : 1;
  const decade = unit * 10 ** Math.floor(Math.log10(rough / unit));
  const distance = [1, 2, 5, 10].map(factor => factor * decade).find(each => each >= rough);
  const found = [];
  for (let tick = Math.ceil(low / distance) * distance; tick <= high; tick += distance) found.push(tick);
  return found;
}

function drawChart() {
  const memory = currentPlan().memory;
  const right = CHART.clientWidth - GUTTER.right;
  const bottom = CHART.clientHeight - GUTTER.bottom;
  const top = Math.max(memory.planned, 1);
  const end = chart.first + chart.count;
  const inSight = step => Math.min(Math.max(step, chart.first), end);
  const x = step => GUTTER.left + ((inSight(step) - chart.first) / chart.count) * (right - GUTTER.left);
  const y = height => bottom - (height / top) * (bottom - GUTTER.top);

  CHART.replaceChildren();
  const svg = element(CHART, "svg");
  for (const height of ticks(0, top, 5, 1024)) {
    element(svg, "line", {x1: GUTTER.left, x2: right, y1: y(height), y2: y(height)});
    element(svg, "text", {x: GUTTER.left - 6, y: y(height) + 4, "text-anchor": "end"}, bytes(height));
  }
  element(svg, "text", {x: GUTTER.left - 16, y: bottom + 16, "text-anchor": "end"}, "step");
  for (const step of ticks(chart.first + 1, end, (right - GUTTER.left) / 70)) {
    element(svg, "text", {x: x(step - 0.5), y: bottom + 16, "text-anchor": "middle"}, step);
  }

  memory.edges ??= lowerEdges(memory);
  for (const [buffer, edge] of memory.edges) {
    if (buffer.last < chart.first || buffer.first >= end) continue;
    const lower = edge.flatMap(([step, height], index) => [
      [step, height],
      [edge[index + 1]?.[0] ?? buffer.last + 1, height],
    ]);
    const upper = lower.map(([step, height]) => [step, height + buffer.size]).reverse();
    const points = [...lower, ...upper].map(([step, height]) => `${x(step).toFixed(1)},${y(height).toFixed(1)}`);
    const maker = buffer.first < memory.turn ? "forward" : "backward";
    const band = element(svg, "polygon", {points: points.join(" "), class: maker});
    band.classList.toggle("thin", y(0) - y(buffer.size) < 2);
    band.classList.toggle("alive", isAlive(buffer, chart.step));
    element(band, "title", {}, `${buffer.values[0].name}: ${bytes(buffer.size)}`);
  }

  const mark = (step, kind, text, anchor) => {
    if (step !== inSight(step)) return;
    element(svg, "line", {class: kind, x1: x(step), x2: x(step), y1: GUTTER.top - 4, y2: bottom});
    element(svg, "text", {x: x(step) + (anchor === "end" ? -6 : 6), y: GUTTER.top - 6, "text-anchor": anchor}, text);
  };
  const isPeakLater = memory.peak >= memory.turn;
  mark(memory.turn, "turn", "backward starts", isPeakLater ? "end" : "start");
  mark(chart.step + 0.5, "chosen", "", "start");
  mark(memory.peak + 0.5, "peak", "peak", isPeakLater ? "start" : "end");

  CHART.setAttribute("aria-valuemax", memory.steps.length);
  CHART.setAttribute("aria-valuenow", chart.step + 1);
  control("chart-in", () => zoomChart(0.5), chart.count <= FEWEST_STEPS ? "The chart is at its largest" : null);
  control("chart-out", () => zoomChart(2), chart.count >= memory.steps.length ? "The chart shows every step" : null);
}

/** Shows `count` steps around the chosen one. */
function frameChart(count) {
  const steps = Math.max(currentPlan().memory.steps.length, 1);
  chart.count = Math.min(Math.max(Math.round(count), FEWEST_STEPS), steps);
  chart.first = Math.min(Math.max(chart.step - Math.floor(chart.count / 2), 0), steps - chart.count);
}

function zoomChart(factor) {
  frameChart(chart.count * factor);
  drawChart();
}

CHART.onclick = event => {
  const across = event.clientX - CHART.getBoundingClientRect().left - GUTTER.left;
  chooseStep(chart.first + Math.floor((across / (CHART.clientWidth - GUTTER.left - GUTTER.right)) * chart.count));
};

CHART.onwheel = event => {
  event.preventDefault();
  zoomChart(event.deltaY > 0 ? 1.25 : 0.8);
};

CHART.onkeydown = event => {
  const stride = event.shiftKey ? 10 : 1;
  const actions = {
    ArrowLeft: () => chooseStep(chart.step - stride),
    ArrowRight: () => chooseStep(chart.step + stride),
    Home: () => chooseStep(0),
    End: () => chooseStep(Infinity),
    "+": () => zoomChart(0.5),
    "=": () => zoomChart(0.5),
    "-": () => zoomChart(2),
  };
  if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
  event.preventDefault();
  event.stopPropagation();
  actions[event.key]();
};
