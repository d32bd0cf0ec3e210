// Each node's name and colour, by its address. A node keeps its colour while it is listed.

const HUES = 8;

let known = new Map();

export const nodesOf = (swarm) => [...swarm.models.flatMap((each) => each.nodes), ...swarm.others];

// The nodes of one machine have its name, unless they were given their own.
function label({name, address}, nodes) {
  const shared = nodes.some((other) => other.name === name && other.address !== address);
  return name && shared ? name + address.slice(address.lastIndexOf(':')) : name;
}

export function enrol(swarm) {
  const nodes = nodesOf(swarm);
  const uses = Array(HUES).fill(0);
  for (const {address} of nodes) {
    if (known.has(address)) ++uses[known.get(address).hue];
  }
  const rarestHue = () => {
    const hue = uses.indexOf(Math.min(...uses));
    ++uses[hue];
    return hue;
  };
  const entry = (node) =>
      ({name: label(node, nodes), hue: known.get(node.address)?.hue ?? rarestHue()});
  known = new Map(nodes.map((node) => [node.address, entry(node)]));
}

export const nameOf = (address) => known.get(address)?.name || address;

export function hueOf(address) {
  return known.has(address) ? `var(--hue-${known.get(address).hue})` : 'var(--faint)';
}
