// What the page knows: boxes, nodes and values with their numbers turned into references, and the state of the view.

const DATA = JSON.parse(document.getElementById("data").textContent);
const BOXES = DATA.boxes;
const NODES = DATA.nodes;
const VALUES = DATA.values;

const state = {
  container: null, // the box whose sheet is shown; null for the overview
  backward: DATA.opening.backward,
  alloc: DATA.opening.alloc,
  subject: {}, // what the panel tells of: a `box`, some `values`, the `search`, the `buffers`, or else the model
  matches: [],
};

BOXES.forEach((box, number) => Object.assign(box, {number, children: [], twins: [], nodes: []}));
for (const box of BOXES) {
  box.parent = BOXES[box.parent] ?? null;
  box.beside = BOXES[box.beside] ?? null;
  box.node = NODES[box.node] ?? null;
  box.parent?.children.push(box);
  box.beside?.twins.push(box);
}
VALUES.forEach(value => Object.assign(value, {readers: [], comesFrom: []}));
for (const value of VALUES) {
  value.becomes = (value.becomes ?? []).map(number => VALUES[number]);
  value.becomes.forEach(later => later.comesFrom.push(value));
  value.gradient = VALUES[value.gradient] ?? null;
}
for (const node of NODES) {
  node.box = BOXES[node.box] ?? null;
  node.box?.nodes.push(node);
  node.inputs = node.inputs.map(([slot, number]) => ({slot, value: VALUES[number]}));
  node.outputs = node.outputs.map(([slot, number]) => ({slot, value: VALUES[number]}));
  for (const {slot, value} of node.inputs) value.readers.push({slot, node});
  for (const {value} of node.outputs) value.producer = node;
}
for (const plan of Object.values(DATA.plans)) {
  const {memory, findings} = plan;
  plan.wrong = new Map(plan.wrong);
  plan.paths = new Map(plan.paths.map(([path, numbers]) => [path, numbers.map(number => NODES[number])]));
  for (const finding of findings) {
    finding.paths = finding.nodes;
    finding.nodes = finding.paths.flatMap(path => plan.paths.get(path));
  }
  memory.steps = memory.steps.map(number => NODES[number]);
  memory.bufferOf = new Map();
  for (const buffer of memory.buffers) {
    buffer.values = buffer.values.map(number => VALUES[number]);
    for (const value of buffer.values) memory.bufferOf.set(value, buffer);
  }
}

function currentPlan() {
  return DATA.plans[state.alloc];
}

/** Outermost first. */
function ancestors(box) {
  const found = [];
  for (let each = box.parent; each; each = each.parent) found.unshift(each);
  return found;
}

/** The container whose sheet a click on `box` opens, if any. A block's backward box opens that block. */
function opens(box) {
  if (box.children.length) return box;
  return box.beside && twinOf(box.beside) === box ? box.beside : null;
}

/** The box that stands for the backward pass of a folded container. */
function twinOf(container) {
  return BOXES[container.twin] ?? null;
}

/** The box on the current sheet that is `box` or hides it; null if it is elsewhere. */
function inSight(box) {
  const outer = [...ancestors(box), box].find(each => each.parent === state.container);
  if (!outer) return null;
  return outer !== box && box.beside ? twinOf(outer) : outer;
}

function shortName(name) {
  const prefix = `${DATA.prefix}_`;
  const shorten = part => (DATA.prefix && part.startsWith(prefix) ? part.slice(prefix.length) : part);
  return name.split(" … ").map(shorten).join(" … ");
}

function describe(value) {
  return `${value.shape} ${value.dtype} ${value.stype}`;
}

function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** As the commands print it. */
function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const limits = [1024, 1024, 10000, 10000, Infinity];
  let unit = 0;
  while (count >= limits[unit]) {
    count /= 1024;
    unit += 1;
  }
  const digits = unit === 0 || count >= 100 ? 0 : 1;
  const format = {minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven"};
  return `${count.toLocaleString("en", format)} ${units[unit]}`;
}
