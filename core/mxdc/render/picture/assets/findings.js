// The findings of `mxdc check`, and what they hold for.

const MOST_NAMED = 3; // in the sentence on what the findings hold for

function otherAllocation() {
  return state.alloc === "static" ? "dynamic" : "static";
}

function isSerious(finding) {
  return finding.severity !== "note";
}

/** A path that is not drawn, such as that of an unused weight, stays text. */
function pathLink(parent, path) {
  const [node] = currentPlan().paths.get(path) ?? [];
  if (node) link(parent, path, () => goToBox(node.box));
  else parent.append(path);
}

function findingCards(findings, title = "Findings") {
  listing(title, findings, (card, finding) => {
    card.className = "finding";
    card.dataset.severity = finding.severity;
    const name = `${finding.severity}: ${finding.rule}`;
    if (finding.nodes.length) link(card, name, () => goToBox(finding.nodes[0].box));
    else element(card, "strong", {}, name);
    message(card, finding.message, pathLink);
    if (finding.help) message(card, finding.help);
    const unquoted = finding.paths.filter(path => !finding.message.includes(`\`${path}\``));
    foldedNames(card, counted(unquoted.length, "more node"), unquoted);
  });
}

/** The links are made when the list is opened, since a finding can name thousands of nodes. */
function foldedNames(parent, title, paths) {
  if (!paths.length) return;
  const folded = element(parent, "details");
  element(folded, "summary", {}, title).onclick = () => {
    if (folded.children.length === 1) paths.forEach(path => pathLink(element(folded, "p"), path));
  };
}

function severitiesText(findings) {
  const severities = [...new Set(findings.map(finding => finding.severity))];
  return severities.map(each => counted(findings.filter(({severity}) => severity === each).length, each)).join(", ");
}

/** Says what is found under this allocation, and points to the other if that has findings of its own. */
function showVerdict() {
  const {findings, wrong} = currentPlan();
  heading("Findings of mxdc check");
  let verdict = severitiesText(findings);
  if (!findings.some(isSerious)) verdict = findings.length ? `No error or warning (${verdict})` : "No finding";
  paragraph(`${verdict} under ${state.alloc} allocation.`, "name").id = "verdict";
  const known = new Set(findings.map(finding => finding.message));
  const other = otherAllocation();
  const more = DATA.plans[other].findings.filter(finding => !known.has(finding.message));
  if (more.length) {
    const style = more.some(isSerious) ? "warning" : "faint";
    const pointer = paragraph(`Only under ${other} allocation: ${severitiesText(more)}. `, style);
    link(pointer, `Show ${other}`, () => setAllocation(other));
  }
  findingCards(findings, null);
  for (const each of new Set(wrong.values())) {
    const names = [...wrong.keys()].filter(name => wrong.get(name) === each);
    foldedNames(PANEL, `MXNet: ${counted(names.length, "gradient")} ${each}`, names);
  }
  message(PANEL, currentPlan().holdsFor).className = "faint";
  for (const [req, names] of Object.entries(currentPlan().reqs)) {
    if (names.length > MOST_NAMED) foldedNames(PANEL, `The req ${req}: ${counted(names.length, "variable")}`, names);
  }
}

/** What MXNet gets wrong about the gradient of a variable of the outermost graph, if anything. */
function wrongGradient(value) {
  return value.gradient && !value.producer.path ? currentPlan().wrong.get(value.name) : undefined;
}
