// The keyboard.

const DIRECTIONS = {ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0]};

/** Up and down follow the lines where there are any. */
function neighbour(spot, [across, down]) {
  const from = centreOf(spot);
  const ahead = other => (centreOf(other).x - from.x) * across + (centreOf(other).y - from.y) * down;
  const sideways = other => Math.abs((centreOf(other).x - from.x) * down + (centreOf(other).y - from.y) * across);
  const touching = sheet.arrows.filter(({start, end}) => start === spot || end === spot);
  const isLinked = other => touching.some(({start, end}) => start === other || end === other);
  const candidates = sheet.spots.filter(other => ahead(other) > 1);
  const linked = down ? candidates.filter(isLinked) : [];
  const distance = other => ahead(other) + (down ? 0.2 : 10) * sideways(other);
  return (linked.length ? linked : candidates).sort((a, b) => distance(a) - distance(b))[0];
}

function focusDrawing() {
  const spot = state.subject.box === state.container ? null : spotOf(state.subject.box);
  (spot?.element ?? CANVAS.querySelector(".box")).focus({preventScroll: true});
}

function switchFocus() {
  if (PANEL.contains(document.activeElement)) {
    focusDrawing();
  } else {
    setPanel(true);
    PANEL.focus();
  }
}

function escape() {
  SEARCH.value = "";
  state.matches = [];
  state.subject = {};
  refresh();
  focusDrawing();
}

const SHORTCUTS = {
  "/": () => SEARCH.select(),
  Backspace: () => byId("up").click(),
  b: () => byId(state.backward ? "forward" : "backward").click(),
  a: () => byId(otherAllocation()).click(),
  m: () => byId("memory-toggle").click(),
  p: () => byId("panel-toggle").click(),
  d: switchFocus,
  n: event => stepThroughMatches(event.shiftKey),
  "+": () => byId("zoom-in").click(),
  "=": () => byId("zoom-in").click(),
  "-": () => byId("zoom-out").click(),
  0: fitWhole,
};

function actionFor(event) {
  const spot = event.target.spot;
  if (event.key === "Escape") return escape;
  if (event.target === SEARCH || event.ctrlKey || event.metaKey || event.altKey) return null;
  if (spot && (event.key === "Enter" || event.key === " ")) return () => activate(spot);
  if (event.key in DIRECTIONS && !PANEL.contains(event.target)) {
    if (!spot) return focusDrawing;
    return () => neighbour(spot, DIRECTIONS[event.key])?.element.focus({preventScroll: true});
  }
  return SHORTCUTS[event.key] ?? SHORTCUTS[event.key.toLowerCase()];
}

window.onkeydown = event => {
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    action(event);
  }
};

byId("stage").addEventListener("focusin", event => {
  if (event.target.spot && !drag) reveal(event.target.spot);
});
