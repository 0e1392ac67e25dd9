// Making elements. Text always goes in as text.

const SVG = "http://www.w3.org/2000/svg";

function byId(id) {
  return document.getElementById(id);
}

function element(parent, tag, attributes = {}, text = null) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const made = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  if (text !== null) made.textContent = text;
  return parent.appendChild(made);
}

function link(parent, text, action) {
  const button = element(parent, "button", {class: "link"}, text);
  button.onclick = action;
  return button;
}

/** A control that is off for a `reason` can still be reached, and tells the reason when it is tried. */
function control(id, action, reason = null) {
  const button = byId(id);
  button.setAttribute("aria-disabled", reason !== null);
  button.title = reason ?? button.getAttribute("aria-label");
  button.onclick = reason === null ? action : () => announce(reason);
}

let announcement = null;

function announce(text) {
  byId("status").textContent = text;
  clearTimeout(announcement);
  announcement = setTimeout(() => (byId("status").textContent = ""), 3000);
}
