// Where an answer went, and where a step's time was spent: the `floret` field of its chunks.

import {html} from './dom.js';
import {hueOf, nameOf} from './roster.js';
import {milliseconds, range, whole} from './words.js';

/** Names and colours are taken now, since the nodes may be gone when this is next drawn. */
export function withNames(journey) {
  const named = (hop) => ({...hop, name: nameOf(hop.address), hue: hueOf(hop.address)});
  return {...journey, route: journey.route.map(named)};
}

function hops({route, network_ms}) {
  const time = (ms) => html('span', {class: 'time'}, milliseconds(ms));
  const hop = ({address, name, hue, blocks, ms}, index) => html(
      'li', {title: address, '--hue': hue}, html('span', {class: 'badge'}, index + 1),
      html('bdi', {}, name), html('small', {}, `blocks ${range(blocks)}`), time(ms));
  const network = [html('span', {class: 'badge'}), 'Network', time(network_ms)];
  return html('ol', {}, route.map(hop), html('li', {class: 'network'}, network));
}

function shares({route, network_ms}, total) {
  const share = (ms) => 100 * ms / (total || 1);
  return html(
      'div', {class: 'shares'},
      route.map(({hue, ms}) => html('i', {'--hue': hue, '--share': share(ms)})),
      html('i', {class: 'network', '--share': share(network_ms)}));
}

function pace({tokens_per_s: rate, first_token_s: wait}) {
  const parts = [
    rate > 0 && `${rate < 10 ? rate.toFixed(1) : whole(rate)} tokens/s`,
    wait > 0 && `first token after ${milliseconds(1000 * wait)}`,
  ].filter(Boolean);
  return parts.length > 0 && html('p', {class: 'pace'}, parts.join(' · '));
}

function recovery({recoveries, exact, route}, firstRoute) {
  if (!recoveries) return null;
  const gone = firstRoute.filter((old) => !route.some((hop) => hop.address === old.address));
  const around = gone.map(({name}, index) => [index ? ', ' : ' around ', html('bdi', {}, name)]);
  const outcome = exact ? 'Not a bit of the answer changed.' :
                          'The new node computes differently, so the answer may differ.';
  const times = recoveries > 1 && ` ${recoveries} times`;
  return html('p', {class: 'recovery'}, 'Rerouted', times, around, '. ', outcome);
}

export function journeyCard(journey, firstRoute) {
  const total = journey.route.reduce((sum, hop) => sum + hop.ms, journey.network_ms);
  const header = [html('strong', {}, 'Route'), html('small', {}, `${milliseconds(total)} a step`)];
  return html(
      'div', {class: 'journey', 'data-key': 'journey'}, html('header', {}, header),
      shares(journey, total), hops(journey), pace(journey), recovery(journey, firstRoute));
}
