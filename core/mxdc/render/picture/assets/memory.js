// The memory chart: time runs to the right, and each buffer is a band as thick as its bytes.

const MOST_CHARTED = 2000;

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; count >= 1024 && unit < units.length - 1; unit++) count /= 1024;
  return `${count.toFixed(unit && count < 100 ? 1 : 0)} ${units[unit]}`;
}

function buffersOf(plan) {
  return (plan.parsed ??= plan.buffers.map(([size, offset, first, last, name, box]) => ({
    size,
    offset,
    first,
    last,
    name,
    box: BOXES[box],
  })));
}

function holdersAtPeak(plan) {
  const peak = plan.memory.peak_node;
  return buffersOf(plan)
    .filter(buffer => buffer.first <= peak && peak <= buffer.last)
    .sort((a, b) => b.size - a.size);
}

/** For each buffer, the [time, height] at which its lower edge moves. Without an arena, live buffers are just stacked. */
function lowerEdges(buffers, isStatic) {
  const edges = new Map(buffers.map(buffer => [buffer, isStatic ? [[buffer.first, buffer.offset]] : []]));
  const times = isStatic
    ? []
    : [...new Set(buffers.flatMap(buffer => [buffer.first, buffer.last + 1]))].sort((a, b) => a - b);
  for (const time of times) {
    let height = 0;
    for (const buffer of buffers.filter(each => each.first <= time && time <= each.last)) {
      if (edges.get(buffer).at(-1)?.[1] !== height) edges.get(buffer).push([time, height]);
      height += buffer.size;
    }
  }
  return edges;
}

function showMemory(plan, isStatic, choose) {
  const {planned, lower_bound, unshared, peak_node, peak_name, steps, turn} = plan.memory,
    top = planned * 1.04 || 1;
  const all = buffersOf(plan),
    chart = document.getElementById("chart"),
    holders = new Set(holdersAtPeak(plan));
  const charted = [...all]
    .sort((a, b) => b.size - a.size)
    .slice(0, MOST_CHARTED)
    .sort((a, b) => a.first - b.first);
  document.getElementById("memory-summary").textContent =
    `${isStatic ? "Static arena" : "Dynamic peak"}: ${bytes(planned)}; lower bound ${bytes(lower_bound)}, no sharing ${bytes(unshared)}. ` +
    `The peak (red line) is at ${peak_name}, held by ${holders.size} buffers (darker). Backward starts at the dashed line.` +
    (all.length > charted.length ? ` Only the ${MOST_CHARTED} largest buffers are drawn.` : "");
  chart.replaceChildren();
  chart.setAttribute("viewBox", `0 0 ${steps + 1} 1000`);
  const point = (time, height) => `${time},${1000 - (1000 * height) / top}`;
  for (const [buffer, edge] of lowerEdges(charted, isStatic)) {
    const lower = edge.flatMap(([time, height], index) => [
      [time, height],
      [edge[index + 1]?.[0] ?? buffer.last + 1, height],
    ]);
    const points = [
      ...lower.map(each => point(...each)),
      ...lower.reverse().map(([time, height]) => point(time, height + buffer.size)),
    ];
    const kinds = [buffer.first >= turn ? "gradient" : "", holders.has(buffer) ? "holder" : ""];
    const band = element(chart, "polygon", {points: points.join(" "), class: kinds.join(" ")});
    element(band, "title", {}, `${buffer.name}: ${bytes(buffer.size)}, steps ${buffer.first} to ${buffer.last}`);
    band.onclick = () => choose(buffer.box);
  }
  element(chart, "line", {x1: turn, x2: turn, y1: 0, y2: 1000});
  element(chart, "line", {x1: peak_node + 0.5, x2: peak_node + 0.5, y1: 0, y2: 1000, class: "peak"});
}
