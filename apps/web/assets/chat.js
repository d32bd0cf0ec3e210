// The conversation: sending, streaming, stopping and starting again.

import {byId, html, patch, setText} from './dom.js';
import {Refusal, streamChat} from './server.js';
import {Turn} from './turn.js';

// At the API's temperature of 1, small models wander off.
const SAMPLING = {
  temperature: 0.6,
  top_p: 0.9
};
const NEAR_THE_END_PX = 48;

export class Chat {
  #turns = [];
  #stopper = null;
  #frame = 0;
  #onLight;

  /** `onLight` is told which route the map should show. */
  constructor(onLight) {
    this.#onLight = onLight;
    byId('composer').addEventListener('submit', (event) => {
      event.preventDefault();
      if (this.#stopper) {
        this.#stopper.abort();
      } else {
        this.#sendMessage();
      }
    });
    byId('message').addEventListener('keydown', (event) => {
      if (event.key === 'Escape') this.#stopper?.abort();
      if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!this.#stopper) this.#sendMessage();
    });
    byId('restart').addEventListener('click', () => this.#restart());
    for (const example of byId('welcome').querySelectorAll('button')) {
      example.addEventListener('click', () => {
        byId('scroller').focus({focusVisible: false});
        this.#ask(example.textContent);
      });
    }
  }

  offer(models) {
    patch(byId('model'), models.map(({id}) => html('option', {value: id, 'data-key': id}, id)));
  }

  #restart() {
    this.#stopper?.abort();
    this.#turns = [];
    this.#draw();
    byId('message').focus();
  }

  #sendMessage() {
    const question = byId('message').value.trim();
    if (!question) return;
    byId('message').value = '';
    this.#ask(question);
  }

  async #ask(question) {
    const messages = this.#turns.flatMap((turn) => turn.messages);
    messages.push({role: 'user', content: question});
    const turn = new Turn(question);
    this.#turns.push(turn);
    const {signal} = this.#stopper = new AbortController();
    setText(byId('spoken'), '');
    this.#draw(true);
    try {
      const parameters = {model: byId('model').value, messages, ...SAMPLING};
      for await (const chunk of streamChat(parameters, signal)) {
        turn.take(chunk);
        this.#frame ||= requestAnimationFrame(() => this.#draw());
      }
    } catch (error) {
      if (signal.aborted) {
        turn.ending = 'stopped';
      } else {
        const cause = error instanceof Refusal ? error.message : 'the server cannot be reached';
        turn.error = `${turn.answer ? 'The answer broke off' : 'No answer'}: ${cause}`;
        if (error.code === 'context_length_exceeded') turn.error += '. Start a new chat.';
        if (!turn.answer) byId('message').value ||= question;
      }
    }
    turn.writing = false;
    this.#stopper = null;
    setText(byId('spoken'), turn.error ?? turn.answer);
    this.#draw();
  }

  #draw(toTheEnd = false) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const scroller = byId('scroller');
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    byId('welcome').hidden = this.#turns.length > 0;
    patch(byId('turns'), this.#turns.map((turn) => turn.view()));
    setText(byId('send'), this.#stopper ? 'Stop' : 'Send');
    if (toTheEnd || below < NEAR_THE_END_PX) scroller.scrollTop = scroller.scrollHeight;
    const last = this.#turns.at(-1);
    this.#onLight({route: last?.journey?.route ?? [], flowing: Boolean(last?.writing)});
  }
}
