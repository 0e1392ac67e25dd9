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
  return words;
}

/** Every word of the query must be part of something said about the match. */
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
  const isBackward = match => Boolean(match.box.beside);
  return [...matches.filter(match => !isBackward(match)), ...matches.filter(isBackward)];
}

function goToMatch(match) {
  if (match.value) goToValue(match.value);
  else goToBox(match.box);
}

function showMatches() {
  startPanel(`${state.matches.length.toLocaleString("en")} found`);
  if (state.matches.length) paragraph("Enter goes to the next one, and ↓ into this list.");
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
}

let matchNumber = -1;

SEARCH.oninput = () => {
  state.matches = findMatches(SEARCH.value);
  matchNumber = -1;
  tell(SEARCH.value.trim() ? {search: true} : {});
};

SEARCH.onkeydown = event => {
  const count = state.matches.length;
  if (!count) return;
  if (event.key === "Enter") {
    matchNumber = event.shiftKey ? (Math.max(matchNumber, 0) + count - 1) % count : (matchNumber + 1) % count;
    goToMatch(state.matches[matchNumber]);
    announce(`${matchNumber + 1} of ${count}`);
  } else if (event.key === "ArrowDown") {
    event.preventDefault();
    tell({search: true});
    PANEL.querySelector("li button").focus();
  }
};
