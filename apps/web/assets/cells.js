// What the map and the flower both draw: a cell for each block, or for several of a deep model's.

const MOST_CELLS = 128;

export const overlaps = (a, b) => Math.max(a[0], b[0]) < Math.min(a[1], b[1]);

/** A cell has the copies of its worst block, so no gap is hidden. */
export function cellsOf(model, route) {
  const length = Math.min(model.num_blocks, MOST_CELLS);
  const edge = (index) => Math.floor(index * model.num_blocks / length);
  const online = model.nodes.filter((node) => node.state === 'online');
  return Array.from({length}, (_, index) => {
    const blocks = [edge(index), edge(index + 1)];
    const holders = online.filter((node) => overlaps(node.blocks, blocks)).map((n) => n.address);
    const hop = route.find((each) => overlaps(each.blocks, blocks));
    return {
      blocks,
      holders,
      along: (index / length).toFixed(3),
      copies: Math.min(...model.coverage.slice(...blocks)),
      litBy: holders.includes(hop?.address) ? hop.address : null,
    };
  });
}

export function gapsOf(model) {
  const gaps = [];
  model.coverage.forEach((copies, block) => {
    if (copies > 0) return;
    if (gaps.at(-1)?.[1] !== block) gaps.push([block, block]);
    ++gaps.at(-1)[1];
  });
  return gaps;
}
