// The panel for a box or a value.

const PLACE_NAMES = ["stem", "embeddings", "head"];

function showBox(box) {
  const container = box.node ? null : opens(box);
  const subject = container ?? box;
  startPanel(subject.name);
  paragraph(subject.title);
  for (const text of box.fallbacks) paragraph(`FALLBACK: ${text}`, "warning");
  const isWithin = each => each === subject || each.beside === subject || ancestors(each).includes(subject);
  findingCards(currentPlan().findings.filter(finding => finding.nodes.some(node => isWithin(node.box))));
  if (box.node) showNode(box.node);
  else if (container) showBlock(container);
  else showEnd(box);
  const folded = box.nodes.filter(node => node !== box.node);
  const weights = folded.filter(node => !node.op).map(node => node.outputs[0].value);
  if (folded.some(node => node.op)) listing("Weights in this box", weights, valueRow);
  listing("Nodes in this box", folded.filter(node => node.op), (row, node) => {
    valueLink(row, node.outputs[0].value);
    aside(row, node.op);
  });
  listing("Forward", box.beside && !container ? [box.beside] : [], boxRow);
  listing("Backward", container ? [] : box.twins, boxRow);
}

function showNode(node) {
  if (!node.runs && node.op) paragraph("Skipped: nothing needs its results.");
  const slotRow = (row, {slot, value}) => {
    element(row, "span", {}, `${slot}: `);
    valueRow(row, value);
  };
  if (!node.op) {
    showValueFacts(node.outputs[0].value);
    return;
  }
  listing("Inputs", node.inputs, slotRow);
  listing("Outputs", node.outputs, slotRow);
  const variables = node.backward ? [] : node.inputs.map(({value}) => value).filter(value => !value.producer.op);
  const gradients = variables.map(value => value.gradient).filter(Boolean);
  const written = [...node.outputs.map(({value}) => value), ...gradients].filter(value => value.req);
  listing("Reqs", written, (row, value) => {
    valueLink(row, value);
    showReq(row, value);
  });
  const wrong = variables.filter(wrongGradient);
  definitions("Gradients in MXNet", wrong.map(value => [shortName(value.name), wrongGradient(value), "wrong"]));
  const described = variables.filter(value => value.statistics);
  definitions("Weights", described.map(value => [shortName(value.name), value.statistics]));
  definitions("Attributes", Object.entries(node.attributes ?? {}));
  const about = [["dispatch", node.dispatch]];
  if (node.origin) about.push(["script", node.origin]);
  definitions("Node", about);
}

/** An output or a variable's gradient, which is no node of the graph. */
function showEnd(box) {
  const arrows = sheet.arrows.filter(arrow => arrow.end.box === box);
  for (const value of arrows.flatMap(arrow => arrow.values)) showValueFacts(value);
}

function showBlock(block) {
  if (PLACE_NAMES.includes(block.name)) paragraph("Named after its place in the network; the file has no such name.");
  const holds = box => box !== null && ancestors(box).includes(block);
  const nodes = NODES.filter(node => node.op && !node.backward && holds(node.box));
  const isForward = ({node}) => !node.backward;
  const read = new Set(nodes.flatMap(node => node.inputs.map(({value}) => value)));
  const made = nodes.flatMap(node => node.outputs.map(({value}) => value));
  const isDrawnOutside = ({producer}) => producer.box?.node === producer && !holds(producer.box);
  listing("Reads", [...read].filter(isDrawnOutside), valueRow);
  const leaves = value => value.output || value.readers.filter(isForward).some(({node}) => !holds(node.box));
  listing("Gives", made.filter(leaves), valueRow);
  const counts = new Map();
  for (const {op} of nodes) counts.set(op, (counts.get(op) ?? 0) + 1);
  definitions("Operators", [...counts].sort((a, b) => b[1] - a[1]));
  const alike = BOXES.filter(box => box !== block && box.structure !== null && box.structure === block.structure);
  listing("The same operators and wiring", alike, (row, box) => link(row, shortName(box.name), () => openBox(box)));
}

function showReq(parent, value) {
  message(parent, value.reason);
  const buffer = currentPlan().memory.bufferOf.get(value);
  if (buffer) {
    const offset = state.alloc === "static" ? ` at offset ${buffer.offset.toLocaleString("en")}` : "";
    const life = `steps ${buffer.first + 1} to ${buffer.last + 1}`;
    paragraph(`buffer #${buffer.index}, ${bytes(buffer.size)}${offset}, ${life}`, "faint", parent);
  }
  const theirs = value.mxnet?.[state.alloc];
  if (theirs) paragraph(`MXNet: ${theirs}`, "wrong", parent);
}

function showValueFacts(value) {
  paragraph(describe(value), "name");
  if (value.output) paragraph(`It is the output ${value.output} of its graph.`);
  if (value.statistics) paragraph(value.statistics);
  listing("Producer", value.producer.op ? [value.producer] : [], (row, node) => {
    nodeLink(row, node);
    aside(row, node.op);
  });
  listing("Comes from", value.comesFrom, valueRow);
  const readerRow = (row, {slot, node}) => {
    nodeLink(row, node);
    aside(row, `${node.op}, as ${slot}${node.runs ? "" : " (skipped)"}`);
  };
  listing("Consumers", value.readers.filter(({node}) => !node.backward), readerRow);
  listing("Goes on as", value.becomes, valueRow);
  listing("Consumers in the backward pass", value.readers.filter(({node}) => node.backward), readerRow);
  listing(`Gradient: ${value.gradientReq}`, value.gradient ? [value.gradient] : [], valueRow);
  const variables = value.gradient ? [value] : VALUES.filter(each => each.gradient === value);
  for (const variable of variables.filter(wrongGradient)) {
    paragraph(`The gradient of ${variable.name} in MXNet: ${wrongGradient(variable)}`, "wrong");
  }
  if (value.req) {
    heading("Req");
    showReq(PANEL, value);
  }
}

function showValues(values) {
  if (values.length === 1) {
    startPanel(values[0].name);
    showValueFacts(values[0]);
  } else {
    startPanel(counted(values.length, "value"));
    listing("On this line", values, valueRow);
  }
}
