// The plan's memory in words, and the list of the buffers that are alive at a step.

const COLUMNS = {
  holds: buffer => heldValue(buffer).name,
  size: buffer => buffer.size,
  from: buffer => buffer.first,
  to: buffer => buffer.last,
};

const EMULATED = "This is our plan for the graph as MXNet builds it, with equal nodes merged.";

const sorting = {column: "size", direction: -1};
const bufferList = {scroll: 0, chosen: null}; // kept while the panel shows something else

function memoryRows(memory) {
  return [
    ["planned", (memory.uncounted ? "at least " : "") + bytes(memory.planned)],
    ["lower bound", bytes(memory.lowerBound)],
    ["no sharing", bytes(memory.unshared)],
    ["variables, beside it", bytes(memory.variables)],
    ["gradients, beside it", bytes(memory.gradients)],
  ];
}

function uncountedText(memory) {
  return `Not counted: ${counted(memory.uncounted, "entry", "entries")}, sparse or of unknown shape.`;
}

function showMemory() {
  const memory = currentPlan().memory;
  const [planned, lowerBound, unshared, variables, gradients] = memoryRows(memory).map(([, text]) => text);
  const summary = byId("memory-summary");
  summary.replaceChildren();
  element(summary, "strong", {}, `${state.alloc === "static" ? "Static arena" : "Dynamic peak"}: ${planned}`);
  summary.append(
    ` for forward and backward in ${DATA.training ? "training" : "predict"} mode; lower bound ${lowerBound}, ` +
      `no sharing ${unshared}. Beside the plan: variables ${variables}, gradients ${gradients}. `,
  );
  if (memory.uncounted) element(summary, "span", {class: "warning"}, uncountedText(memory));
  if (DATA.emulated) summary.append(` ${EMULATED}`);
  if (memory.buffers.length > MOST_CHARTED) summary.append(` Only the ${MOST_CHARTED} largest buffers are drawn.`);
  drawChart();
}

function chooseStep(step) {
  chart.step = Math.max(Math.min(step, currentPlan().memory.steps.length - 1), 0);
  if (chart.step < chart.first || chart.step >= chart.first + chart.count) frameChart(chart.count);
  byId("memory").hidden = false;
  bufferList.chosen = null;
  tell({buffers: true});
}

function backToBuffers() {
  tell({buffers: true, values: bufferList.chosen ? [bufferList.chosen] : []});
  PANEL.scrollTop = bufferList.scroll;
  PANEL.querySelector(".chosen button")?.focus({preventScroll: true});
}

/** The drawing goes to the value, and the list stays. */
function chooseBuffer(value) {
  Object.assign(bufferList, {scroll: PANEL.scrollTop, chosen: value});
  state.subject = {buffers: true};
  if (value.producer.box) bringIntoSight(value.producer.box);
  backToBuffers();
}

/** A buffer holds one value after another: this is the latest at the chosen step. */
function heldValue(buffer) {
  const memory = currentPlan().memory;
  memory.stepOf ??= new Map(memory.steps.map((node, step) => [node, step]));
  return buffer.values.findLast(value => memory.stepOf.get(value.producer) <= chart.step) ?? buffer.values[0];
}

function sortBy(column) {
  const firstDirection = column === "size" ? -1 : 1;
  sorting.direction = column === sorting.column ? -sorting.direction : firstDirection;
  sorting.column = column;
  showBuffers();
  PANEL.querySelector("[aria-sort] button").focus();
}

function showBuffers() {
  const memory = currentPlan().memory;
  const alive = memory.buffers.filter(buffer => isAlive(buffer, chart.step));
  const total = alive.reduce((sum, buffer) => sum + buffer.size, 0);
  startPanel(`${counted(alive.length, "buffer")} alive, ${bytes(total)}`);
  const node = memory.steps[chart.step];
  if (!node) return;
  const peak = chart.step === memory.peak ? ", the peak" : "";
  const place = paragraph(`At step ${chart.step + 1} of ${memory.steps.length}${peak}: `);
  nodeLink(place, node);
  const hint = paragraph("For another step, click the chart or use ← and → in it. ");
  if (chart.step !== memory.peak) link(hint, "Back to the peak", () => chooseStep(memory.peak));
  if (memory.uncounted) paragraph(uncountedText(memory), "warning");

  const table = element(PANEL, "table");
  const titles = element(table, "tr");
  for (const column of Object.keys(COLUMNS)) {
    const cell = element(titles, "th");
    const button = link(cell, column, () => sortBy(column));
    if (column === sorting.column) {
      cell.setAttribute("aria-sort", sorting.direction > 0 ? "ascending" : "descending");
      button.append(sorting.direction > 0 ? " ▴" : " ▾");
    }
  }
  const key = COLUMNS[sorting.column];
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", {numeric: true}) : a - b);
  for (const buffer of alive.sort((a, b) => sorting.direction * compare(key(a), key(b)))) {
    const row = element(table, "tr");
    const value = heldValue(buffer);
    const cell = element(row, "td");
    link(cell, shortName(value.name), () => chooseBuffer(value));
    if (value === bufferList.chosen) {
      row.className = "chosen";
      link(element(cell, "p"), "Details", () => goToValue(value));
    }
    for (const text of [bytes(buffer.size), buffer.first + 1, buffer.last + 1]) element(row, "td", {}, text);
  }
}

PANEL.onscroll = () => {
  if (state.subject.buffers) bufferList.scroll = PANEL.scrollTop;
};
