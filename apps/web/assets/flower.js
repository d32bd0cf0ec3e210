// A model as a flower: a petal for each block, clockwise, in the colour of the node that serves it.
// Spare copies stand behind it, and a block that nobody serves leaves an outline.

import {svg} from './dom.js';
import {hueOf} from './roster.js';

const LENGTHS = [76, 89, 100];
const FEWEST_PETALS = 8;
const DISC = 21;
const SEEDS = 55;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

function outline(length, petals) {
  const width = Math.min(4.4 * length / petals + 1.5, 34);
  const [foot, waist, tip] = [-DISC / 2, -0.62 * length, -length];
  const left = [-0.6 * width, waist, -1.25 * width, tip, 0, tip];
  const right = [1.25 * width, tip, 0.6 * width, waist, 0, foot];
  return `M0 ${foot}C${left}C${right}Z`;
}

function ring(cells, rank) {
  const d = outline(LENGTHS[rank], cells.length);
  return svg('g', {}, cells.map(({holders, copies, litBy, along}, index) => {
    if (rank >= Math.max(copies, 1)) return null;
    const inOrder = litBy ? [litBy, ...holders.filter((each) => each !== litBy)] : holders;
    return svg('path', {
      d,
      'data-key': index,
      class: [copies === 0 && 'gap', rank > 0 && 'spare', rank === 0 && litBy && 'lit'],
      transform: `rotate(${(index + 0.5 + rank % 2 / 2) * 360 / cells.length})`,
      '--hue': hueOf(inOrder[rank]),
      '--along': along,
    });
  }));
}

function seeds() {
  return Array.from({length: SEEDS}, (_, index) => {
    const radius = (DISC - 3) * Math.sqrt((index + 0.5) / SEEDS);
    const [cx, cy] = [Math.cos, Math.sin].map((part) => radius * part(index * GOLDEN_ANGLE));
    return svg('circle', {class: 'seed', cx, cy, r: 0.8 + radius / 30});
  });
}

export function flower(cells) {
  const petals = cells.flatMap((cell) => Array(Math.ceil(FEWEST_PETALS / cells.length)).fill(cell));
  const rings = [2, 1, 0].map((rank) => ring(petals, rank));
  const frame = {class: 'flower', viewBox: '-100 -100 200 200', 'aria-hidden': 'true'};
  return svg('svg', frame, rings, svg('circle', {class: 'disc', r: DISC}), seeds());
}

export const bareFlower = () => flower([{holders: [], copies: 0}]);
