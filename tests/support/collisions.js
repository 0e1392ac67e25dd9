// What collides on the page's current sheet: texts with texts, texts with their box's border, and lines with boxes.
() => {
  const all = selector => [...document.querySelectorAll(`#drawing ${selector}`)];
  const overlap = (a, b) =>
    Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x) > 1 &&
    Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y) > 1;
  const found = [];
  const texts = all("text");
  for (const text of texts) {
    const area = text.getBBox();
    if (texts.some(other => other !== text && overlap(area, other.getBBox()))) found.push(`overprinted: ${text.textContent}`);
    const frame = text.parentNode.querySelector("rect")?.getBBox();
    if (frame && area.width > frame.width) found.push(`too wide: ${text.textContent}`);
  }
  const boxes = all(".box > rect").map(box => box.getBBox());
  for (const line of all(".line")) {
    for (let length = 0; length < line.getTotalLength(); length += 8) {
      const {x, y} = line.getPointAtLength(length);
      const holds = box => x > box.x + 3 && x < box.x + box.width - 3 && y > box.y + 3 && y < box.y + box.height - 3;
      if (boxes.some(holds)) {
        found.push(`crosses a box: ${line.parentNode.textContent}`);
      }
    }
  }
  return texts.length && boxes.length ? found : ["nothing is drawn"];
}
