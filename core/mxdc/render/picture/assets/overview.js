// The panel as the page opens: the model's inputs, outputs and totals, and how to read the page.

const LEGEND = [
  ["write", "written into a buffer", "write"],
  ["inplace", "written over an input", "inplace"],
  ["add", "added to the old gradient", "add"],
  ["null", "not computed (dashed)", "null"],
  ["double line", "a sparse value"],
  ["unfilled box", "the backward pass, which runs up"],
  ["dotted box", "a node outside the open block"],
  ["dot", "a finding of mxdc check"],
  ["red", "a gradient that MXNet gets wrong", "wrong"],
];

const KEYS = [
  ["Tab, arrows", "from box to box"],
  ["Enter", "open a block, or show a node"],
  ["Backspace", "up one level"],
  ["D", "to the details, and back"],
  ["/, N", "search, next match"],
  ["Esc", "back to this summary"],
  ["B, A, M, P", "backward, allocation, memory, panel"],
  ["+, −, 0", "zoom and fit; also Ctrl + scroll"],
];

function showOverview() {
  const {memory} = currentPlan();
  startPanel(DATA.name);
  paragraph("Click a node or a line for details; ▸ opens a block.");
  const isUrgent = Object.values(DATA.plans).some(plan => plan.findings.some(isSerious));
  if (isUrgent) showVerdict();
  listing("Inputs", DATA.inputs.map(number => VALUES[number]), valueRow);
  listing("Outputs", DATA.outputs.map(number => VALUES[number]), valueRow);
  definitions("Totals", DATA.totals);
  if (DATA.unknown) {
    const nodes = counted(DATA.unknown, "node");
    paragraph(`Not counted: ${nodes} of unknown shape. Does an input lack its --shape?`, "warning");
  }
  definitions(`Memory of forward and backward, ${state.alloc}`, memoryRows(memory));
  if (memory.uncounted) paragraph(uncountedText(memory), "warning");
  if (DATA.emulated) paragraph(EMULATED);
  link(paragraph(""), "List the buffers at the peak", () => chooseStep(memory.peak));
  if (!isUrgent) showVerdict();
  definitions("Legend", LEGEND);
  if (DATA.prefix) paragraph(`Names are shown without ${DATA.prefix} before them.`);
  definitions("Keys", KEYS);
}
