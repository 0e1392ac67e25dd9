// The parts from which the side panel is put together.

const PANEL = byId("panel");
const FIRST_LISTED = 100;

function startPanel(title) {
  PANEL.replaceChildren();
  const close = element(PANEL, "button", {class: "close", "aria-label": "Close the panel"}, "×");
  close.onclick = () => setPanel(false);
  if (!byId("memory").hidden && !state.subject.buffers) link(paragraph(""), "← The list of buffers", backToBuffers);
  element(PANEL, "h2", {}, title);
}

function heading(text) {
  element(PANEL, "h3", {}, text);
}

function paragraph(text, style = "faint", parent = PANEL) {
  return element(parent, "p", {class: style}, text);
}

/** Each row is [term, text], or [term, text, the term's style]. */
function definitions(title, rows) {
  if (!rows.length) return;
  heading(title);
  const list = element(PANEL, "dl");
  for (const [term, text, style] of rows) {
    element(list, "dt", style ? {class: style} : {}, term);
    element(list, "dd", {}, text);
  }
}

/** `fill(row, item)` writes one row. A long list is cut, says so, and offers the rest. */
function listing(title, items, fill) {
  if (!items.length) return;
  if (title) heading(title);
  const list = element(PANEL, "ul");
  const addRows = some => some.forEach(item => fill(element(list, "li"), item));
  addRows(items.slice(0, FIRST_LISTED));
  if (items.length <= FIRST_LISTED) return;
  const note = paragraph(`The first ${FIRST_LISTED} of ${items.length.toLocaleString("en")} are listed. `);
  link(note, "List all", () => {
    addRows(items.slice(FIRST_LISTED));
    list.children[FIRST_LISTED].querySelector("button")?.focus();
    note.remove();
  });
}

function aside(row, text) {
  if (text) element(row, "span", {class: "faint"}, ` ${text}`);
}

function boxRow(row, box) {
  link(row, shortName(box.name), () => goToBox(box));
  aside(row, box.title);
}

function nodeLink(row, node) {
  const name = node.path + shortName(node.name);
  if (node.box) link(row, name, () => goToBox(node.box));
  else element(row, "span", {}, name);
}

function valueLink(row, value) {
  link(row, value.producer.path + shortName(value.name), () => goToValue(value));
}

function valueRow(row, value) {
  valueLink(row, value);
  aside(row, describe(value));
}

/** Messages put names between backticks. `fill(code, name)` writes one. */
function message(parent, text, fill = (code, name) => code.append(name)) {
  const line = element(parent, "p");
  text.split("`").forEach((part, index) => (index % 2 ? fill(element(line, "code"), part) : line.append(part)));
  return line;
}
