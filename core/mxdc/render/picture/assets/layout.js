// A layered layout. Cells are {width, height} in an order in which every link points forwards.

const ROW_GAP = 46,
  COLUMN_GAP = 28,
  LANE = 26,
  SWEEPS = 8,
  LONGEST_LANE = 60;

/** Sets x and y of each cell and `bends` of each link {from, to}; returns the size of the whole. */
function layOut(cells, links) {
  for (const cell of cells) Object.assign(cell, {row: 0, above: [], below: [], into: [], outOf: []});
  for (const link of links) {
    link.to.into.push(link);
    link.from.outOf.push(link);
  }
  for (const cell of cells) for (const link of cell.outOf) link.to.row = Math.max(link.to.row, cell.row + 1);
  for (const cell of cells) {
    // an input sits just above its first reader, not at the very top
    if (!cell.into.length && cell.outOf.length)
      cell.row = cell.outOf.reduce((row, link) => Math.min(row, link.to.row - 1), Infinity);
  }
  const rows = [];
  const put = item => (rows[item.row] ??= []).push(item);
  cells.forEach(put);
  for (const link of links) {
    // a link across several rows gets a lane of its own in each
    link.bends = [];
    if (link.to.row - link.from.row > LONGEST_LANE) continue;
    let previous = link.from;
    for (let row = link.from.row + 1; row <= link.to.row; row++) {
      const next = row === link.to.row ? link.to : {row, width: LANE, height: 0, above: [], below: []};
      if (next !== link.to) {
        put(next);
        link.bends.push(next);
      }
      previous.below.push(next);
      next.above.push(previous);
      previous = next;
    }
  }
  const filled = rows.filter(Boolean);
  filled.forEach(row =>
    spread(
      row,
      row.map(() => 0),
    ),
  );
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const down = sweep % 2 === 0;
    for (const row of down ? filled : [...filled].reverse()) align(row, down ? "above" : "below", sweep < SWEEPS - 2);
  }
  return settle(filled);
}

/** Moves each item of a row towards its neighbours on one side. Cells count for more than lanes. */
function align(row, side, mayReorder) {
  for (const item of row) {
    const cells = item[side].filter(other => other.height),
      near = cells.length && item.height ? cells : item[side];
    item.wish = near.length ? near.reduce((sum, other) => sum + other.centre, 0) / near.length : item.centre;
  }
  if (mayReorder) row.sort((a, b) => a.wish - b.wish || a.centre - b.centre);
  spread(
    row,
    row.map(item => item.wish),
  );
}

/** Puts the items as near their wishes as their order and widths allow, by pooling neighbours that collide. */
function spread(row, wishes) {
  const pools = [];
  let offset = 0;
  row.forEach((item, index) => {
    item.offset = offset + item.width / 2;
    offset += item.width + (item.height && row[index + 1]?.height ? COLUMN_GAP : 4);
    const weight = item.height ? 20 : 1;
    let pool = {items: [item], weight, sum: weight * (wishes[index] - item.offset)};
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight >= pool.sum / pool.weight) {
      const left = pools.pop();
      pool.items.forEach(each => left.items.push(each));
      pool = {items: left.items, weight: left.weight + pool.weight, sum: left.sum + pool.sum};
    }
    pools.push(pool);
  });
  for (const pool of pools) for (const item of pool.items) item.centre = item.offset + pool.sum / pool.weight;
}

function settle(rows) {
  const left = rows.reduce((least, row) => Math.min(least, row[0].centre - row[0].width / 2), Infinity);
  let width = 0,
    y = 0;
  for (const row of rows) {
    const height = row.reduce((most, item) => Math.max(most, item.height), 0);
    for (const item of row) {
      item.x = item.centre - item.width / 2 - left;
      item.y = item.height ? y + (height - item.height) / 2 : y;
      item.rowHeight = height;
      width = Math.max(width, item.x + item.width);
    }
    y += height + ROW_GAP;
  }
  return {width, height: Math.max(y - ROW_GAP, 0)};
}
