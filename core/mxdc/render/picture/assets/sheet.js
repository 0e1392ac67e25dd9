// Draws the current sheet as SVG, where Graphviz placed its parts.

const ROW_HEIGHT = 14;
const SPAN_GAP = 7;
const ROUNDED = ["variable", "output", "gradient", "port"];

// What is drawn. A spot is a box, or a port for the boxes `outside`, with its rectangle and its element.
let sheet = {width: 0, height: 0, spots: [], arrows: []};

function drawSheet() {
  const described = DATA.sheets[state.backward ? "backward" : "forward"][state.container?.number ?? ""];
  const layout = DATA.layouts[described.layout];
  const spots = described.boxes.map((each, index) => ({
    box: BOXES[each.box] ?? null,
    outside: (each.outside ?? []).map(number => BOXES[number]),
    rows: each.rows,
    rectangle: layout.boxes[index],
  }));
  const arrows = described.links.map((each, index) => ({
    ...each,
    ...layout.links[index],
    start: spots[each.start],
    end: spots[each.end],
    values: each.values.map(number => VALUES[number]),
  }));
  sheet = {width: layout.width, height: layout.height, spots, arrows};

  const layer = byId("drawing");
  layer.replaceChildren();
  for (const arrow of arrows) drawArrow(layer, arrow);
  const inReadingOrder = [...spots].sort((a, b) => centreOf(a).y - centreOf(b).y || centreOf(a).x - centreOf(b).x);
  for (const spot of inReadingOrder) drawSpot(layer, spot);
  drawPins();
  squeezeTexts(layer);
}

function centreOf(spot) {
  const [left, top, width, height] = spot.rectangle;
  return {x: left + width / 2, y: top + height / 2};
}

function spotOf(box) {
  const seen = box && inSight(box);
  return sheet.spots.find(spot => (seen ? spot.box === seen : spot.outside.includes(box))) ?? null;
}

function drawRows(group, rows, x, top, room, anchor) {
  rows.forEach((row, index) => {
    const text = element(group, "text", {x, y: top + (index + 1) * ROW_HEIGHT - 3, "text-anchor": anchor});
    text.room = room;
    const spans = row.filter(([, , alloc]) => alloc === null || alloc === state.alloc);
    spans.forEach(([words, style], place) => element(text, "tspan", {class: style, dx: place ? SPAN_GAP : 0}, words));
  });
}

/** The room for a text was estimated without the browser's font. */
function squeezeTexts(layer) {
  const tooWide = [...layer.querySelectorAll("text")].filter(text => text.getBBox().width > text.room);
  for (const text of tooWide) {
    text.setAttribute("textLength", text.room);
    text.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
}

function drawSpot(layer, spot) {
  const [x, y, width, height] = spot.rectangle;
  const {kind, family, marks, differs} = spot.box ?? {kind: "port", family: "", marks: [], differs: []};
  const classes = ["box", kind, family, ...marks];
  if (differs.includes(state.alloc)) classes.push("differs");
  const group = element(layer, "g", {class: classes.join(" "), tabindex: 0, role: "button"});
  group.spot = spot;
  spot.element = group;
  const isContainer = spot.box && opens(spot.box);
  const name = (spot.box ?? spot.outside[0]).name;
  element(group, "title", {}, isContainer ? `Open ${name}` : name);
  element(group, "rect", {x, y, width, height, rx: ROUNDED.includes(kind) ? 11 : 3});
  if (isContainer) {
    const {y: middle} = centreOf(spot);
    const right = x + width;
    const points = `${right - 13},${middle - 5} ${right - 6},${middle} ${right - 13},${middle + 5}`;
    element(group, "polygon", {class: "opener", points});
  }
  drawRows(group, spot.rows, x + width / 2, y + 4, width - 28, "middle");
}

function drawArrow(layer, arrow) {
  const isSparse = arrow.values.some(value => value.stype !== "dense");
  const classes = ["arrow"];
  if (arrow.req) classes.push(`req-${arrow.req}`);
  if (isSparse) classes.push("double");
  if (arrow.values.some(value => value.mxnet?.[state.alloc])) classes.push("differs");
  const group = element(layer, "g", {class: classes.join(" ")});
  group.arrow = arrow;
  arrow.element = group;
  element(group, "title", {}, arrow.values.slice(0, 10).map(value => `${value.name}: ${describe(value)}`).join("\n"));
  const [first, ...others] = arrow.points;
  const d = `M${first.join(" ")}C${others.flat().join(" ")}`;
  element(group, "path", {class: "reach", d});
  element(group, "path", {class: "line", d});
  if (isSparse) element(group, "path", {class: "core", d});
  element(group, "polygon", {points: arrowhead(arrow)});
  if (arrow.label) {
    const [left, top, width] = arrow.label;
    drawRows(group, arrow.rows, left + 6, top, width - 6, "start");
  }
}

/** At the end of the curve, or at its start in the backward pass. */
function arrowhead(arrow) {
  const fromTip = arrow.backward ? arrow.points : [...arrow.points].reverse();
  const [x, y] = fromTip[0];
  const [backX, backY] = fromTip.find(point => Math.hypot(point[0] - x, point[1] - y) > 4) ?? fromTip.at(-1);
  const angle = Math.atan2(backY - y, backX - x);
  const corner = turn => `${x + 8 * Math.cos(angle + turn)},${y + 8 * Math.sin(angle + turn)}`;
  return `${x},${y} ${corner(-0.45)} ${corner(0.45)}`;
}

/** Findings come gravest first, and a box gets the pin of its first. */
function drawPins() {
  const pinned = new Set();
  for (const finding of currentPlan().findings) {
    for (const {box} of finding.nodes) {
      const spot = spotOf(box.beside && !state.backward ? box.beside : box);
      if (!spot?.box || pinned.has(spot)) continue;
      if (finding.severity === "note" && opens(spot.box)) continue;
      pinned.add(spot);
      const [cx, cy] = spot.rectangle;
      const pin = element(spot.element, "circle", {class: `pin ${finding.severity}`, cx, cy, r: 6});
      element(pin, "title", {}, `${finding.severity}: ${finding.rule}`);
    }
  }
}

/** Marks the panel's subject, its neighbours, and what the search found. */
function highlight() {
  const {box, values = []} = state.subject;
  const selected = box && box !== state.container ? spotOf(box) : null;
  const carries = arrow => arrow.values.some(value => values.includes(value));
  const lit = sheet.arrows.filter(arrow => arrow.start === selected || arrow.end === selected || carries(arrow));
  const found = new Set(state.matches.map(match => inSight(match.box)));
  for (const arrow of sheet.arrows) arrow.element.classList.toggle("lit", lit.includes(arrow));
  for (const spot of sheet.spots) {
    const classes = spot.element.classList;
    classes.toggle("selected", spot === selected);
    classes.toggle("producer", spot !== selected && lit.some(arrow => arrow.start === spot));
    classes.toggle("consumer", spot !== selected && lit.some(arrow => arrow.end === spot));
    classes.toggle("found", spot.box !== null && found.has(spot.box));
  }
}
