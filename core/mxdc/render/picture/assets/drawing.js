// The boxes and arrows in sight, as SVG. A cell is the room for a forward box, and for its backward
// boxes in a copy of the layout that lies to the right.

const DATA = JSON.parse(document.getElementById("data").textContent);
const BOXES = DATA.boxes,
  ROOT = {children: [], open: true};
const PADDING = 16,
  HEADER = 30,
  PASS_GAP = 110,
  STACK_GAP = 40,
  FAINT = "#475569";

BOXES.forEach((box, id) => Object.assign(box, {id, children: [], twins: []}));
for (const box of BOXES) {
  box.parent = BOXES[box.parent] ?? ROOT;
  box.beside = BOXES[box.beside];
  (box.beside ? box.beside.twins : box.parent.children).push(box);
}
const ARROWS = DATA.arrows.map(([start, end, label, sparse, req, mxnet]) => ({
  start: BOXES[start],
  end: BOXES[end],
  label,
  sparse,
  req,
  mxnet,
}));

function element(parent, tag, attributes = {}, text = null) {
  const inSvg = parent instanceof SVGElement;
  const made = inSvg ? document.createElementNS(parent.namespaceURI, tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  if (text !== null) made.textContent = text;
  return parent.appendChild(made);
}

function ancestors(box) {
  const found = [];
  for (let each = box.parent; each !== ROOT; each = each.parent) found.unshift(each);
  return found;
}

/** The box that is drawn for `box`: itself, the folded container that hides it, or that container's backward. */
function inSight(box) {
  const folded = ancestors(box).find(each => !each.open);
  if (!folded) return box;
  if (!box.beside) return folded;
  return (folded.summary ??= {
    kind: "backward",
    name: folded.name,
    title: "backward of the block",
    lines: [],
    reqs: [],
    marks: [],
    details: {},
    children: [],
    parent: folded.parent,
    beside: folded,
  });
}

const ruler = document.createElement("canvas").getContext("2d");

function textRows(box) {
  const shorten = text => (text.length > 56 ? text.slice(0, 27) + "…" + text.slice(-28) : text);
  const names = box.kind === "block" || !("id" in box) ? box.name.split(/ (?=… )/) : [box.name];
  const rows = [
    ...names.map(name => ({text: name, size: 12, bold: true})),
    ...[box.title, ...box.lines].filter(Boolean).map(text => ({text, size: 10, fill: FAINT})),
    ...box.reqs
      .slice(0, 8)
      .map(([what, req]) => ({text: `${what}: ${req}`, size: 10, fill: DATA.colours.reqs[req], bold: true})),
  ];
  for (const row of rows) {
    row.text = shorten(row.text);
    ruler.font = `${row.bold ? "bold " : ""}${row.size}px Helvetica, Arial, sans-serif`;
    row.width = ruler.measureText(row.text).width;
  }
  return rows;
}

class Drawing {
  constructor(backward) {
    this.backward = backward;
    this.places = new Map(); // box -> {x, y, width, height}, and its `group` once drawn
    this.twins = new Map();
    this.links = new Map(); // container -> the links between its children, by their ends
    this.arrows = this.visibleArrows();
    this.size = this.arrange(ROOT);
    this.shift = backward ? this.size.width + PASS_GAP : 0;
    this.size.width += this.shift;
    this.position(ROOT, 0, 0);
  }

  visibleArrows() {
    for (const box of this.backward ? BOXES : []) {
      const seen = box.beside && inSight(box);
      if (seen) this.twins.set(seen.beside, (this.twins.get(seen.beside) ?? new Set()).add(seen));
      if (seen && seen !== box)
        seen.marks = [...new Set([...seen.marks, ...box.marks.filter(mark => mark !== "skipped")])];
    }
    const key = box => box.id ?? `b${box.beside.id}`,
      found = new Map();
    for (const arrow of ARROWS.filter(each => this.backward || !each.req)) {
      const start = inSight(arrow.start),
        end = inSight(arrow.end),
        name = `${key(start)} ${key(end)}`;
      if (start !== end && (!found.has(name) || arrow.mxnet))
        found.set(name, {...arrow, start, end, link: this.link(start, end, arrow.req)});
    }
    return [...found.values()];
  }

  /** The link between the two cells that hold these boxes, in the innermost container that has both. */
  link(start, end, isBackward) {
    const [upper, lower] = (isBackward ? [end, start] : [start, end])
      .map(box => box.beside ?? box)
      .map(box => [...ancestors(box), box]);
    const level = upper.findIndex((box, index) => box !== lower[index]);
    const from = upper[level],
      to = lower[level];
    if (!from || !to || from.id > to.id) return null;
    if (!this.links.has(from.parent)) this.links.set(from.parent, new Map());
    const links = this.links.get(from.parent),
      name = `${from.id} ${to.id}`;
    if (!links.has(name)) links.set(name, {ends: [from, to], container: from.parent});
    return links.get(name);
  }

  measure(box) {
    const rows = textRows(box),
      textWidth = Math.max(...rows.map(row => row.width)) + (box.children.length ? 44 : 24);
    const place = {rows, width: textWidth, height: rows.reduce((sum, row) => sum + row.size + 3, 10)};
    if (box.open) {
      const inner = this.arrange(box),
        title = rows[0].width + rows.slice(1, 2).reduce((sum, row) => sum + row.width, 60);
      Object.assign(place, {
        inner,
        width: Math.max(inner.width + 2 * PADDING, title),
        height: inner.height + HEADER + 2 * PADDING,
      });
    }
    this.places.set(box, place);
    return place;
  }

  arrange(container) {
    const cells = new Map();
    for (const box of container.children) {
      const own = this.measure(box),
        stack = [...(this.twins.get(box) ?? [])].reverse().map(twin => this.measure(twin));
      const right = stack.reduce((most, each) => Math.max(most, each.width), 0);
      const stackHeight = stack.reduce((sum, each) => sum + each.height + STACK_GAP, -STACK_GAP);
      // An open container has its own backward boxes below it, in room that both passes leave.
      const height =
        box.open && stack.length ? own.height + STACK_GAP + stackHeight : Math.max(own.height, stackHeight);
      cells.set(box, {box, own, stack, width: Math.max(own.width, right), height});
    }
    const links = [...(this.links.get(container)?.values() ?? [])];
    for (const link of links) [link.from, link.to] = link.ends.map(box => cells.get(box));
    container.cells = [...cells.values()];
    return layOut(container.cells, links);
  }

  position(container, left, top) {
    container.origin = {x: left, y: top};
    for (const {box, own, stack, x, y, width, height} of container.cells) {
      Object.assign(own, {
        x: left + x + (width - own.width) / 2,
        y: top + y + (box.open ? 0 : (height - own.height) / 2),
      });
      let next =
        top + y + (box.open ? own.height + STACK_GAP : stack.length === 1 ? (height - stack[0].height) / 2 : 0);
      for (const twin of stack) {
        Object.assign(twin, {x: this.shift + left + x + (width - twin.width) / 2, y: next});
        next += twin.height + STACK_GAP;
      }
      if (box.open) this.position(box, own.x + (own.width - own.inner.width) / 2, own.y + HEADER + PADDING);
    }
  }

  paint(layer, findings) {
    layer.replaceChildren();
    const frames = [...this.places.keys()]
      .filter(box => box.open)
      .sort((a, b) => ancestors(a).length - ancestors(b).length);
    for (const box of frames) {
      const {x, y, width, height} = this.places.get(box);
      if (this.backward && box.kind === "block")
        element(layer, "rect", {class: "frame", x: x + this.shift, y, width, height, rx: 4});
      this.paintBox(layer, box);
    }
    this.arrows.forEach(arrow => this.paintArrow(layer, arrow));
    for (const box of this.places.keys()) if (!box.open) this.paintBox(layer, box);
    const pinned = new Set();
    for (const finding of findings) {
      for (const box of finding.boxes.map(id =>
        this.places.has(inSight(BOXES[id])) ? inSight(BOXES[id]) : inSight(BOXES[id].beside),
      )) {
        if (!pinned.has(box))
          this.badge(
            this.places.get(box).group,
            `pin ${finding.severity}`,
            0,
            0,
            finding.severity === "note" ? "i" : "!",
          );
        pinned.add(box);
      }
    }
  }

  badge(group, kind, x, y, sign) {
    const badge = element(group, "g", {class: kind, transform: `translate(${x} ${y})`});
    element(badge, "circle", {r: 8});
    element(badge, "text", {y: 4, "text-anchor": "middle", "font-size": 12}, sign);
  }

  paintBox(layer, box) {
    const place = this.places.get(box),
      {x, y, width, height} = place;
    const group = (place.group = element(layer, "g", {
      class: ["box", box.kind, ...box.marks, box.open ? "open" : ""].join(" "),
      transform: `translate(${x} ${y})`,
    }));
    group.box = box;
    const fill = box.beside
      ? "#fff"
      : box.kind === "block"
        ? "#eef2ff"
        : DATA.colours.fills[box.kind === "output" ? "input" : box.family];
    element(group, "rect", {width, height, fill, rx: ["variable", "output", "gradient"].includes(box.kind) ? 14 : 4});
    let baseline = 3,
      start = 10;
    for (const row of box.open ? place.rows.slice(0, 2) : place.rows) {
      const at = box.open ? {x: start, y: 19} : {x: width / 2, y: (baseline += row.size + 3), "text-anchor": "middle"};
      element(
        group,
        "text",
        {...at, "font-size": row.size, "font-weight": row.bold ? "bold" : "normal", fill: row.fill ?? "#0f172a"},
        row.text,
      );
      start += row.width + 8;
    }
    if (box.children.length) this.badge(group, "toggle", width - 12, 12, box.open ? "−" : "+");
  }

  paintArrow(layer, arrow) {
    const [upper, lower] = (arrow.req ? [arrow.end, arrow.start] : [arrow.start, arrow.end]).map(box =>
      this.places.get(box),
    );
    const shift = arrow.req ? this.shift : 0,
      origin = arrow.link?.container.origin;
    const bends = (arrow.link?.bends ?? []).flatMap(bend =>
      [0, bend.rowHeight].map(down => [origin.x + bend.x + bend.width / 2 + shift, origin.y + bend.y + down]),
    );
    const points = [
      [upper.x + upper.width / 2, upper.y + upper.height],
      ...bends,
      [lower.x + lower.width / 2, lower.y],
    ];
    const [[x0, y0], [x1, y1]] = points.slice(-2),
      isLong = y1 - y0 > 2 * ROW_GAP;
    if (arrow.req) points.reverse();
    const curves = points.slice(1).map(([x, y], index) => {
      const [fromX, fromY] = points[index],
        middle = (fromY + y) / 2;
      return `C${fromX} ${middle} ${x} ${middle} ${x} ${y}`;
    });
    const colour = arrow.mxnet ? "#dc2626" : (DATA.colours.reqs[arrow.req] ?? "#64748b"),
      d = `M${points[0].join(" ")}${curves.join("")}`;
    const group = (arrow.group = element(layer, "g", {class: "arrow"})),
      [tipX, tipY] = points.at(-1),
      back = arrow.req ? 7 : -7;
    element(group, "path", {
      d,
      stroke: colour,
      "stroke-width": arrow.sparse ? 4.5 : 1.2,
      "stroke-dasharray": arrow.req === "null" ? "5 4" : "none",
    });
    if (arrow.sparse) element(group, "path", {d, stroke: "#fff", "stroke-width": 2});
    element(group, "polygon", {
      points: `${tipX},${tipY} ${tipX - 4},${tipY + back} ${tipX + 4},${tipY + back}`,
      fill: colour,
    });
    const [shape, types] = arrow.label.split("\n"),
      req = arrow.mxnet ? `${arrow.req}; MXNet: ${arrow.mxnet}` : arrow.req;
    // Beside its lane if it has one, since many arrows may meet at its end.
    const [x, y] = bends.length
      ? [bends[0][0], bends[0][1] + 12]
      : isLong
        ? [x0, y0 + 16]
        : [(x0 + x1) / 2, (y0 + y1) / 2];
    const at = {x: x + 7, "font-size": 9};
    element(
      group,
      "text",
      {...at, y: y - 2, fill: req ? colour : FAINT, "font-weight": req ? "bold" : "normal"},
      req ?? shape,
    );
    element(group, "text", {...at, y: y + 8, fill: FAINT}, req ? `${shape} ${types.split(" ")[1]}` : types);
  }
}
