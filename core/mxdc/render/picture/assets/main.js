// The page's state, and what the user can do to it.

const byId = id => document.getElementById(id);
const CANVAS = byId("canvas"),
  LAYER = byId("drawing"),
  SEARCH = byId("search"),
  MOST_UNFOLDED = 3000;
const state = {...DATA.start, memory: DATA.start.backward, selected: null, matches: [], x: 0, y: 0, scale: 1};
const plan = () => DATA.plans[state.alloc];
let drawing;

function move(changes) {
  Object.assign(state, changes);
  LAYER.setAttribute("transform", `translate(${state.x} ${state.y}) scale(${state.scale})`);
}

/** Shows all of the drawing or, where that would be smaller than `least`, its top. */
function fit(least = 0) {
  const {width, height} = drawing.size,
    view = CANVAS.getBoundingClientRect();
  const scale = Math.max(Math.min(1.3, (view.width - 140) / width, (view.height - 40) / height), least);
  const first = drawing.places.get(ROOT.children[0]),
    tooWide = width * scale > view.width;
  const centre = tooWide ? first.x + first.width / 2 + Math.min(drawing.shift, view.width / 2) / 2 : width / 2;
  move({scale, x: view.width / 2 - centre * scale, y: Math.max((view.height - height * scale) / 2, 20)});
}

/** Draws again. The box `anchor` stays where it is on the screen. */
function redraw(anchor) {
  const before = anchor && drawing?.places.get(anchor);
  drawing = new Drawing(state.backward);
  drawing.paint(LAYER, plan().findings);
  const after = before && drawing.places.get(anchor);
  if (after)
    move({
      x: state.x + (before.x + before.width / 2 - after.x - after.width / 2) * state.scale,
      y: state.y + (before.y - after.y) * state.scale,
    });
  const pressed = {
    forward: !state.backward,
    backward: state.backward,
    [state.alloc]: true,
    "memory-toggle": state.memory,
  };
  for (const id of ["forward", "backward", "static", "dynamic", "memory-toggle"])
    byId(id).setAttribute("aria-pressed", Boolean(pressed[id]));
  byId("memory").hidden = !state.memory;
  if (state.memory) showMemory(plan(), state.alloc === "static", goTo);
  select(drawing.places.has(state.selected) ? state.selected : null);
}

function select(box) {
  state.selected = box;
  const touching = drawing.arrows.filter(arrow => arrow.start === box || arrow.end === box);
  const producers = touching.filter(arrow => arrow.end === box).map(arrow => arrow.start);
  const consumers = touching.filter(arrow => arrow.start === box).map(arrow => arrow.end);
  const classes = {selected: [box], producer: producers, consumer: consumers, found: state.matches.map(inSight)};
  for (const [name, boxes] of Object.entries(classes)) {
    const chosen = new Set(boxes);
    for (const [each, place] of drawing.places) place.group.classList.toggle(name, chosen.has(each));
  }
  for (const arrow of drawing.arrows) arrow.group.classList.toggle("lit", arrow.start === box || arrow.end === box);
  if (box) showDetails(box, plan(), producers, consumers, goTo);
  else if (SEARCH.value.trim()) showMatches(state.matches, goTo);
  else showOverview(plan(), goTo);
}

function goTo(box) {
  if (!box) return;
  for (const container of ancestors(box)) container.open = true;
  Object.assign(state, {selected: box, backward: state.backward || Boolean(box.beside)});
  redraw();
  const place = drawing.places.get(box),
    view = CANVAS.getBoundingClientRect(),
    scale = Math.max(state.scale, 0.9);
  move({
    scale,
    x: view.width / 2 - (place.x + place.width / 2) * scale,
    y: view.height / 2 - (place.y + Math.min(place.height, 200) / 2) * scale,
  });
}

function toggle(box) {
  if (box?.children.length) {
    box.open = !box.open;
    redraw(box);
  }
}

function openTo(depth) {
  for (const box of BOXES) box.open = box.children.length > 0 && ancestors(box).length < depth;
}

function search() {
  const text = SEARCH.value.trim().toLowerCase(),
    has = words => words.toLowerCase().includes(text);
  const inputs = box =>
    (box.details.Inputs ?? []).filter(() => !box.beside).map(([, line]) => line.split("\n")[0].toLowerCase());
  state.matches = BOXES.filter(
    box => text && (state.backward || !box.beside) && (has(box.name) || has(box.title) || inputs(box).includes(text)),
  );
  select(null);
}

function switchTo(changes) {
  const shiftsLayout = "backward" in changes && !state.selected;
  Object.assign(state, changes);
  redraw(state.selected);
  if (shiftsLayout) fit(0.7);
}

let drag = null;
CANVAS.onpointerdown = event => (drag = {x: event.clientX - state.x, y: event.clientY - state.y, moved: false});
window.onpointermove = event => {
  const x = drag && event.clientX - drag.x,
    y = drag && event.clientY - drag.y;
  if (drag && event.buttons && (drag.moved ||= Math.hypot(x - state.x, y - state.y) > 3)) move({x, y});
};
window.onpointerup = () => setTimeout(() => (drag = null));
CANVAS.onclick = event => {
  const box = event.target.closest(".box")?.box ?? null;
  if (!drag?.moved) event.target.closest(".toggle") ? toggle(box) : select(box);
};
CANVAS.ondblclick = event => event.target.closest(".toggle") || toggle(event.target.closest(".box")?.box);
CANVAS.addEventListener(
  "wheel",
  event => {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return move({x: state.x - event.deltaX, y: state.y - event.deltaY});
    const view = CANVAS.getBoundingClientRect(),
      x = event.clientX - view.left,
      y = event.clientY - view.top;
    const scale = Math.min(Math.max(state.scale * Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150), 0.01), 4),
      factor = scale / state.scale;
    move({scale, x: x - (x - state.x) * factor, y: y - (y - state.y) * factor});
  },
  {passive: false},
);

SEARCH.oninput = search;
SEARCH.onkeydown = event => {
  if (event.key === "Enter") goTo(state.matches[(state.matches.indexOf(state.selected) + 1) % state.matches.length]);
};
window.onkeydown = event => {
  if (event.key === "/" && event.target !== SEARCH) {
    event.preventDefault();
    SEARCH.focus();
  }
  if (event.key === "Escape") {
    SEARCH.value = "";
    search();
  }
};
byId("forward").onclick = () => switchTo({backward: false});
byId("backward").onclick = () => switchTo({backward: true, memory: true});
byId("static").onclick = () => switchTo({alloc: "static", memory: true});
byId("dynamic").onclick = () => switchTo({alloc: "dynamic", memory: true});
byId("memory-toggle").onclick = () => switchTo({memory: !state.memory});
byId("fit").onclick = () => fit();
byId("fold").onclick = () => {
  openTo(0);
  redraw();
  fit(0.7);
};
byId("unfold").onclick = () => {
  openTo(Infinity);
  redraw();
  fit(0.7);
};
byId("unfold").disabled = BOXES.length > MOST_UNFOLDED;

openTo(state.depth ?? Infinity);
redraw();
fit(0.7);
goTo(BOXES[state.focus]);
