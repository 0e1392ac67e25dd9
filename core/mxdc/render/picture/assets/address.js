// The view in the page's address, so that it survives a reload and can be linked to: `#node=loop0/fc1&alloc=static`.

/** Blocks go by name, since their numbers change when the page is written again. */
function blockPath(box) {
  return [...ancestors(box), box].map(each => each.name).join("/");
}

function nodeAt(path) {
  const drawn = NODES.find(node => node.box && node.path + node.name === path);
  return drawn ?? currentPlan().paths.get(path)?.[0];
}

function saveAddress(isNewStep = false) {
  const {box} = state.subject;
  const fields = new URLSearchParams();
  if (state.container) fields.set("block", blockPath(state.container));
  if (box?.node && box !== state.container) fields.set("node", box.node.path + box.node.name);
  if (state.alloc !== DATA.opening.alloc) fields.set("alloc", state.alloc);
  if (state.backward !== DATA.opening.backward) fields.set("pass", state.backward ? "backward" : "forward");
  const hash = String(fields) ? `#${fields}`.replaceAll("%2F", "/") : "";
  const address = location.href.split("#")[0] + hash;
  if (isNewStep) history.pushState("ours", "", address);
  else if (address !== location.href || !history.state) history.replaceState("ours", "", address);
}

/** A step through the page's own history keeps the switches as they are. */
function followAddress(setsSwitches) {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (setsSwitches) {
    if (["static", "dynamic"].includes(fields.get("alloc"))) state.alloc = fields.get("alloc");
    if (fields.has("pass")) state.backward = fields.get("pass") === "backward";
  }
  const node = nodeAt(fields.get("node"));
  const block = BOXES.find(box => box.children.length && blockPath(box) === fields.get("block"));
  openBox(node ? node.box.parent : block ?? null, false);
  if (node) goToBox(node.box);
  else if (fields.has("node")) announce(`There is no node ${fields.get("node")}`);
}
