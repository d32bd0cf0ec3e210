// Keeps the map up to date, and asks for the key when the server does.

import {Chat} from './chat.js';
import {byId, html, patch, setText} from './dom.js';
import {swarmCards} from './map.js';
import {enrol, nodesOf} from './roster.js';
import {getJson, hasKey, Refusal, setKey} from './server.js';
import {count} from './words.js';

const PERIOD_MS = 1000;

let swarm = null;
let light = {route: [], flowing: false};

const drawMap = () => swarm && patch(byId('swarm'), swarmCards(swarm, light));

const chat = new Chat((wanted) => {
  if (JSON.stringify(wanted) === JSON.stringify(light)) return;
  light = wanted;
  drawMap();
});

const next = (target, event) =>
    new Promise((resolve) => target.addEventListener(event, resolve, {once: true}));

function showPulse(word, detail = '') {
  byId('pulse').classList.toggle('live', word === 'Live');
  patch(byId('pulse'), [new Text(word), html('span', {}, detail)]);
}

function showOutage(text) {
  byId('outage').hidden = !text;
  setText(byId('outage'), text);
}

async function askForKey() {
  showPulse('Locked');
  showOutage('');
  setText(byId('refusal'), hasKey() ? 'The server does not know that key.' : '');
  document.querySelector('main').hidden = true;
  byId('gate').hidden = false;
  byId('key').select();
  byId('key').focus();
  await next(byId('gate'), 'submit');
  setKey(byId('key').value.trim());
}

async function look(withModels) {
  if (withModels) chat.offer((await getJson('v1/models')).data);
  swarm = await getJson('swarm');
  enrol(swarm);
  drawMap();
  const answering = nodesOf(swarm).filter((node) => node.silence === null);
  showPulse('Live', ` · ${count(answering.length, 'node')}`);
  showOutage('');
  byId('gate').hidden = true;
  document.querySelector('main').hidden = false;
}

async function watch() {
  // After a failure the server may be another one, with other models.
  for (let connected = false;;) {
    try {
      await look(!connected);
      connected = true;
    } catch (error) {
      connected = false;
      if (error.status === 401) {
        await askForKey();
        continue;
      }
      const cause = error instanceof Refusal ? `refuses: ${error.message}` : 'does not answer';
      showPulse('Offline');
      showOutage(
          `The server ${cause}. Trying again${swarm ? '; the map is as it was last seen' : ''}.`);
    }
    await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
    if (document.hidden) await next(document, 'visibilitychange');
  }
}

byId('gate').addEventListener('submit', (event) => event.preventDefault());
for (const chosen of byId('views').children) {
  chosen.addEventListener('click', () => {
    document.body.dataset.view = chosen.value;
    for (const each of byId('views').children) each.setAttribute('aria-pressed', each === chosen);
  });
}
watch();
