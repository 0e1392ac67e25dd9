// The side panel: an overview, search results, or one box's details.

const PANEL = document.getElementById("panel"),
  MOST_LISTED = 200;

function showRows(title, rows) {
  element(PANEL, "h3", {}, title);
  const list = element(PANEL, "dl", {class: rows.some(([name]) => name.length > 16) ? "stacked" : ""});
  for (const [name, text] of rows) {
    element(list, "dt", {}, name);
    element(list, "dd", {}, text);
  }
}

function showLinks(title, entries, choose) {
  if (entries.length) element(PANEL, "h3", {}, title);
  for (const [box, text] of entries.slice(0, MOST_LISTED))
    element(PANEL, "button", {}, text).onclick = () => choose(box);
}

const named = box => [box, `${box.name} · ${box.title}`];

function showFindings(findings, choose) {
  if (findings.length) element(PANEL, "h3", {}, "Findings");
  for (const finding of findings.slice(0, MOST_LISTED)) {
    const card = element(PANEL, "div", {class: `finding ${finding.severity}`});
    element(card, "button", {}, `${finding.severity}: ${finding.rule}`).onclick = () => choose(BOXES[finding.boxes[0]]);
    for (const text of [finding.message, finding.help].filter(Boolean)) element(card, "p", {}, text);
  }
}

function showOverview(plan, choose) {
  PANEL.replaceChildren();
  element(PANEL, "h2", {}, "Overview");
  element(
    PANEL,
    "p",
    {},
    "Drag or scroll to move, and zoom with Ctrl + scroll or a pinch. Click a node for its details, and + or − to unfold or fold.",
  );
  showFindings(plan.findings, choose);
  showRows("Legend", [
    ["write", "written into a buffer"],
    ["inplace", "written over an input"],
    ["add", "added to the old gradient"],
    ["null", "not computed (dashed)"],
    ["double line", "a sparse value"],
    ["white box", "the backward pass, which runs up"],
  ]);
  [...PANEL.querySelectorAll("dt")].forEach(term => (term.style.color = DATA.colours.reqs[term.textContent] ?? ""));
  const holders = holdersAtPeak(plan)
    .slice(0, 10)
    .filter(buffer => buffer.box);
  showLinks(
    "Largest at the memory peak",
    holders.map(buffer => [buffer.box, `${bytes(buffer.size)} · ${buffer.name}`]),
    choose,
  );
}

function showMatches(boxes, choose) {
  PANEL.replaceChildren();
  element(PANEL, "h2", {}, `${boxes.length} found`);
  showLinks("Enter goes to the next", boxes.map(named), choose);
}

function showDetails(box, plan, producers, consumers, choose) {
  PANEL.replaceChildren();
  element(PANEL, "h2", {}, box.name);
  for (const line of [box.title, ...box.lines]) element(PANEL, "p", {}, line);
  showFindings(
    plan.findings.filter(finding => finding.boxes.some(id => id === box.id || inSight(BOXES[id]) === box)),
    choose,
  );
  for (const [title, rows] of Object.entries(box.details)) showRows(title, rows);
  showLinks("Producers", producers.map(named), choose);
  showLinks("Consumers", consumers.map(named), choose);
  showLinks("Backward", (box.twins ?? []).map(named), choose);
}
