// Finding blocks, nodes and values. A match has the `box` to go to, and the `value` if that is what matched.

const SEARCH = byId("search");

function nodeWords(node) {
  const words = [node.path + node.name, node.op];
  if (node.dispatch === "fallback" && node.runs) words.push("fallback");
  if (!node.runs) words.push("skipped");
  return words;
}

function valueWords(value) {
  const words = [value.producer.path + value.name, value.stype, value.dtype];
  if (value.stype !== "dense") words.push("sparse");
  if (value.mxnet?.[state.alloc]) words.push("mxnet");
  if (wrongGradient(value)) words.push("mxnet", "wrong");
  return words;
}

/** A node or value that has the query as its whole name or path comes first, and then such a block. */
function rank(match, query) {
  const {name} = match.value ?? match.node ?? match.box;
  const names = [name, shortName(name), (match.node?.path ?? "") + name];
  if (names.includes(query)) return match.node ? 0 : 1;
  if (names.some(each => each.toLowerCase() === query.toLowerCase())) return 2;
  return match.box.beside ? 4 : 3;
}

/** Every word of the query must be part of something said about the match, unless a finding has it as a path. */
function findMatches(query) {
  const wanted = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!wanted.length) return [];
  const fits = words => {
    const text = words.join(" ").toLowerCase();
    return wanted.every(word => text.includes(word));
  };
  const blocks = BOXES.filter(box => box.structure !== null && fits([box.name]));
  const matches = blocks.map(box => ({box}));
  for (const node of NODES.filter(each => each.box)) {
    if (node.op && fits(nodeWords(node))) {
      matches.push({box: node.box, node});
      continue;
    }
    for (const {value} of node.outputs) {
      const isUsed = value.readers.length || value.output || value.req !== "null";
      if (isUsed && fits(valueWords(value))) matches.push({box: node.box, node, value});
    }
  }
  const path = query.trim();
  const ranked = matches.map(match => [rank(match, path), match]).sort((a, b) => a[0] - b[0]);
  const isListed = node => ranked.some(([place, match]) => place === 0 && match.node === node);
  const named = (currentPlan().paths.get(path) ?? []).filter(node => !isListed(node));
  const others = ranked.map(([, match]) => match).filter(match => !named.includes(match.node));
  return [...named.map(node => ({box: node.box, node})), ...others];
}

function goToMatch(match) {
  if (match.value) goToValue(match.value);
  else goToBox(match.box);
}

function showMatches() {
  startPanel(`${state.matches.length.toLocaleString("en")} found`);
  if (state.matches.length) paragraph("Enter goes to the first one, N to the next, and ↓ into this list.");
  else paragraph("Try part of a name, an operator, a dtype, csr, row_sparse, fallback or skipped.");
  listing(null, state.matches, (row, match) => {
    if (match.value) {
      valueRow(row, match.value);
    } else if (match.node) {
      nodeLink(row, match.node);
      aside(row, match.node.op);
    } else {
      boxRow(row, match.box);
    }
  });
  findingCards(currentPlan().findings.filter(finding => finding.paths.includes(SEARCH.value.trim())));
}

let matchNumber = -1;

SEARCH.oninput = () => {
  state.matches = findMatches(SEARCH.value);
  matchNumber = -1;
  tell(SEARCH.value.trim() ? {search: true} : {});
};

/** The keys then work in the drawing. */
function stepThroughMatches(goesBack) {
  const count = state.matches.length;
  if (!count) return;
  matchNumber = goesBack ? (Math.max(matchNumber, 0) + count - 1) % count : (matchNumber + 1) % count;
  const match = state.matches[matchNumber];
  goToMatch(match);
  spotOf(match.box).element.focus({preventScroll: true});
  announce(`${matchNumber + 1} of ${count}${count > 1 ? "; N goes to the next" : ""}`);
}

SEARCH.onkeydown = event => {
  if (!state.matches.length) return;
  if (event.key === "Enter") {
    stepThroughMatches(event.shiftKey);
  } else if (event.key === "ArrowDown") {
    event.preventDefault();
    tell({search: true});
    PANEL.querySelector("li button").focus();
  }
};
