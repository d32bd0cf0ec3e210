// One node's row of the map, which opens to show the rest of its figures.

import {overlaps} from './cells.js';
import {html} from './dom.js';
import {hueOf, nameOf} from './roster.js';
import {count, milliseconds, percent, range, size, whole} from './words.js';

const unseen = (text) => html('span', {class: 'unseen'}, text);

const holdsBlocks = (node) => node.blocks[1] > node.blocks[0];

function who(node, route) {
  const hop = route.findIndex((each) => each.address === node.address) + 1;
  const number = hop > 0 && node.state === 'online' && [unseen('hop '), hop];
  const place = holdsBlocks(node) ? `blocks ${range(node.blocks)}` : node.address;
  const state = node.progress === null ? node.state : `${node.state} ${percent(node.progress)}`;
  const caption = node.state === 'online' ? html('small', {}, place) :
                                            html('small', {class: 'state'}, `${state} · ${place}`);
  const name = html('bdi', {title: nameOf(node.address)}, nameOf(node.address));
  const badge = html('span', {class: 'badge'}, number);
  return html('span', {class: 'who'}, badge, html('span', {}, name, caption));
}

function track(node, cells) {
  const [begin, end] = node.blocks;
  const loadedUpTo = begin + (node.progress ?? 0) * (end - begin);
  const marks = cells.map(({blocks, copies, litBy, along}) => {
    if (!overlaps(blocks, node.blocks)) return html('i', {class: copies === 0 && 'gap'});
    const looks = [litBy === node.address && 'lit', blocks[1] <= loadedUpTo && 'loaded'];
    return html('i', {class: ['held', ...looks], '--along': along});
  });
  return html('span', {class: 'track'}, marks);
}

function role(node) {
  if (node.experts === 0) return 'Helps others to find the swarm';
  if (node.expert_type === null) return `Hosts ${count(node.experts, 'expert')}`;
  return `Hosts ${count(node.experts, `${node.expert_type} expert`)} · ${
      whole(node.queued)} queued`;
}

function figures(node) {
  if (node.silence !== null) return null;
  const figure = (...parts) => html('span', {class: 'figure'}, parts);
  const full = `${Math.min(Math.round(100 * node.cache_used / node.cache_size), 100)}%`;
  const cache = [
    html('span', {class: 'meter', '--full': full}),
    html('span', {class: 'share'}, full),
    unseen(' of the cache used,'),
  ];
  return [
    figure(node.blocks_per_second > 0 && [whole(node.blocks_per_second), unseen(' blocks/s,')]),
    figure(node.cache_size > 0 && cache),
    figure(whole(node.queued), unseen(' queued')),
  ];
}

function trouble(node) {
  const text = node.silence ?? (node.last_error && `Last error: ${node.last_error}`);
  return Boolean(text) && node.state !== 'left' && html('span', {class: 'trouble'}, text);
}

function particulars(node) {
  const answers = node.silence === null;
  const caches = answers && node.cache_size > 0;
  const facts = {
    'Name': node.name,
    'Address': node.address,
    'Blocks': holdsBlocks(node) && range(node.blocks),
    'Computes': node.weights && `${node.weights} on ${node.device}`,
    'Experts': node.experts > 0 && whole(node.experts),
    'Round trip': answers && milliseconds(node.round_trip_ms),
    'Sessions': answers && whole(node.sessions),
    'Cache': caches && `${size(node.cache_used)} of ${size(node.cache_size)}`,
    'Tokens reused': caches && whole(node.reused_tokens),
    'Version': node.version,
  };
  const entry = ([term, value]) => html('div', {}, html('dt', {}, term), html('dd', {}, value));
  return html('dl', {}, Object.entries(facts).filter(([, value]) => value).map(entry));
}

/** A node without a model has no cells. */
export function nodeRow(node, cells = null, route = []) {
  const middle =
      cells ? [track(node, cells), figures(node)] : html('span', {class: 'role'}, role(node));
  const row = [who(node, route), middle, trouble(node)];
  return html(
      'details',
      {class: ['node', node.state], 'data-key': node.address, '--hue': hueOf(node.address)},
      html('summary', {class: 'row'}, row), particulars(node));
}
