// Moving and zooming the drawing.

const CANVAS = byId("canvas");
const MARGIN = 12;
const SMALLEST_WHOLE = 0.6; // below this scale, a part that can be read is better than the whole
const LEGIBLE_SCALE = 0.72;
const LARGEST_FIT = 1.25;

const view = {x: 0, y: 0, scale: 1, isUntouched: true};

function moveView(changes) {
  Object.assign(view, {isUntouched: false}, changes);
  byId("drawing").setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
}

function fittingScale() {
  const across = (CANVAS.clientWidth - 2 * MARGIN) / sheet.width;
  const down = (CANVAS.clientHeight - 2 * MARGIN) / sheet.height;
  return {across, whole: Math.max(Math.min(across, down, LARGEST_FIT), 0.02)};
}

function showAtScale(scale, centre = sheet.width / 2) {
  const y = Math.max((CANVAS.clientHeight - sheet.height * scale) / 2, MARGIN);
  moveView({scale, x: CANVAS.clientWidth / 2 - centre * scale, y});
}

function fitWhole() {
  showAtScale(fittingScale().whole);
}

/** All of the sheet or, where that could not be read, the top of its main column: the backward one, if that is shown. */
function fitLegibly() {
  const {across, whole} = fittingScale();
  if (whole >= SMALLEST_WHOLE) {
    showAtScale(whole);
  } else if (across >= SMALLEST_WHOLE) {
    showAtScale(Math.min(across, 0.9));
  } else {
    const backward = sheet.spots.filter(spot => spot.box?.kind === "backward");
    const centres = (backward.length ? backward : sheet.spots).map(centreOf).sort((a, b) => a.x - b.x);
    const {x: median} = centres[Math.floor(centres.length / 2)];
    const half = (CANVAS.clientWidth / 2 - MARGIN) / LEGIBLE_SCALE;
    const column = centres.filter(({x}) => Math.abs(x - median) <= Math.max(half / 2, 0));
    const top = Math.min(...column.map(({y}) => y));
    showAtScale(LEGIBLE_SCALE, Math.min(Math.max(median, half), sheet.width - half));
    moveView({y: Math.min(view.y, CANVAS.clientHeight / 4 - top * LEGIBLE_SCALE)});
  }
  view.isUntouched = true;
}

/** Moves only if the spot is not wholly in the window. */
function reveal(spot) {
  const [left, top, width, height] = spot.rectangle.map(length => length * view.scale);
  const centre = centreOf(spot);
  if (view.x + left < 0 || view.x + left + width > CANVAS.clientWidth) {
    moveView({x: CANVAS.clientWidth / 2 - centre.x * view.scale});
  }
  if (view.y + top < 0 || view.y + top + height > CANVAS.clientHeight) {
    moveView({y: CANVAS.clientHeight / 2 - centre.y * view.scale});
  }
}

function zoom(factor, x = CANVAS.clientWidth / 2, y = CANVAS.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, 0.02), 4);
  const change = scale / view.scale;
  moveView({scale, x: x - (x - view.x) * change, y: y - (y - view.y) * change});
}

let drag = null;

CANVAS.onpointerdown = event => {
  drag = {x: event.clientX - view.x, y: event.clientY - view.y, hasMoved: false};
};

window.onpointermove = event => {
  if (!drag || !event.buttons) return;
  const x = event.clientX - drag.x;
  const y = event.clientY - drag.y;
  drag.hasMoved ||= Math.hypot(x - view.x, y - view.y) > 3;
  if (drag.hasMoved) moveView({x, y});
};

// After the click that follows, which asks whether it ends a drag.
window.onpointerup = () => setTimeout(() => (drag = null));

CANVAS.onwheel = event => {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) {
    const {left, top} = CANVAS.getBoundingClientRect();
    const amount = Math.max(-30, Math.min(30, event.deltaY));
    zoom(Math.exp(-amount / 150), event.clientX - left, event.clientY - top);
  } else {
    moveView({x: view.x - event.deltaX, y: view.y - event.deltaY});
  }
};
