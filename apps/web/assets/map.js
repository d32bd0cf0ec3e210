// The swarm: a card for each model, and one for the nodes that have none.

import {cellsOf, gapsOf} from './cells.js';
import {html} from './dom.js';
import {bareFlower, flower} from './flower.js';
import {nodeRow} from './node_row.js';
import {count, range} from './words.js';

const MOST_BRICKS = 6;
const CROWD = 12;

function title(model) {
  const split = model.name.lastIndexOf('/');
  const origin = split > 0 && `${model.name.slice(0, split)} · `;
  const digest = html('span', {title: 'The digest of its weights'}, model.digest.slice(0, 12));
  return html('h2', {}, html('small', {}, origin, digest), model.name.slice(split + 1));
}

function verdict(model) {
  const depth = model.num_blocks;
  const missing = model.coverage.filter((copies) => copies === 0).length;
  const text = missing > 0 ? `${missing} of ${count(depth, 'block')} missing` :
                             `In bloom: all ${count(depth, 'block')} served`;
  return html('p', {class: ['verdict', missing > 0 && 'broken'], role: 'status'}, text);
}

function facts(model) {
  const online = model.nodes.filter((node) => node.state === 'online');
  const spared = model.coverage.filter((copies) => copies > 1).length;
  const parts = [
    `${count(online.length, 'node')} online`,
    [...new Set(online.map((node) => node.weights))].join(', '),
    `a spare for ${spared === model.num_blocks ? 'every block' : count(spared, 'block')}`,
  ];
  return html('p', {class: 'facts'}, parts.slice(0, spared ? 3 : 2).filter(Boolean).join(' · '));
}

function remedy(model) {
  const gaps = gapsOf(model);
  if (gaps.length === 0) return null;
  // The name comes from a peer, and this may be pasted into a shell.
  const name = /^\w[\w.-]*\/[\w.-]+$/.test(model.name) ? model.name : 'MODEL';
  const command = html('code', {}, `floret serve ${name} --blocks ${range(gaps[0])}`);
  const text = `Nobody serves blocks ${gaps.map(range).join(', ')}. To help, run `;
  return html('p', {class: 'notice'}, text, command);
}

function scales(model, cells) {
  const depth = model.num_blocks;
  const step = [1, 2, 5, 10, 20, 50, 100, 200].find((each) => depth / each <= 8) ?? 1000;
  const ticks = [];
  for (let block = 0; block < depth; block += step) {
    ticks.push(html('span', {'--along': block / depth}, block));
  }
  const bricks = cells.map(({blocks, copies}) => html('i', {
                             class: copies === 0 && 'gap',
                             title: `${count(copies, 'node')} for ${range(blocks)}`,
                             '--copies': Math.min(copies, MOST_BRICKS),
                           }));
  const row = (kind, ...parts) => html('div', {class: ['row', kind]}, parts);
  const heads = ['Blocks/s', 'Cache', 'Queue'].map((text) => html('span', {class: 'figure'}, text));
  const rows = [
    row('axis', html('span', {}, 'Block'), html('span', {class: 'ruler'}, ticks)),
    row('copies', html('span', {}, 'Copies'), html('span', {class: 'track'}, bricks), heads),
  ];
  return html('div', {class: 'scales', 'aria-hidden': 'true'}, rows);
}

/** A route belongs to the model whose nodes it passes. */
function modelCard(model, light) {
  const passes = (node) => light.route.some((hop) => hop.address === node.address);
  const route = model.nodes.some(passes) ? light.route : [];
  const cells = cellsOf(model, route);
  const routed = route.length > 0;
  const looks = [
    routed && 'routed', routed && light.flowing && 'flowing',
    model.nodes.length > CROWD && 'crowded'
  ];
  const caption = html('p', {class: 'caption'}, 'Each petal is a block, in its node’s colour.');
  const summary = html('div', {}, title(model), verdict(model), facts(model), caption);
  return html(
      'section',
      {class: ['card model', ...looks], 'data-key': model.digest, '--cells': cells.length},
      html('header', {}, flower(cells), summary), remedy(model), scales(model, cells),
      model.nodes.map((node) => nodeRow(node, cells, route)));
}

function emptyCard() {
  const advice =
      ['Start one with ', html('code', {}, 'floret serve MODEL'), ' and it appears here.'];
  return html(
      'section', {class: 'card blank', 'data-key': 'empty'}, bareFlower(),
      html('h2', {}, 'No node serves a model yet'), html('p', {}, advice));
}

function othersCard(nodes) {
  return html(
      'section', {class: 'card others', 'data-key': 'others'}, html('h2', {}, 'Other nodes'),
      nodes.map((node) => nodeRow(node)));
}

/** `light` is the route to show, and whether tokens are flowing along it. */
export function swarmCards(swarm, light) {
  return [
    swarm.models.length === 0 && emptyCard(),
    ...swarm.models.map((model) => modelCard(model, light)),
    swarm.others.length > 0 && othersCard(swarm.others),
  ];
}
