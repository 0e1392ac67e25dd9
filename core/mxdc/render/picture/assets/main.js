// Going from sheet to sheet and from subject to subject, and the controls that do so.

function showSubject() {
  const {box, values, search, buffers} = state.subject;
  if (buffers) showBuffers();
  else if (box) showBox(box);
  else if (values) showValues(values);
  else if (search) showMatches();
  else showOverview();
}

/** Brings everything but the drawing up to date. */
function refresh() {
  const hadFocus = PANEL.contains(document.activeElement);
  showSubject();
  if (hadFocus) PANEL.focus();
  highlight();
  if (!byId("memory").hidden) showMemory();
  const pressed = {
    forward: !state.backward,
    backward: state.backward,
    static: state.alloc === "static",
    dynamic: state.alloc === "dynamic",
    "memory-toggle": !byId("memory").hidden,
    "panel-toggle": !PANEL.hidden,
  };
  for (const [id, isPressed] of Object.entries(pressed)) byId(id).setAttribute("aria-pressed", isPressed);
  saveAddress();
}

function tell(subject) {
  state.subject = subject;
  PANEL.hidden = false;
  refresh();
  PANEL.scrollTop = 0;
}

function setPanel(isOpen) {
  if (!isOpen && PANEL.contains(document.activeElement)) focusDrawing();
  PANEL.hidden = !isOpen;
  refresh();
}

function showTrail() {
  const trail = byId("trail");
  trail.replaceChildren();
  link(trail, DATA.name, () => openBox(null));
  for (const box of state.container ? [...ancestors(state.container), state.container] : []) {
    element(trail, "span", {}, "›");
    link(trail, shortName(box.name), () => openBox(box));
  }
  control("up", goUp, state.container ? null : "This is the whole model: no block is open");
}

/** A new sheet is a step in the browser's history. */
function showSheet(container, backward, isNewStep = true) {
  const hadFocus = CANVAS.contains(document.activeElement) || byId("trail").contains(document.activeElement);
  const isOther = container !== state.container;
  state.container = container;
  state.backward = backward;
  if (isNewStep && isOther) saveAddress(true);
  drawSheet();
  showTrail();
  fitLegibly();
  if (hadFocus) focusDrawing();
}

function openBox(container, isNewStep = true) {
  state.subject = container ? {box: container} : {};
  showSheet(container, state.backward, isNewStep);
  refresh();
}

function goUp() {
  const left = state.container;
  openBox(left.parent);
  spotOf(left).element.focus({preventScroll: true});
}

function bringIntoSight(box) {
  const backward = state.backward || box.beside !== null;
  if (box.parent !== state.container || backward !== state.backward) showSheet(box.parent, backward);
  reveal(spotOf(box));
}

function goToBox(box) {
  state.subject = {box};
  bringIntoSight(box);
  tell({box});
}

function goToValue(value) {
  if (value.producer.box) bringIntoSight(value.producer.box);
  tell({values: [value]});
}

function activate(spot) {
  if (spot.box && opens(spot.box)) {
    openBox(opens(spot.box));
  } else if (spot.box) {
    tell({box: spot.box});
  } else if (spot.outside.length === 1) {
    goToBox(spot.outside[0]);
  } else {
    const arrows = sheet.arrows.filter(arrow => arrow.start === spot || arrow.end === spot);
    tell({values: [...new Set(arrows.flatMap(arrow => arrow.values))]});
  }
}

function setPass(backward) {
  if (!backward && state.subject.box?.beside) state.subject = {box: state.subject.box.beside};
  showSheet(state.container, backward);
  refresh();
}

function setAllocation(alloc) {
  const hadFocus = CANVAS.contains(document.activeElement);
  state.alloc = alloc;
  state.matches = findMatches(SEARCH.value);
  drawSheet();
  refresh();
  if (hadFocus) focusDrawing();
}

function toggleMemory() {
  if (byId("memory").hidden) {
    chooseStep(chart.step);
    CHART.focus();
    return;
  }
  byId("memory").hidden = true;
  if (state.subject.buffers) state.subject = {};
  refresh();
}

function afterResize() {
  if (view.isUntouched) fitLegibly();
  const selected = state.subject.box && spotOf(state.subject.box);
  if (selected) reveal(selected);
  if (!byId("memory").hidden) drawChart();
}

CANVAS.onclick = event => {
  // The second click of two would land on the sheet that the first opened.
  if (drag?.hasMoved || event.detail > 1) return;
  const spot = event.target.closest(".box")?.spot;
  const arrow = event.target.closest(".arrow")?.arrow;
  if (spot) {
    activate(spot);
  } else if (arrow) {
    tell({values: arrow.values});
  } else {
    state.subject = state.container ? {box: state.container} : {};
    refresh();
  }
};
byId("forward").onclick = () => setPass(false);
byId("backward").onclick = () => setPass(true);
byId("static").onclick = () => setAllocation("static");
byId("dynamic").onclick = () => setAllocation("dynamic");
byId("memory-toggle").onclick = toggleMemory;
byId("panel-toggle").onclick = () => setPanel(PANEL.hidden);
byId("fit").onclick = fitWhole;
byId("zoom-in").onclick = () => zoom(1.25);
byId("zoom-out").onclick = () => zoom(0.8);
window.onpopstate = event => followAddress(event.state === null);
new ResizeObserver(afterResize).observe(byId("stage"));

for (const [alloc, {findings}] of Object.entries(DATA.plans)) {
  const serious = findings.filter(isSerious);
  byId(alloc).title = severitiesText(serious);
  if (serious.length) byId(alloc).className = `has-${serious[0].severity}`;
}
const hasAddress = location.hash !== "";
followAddress(true);
chart.step = currentPlan().memory.peak;
frameChart(Infinity);
if (DATA.opening.focus !== null && !hasAddress) goToBox(BOXES[DATA.opening.focus]);
