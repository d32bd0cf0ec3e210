// A question, and its answer so far.

import {html} from './dom.js';
import {journeyCard, withNames} from './journey.js';
import {prose} from './prose.js';

const ENDINGS = {
  stopped: 'Stopped.',
  length: 'The model\'s context is full. Start a new chat to go on.',
};

export class Turn {
  answer = '';
  seams = [];
  journey = null;
  firstRoute = null;
  writing = true;
  ending = null;
  error = null;

  constructor(question) { this.question = question; }

  take(chunk) {
    if (chunk.floret) {
      if (chunk.floret.recoveries > (this.journey?.recoveries ?? 0)) {
        this.seams.push(this.answer.length);
      }
      this.journey = withNames(chunk.floret);
      this.firstRoute ??= this.journey.route;
    }
    const choice = chunk.choices[0];
    this.answer += choice?.delta.content ?? '';
    this.ending = choice?.finish_reason ?? this.ending;
  }

  /**
   * A question that got no answer is left out, since some templates want the roles to alternate.
   */
  get messages() {
    if (!this.answer) return [];
    return [{role: 'user', content: this.question}, {role: 'assistant', content: this.answer}];
  }

  view() {
    const speaker = (name) => html('span', {class: 'unseen'}, `${name}: `);
    const answer = html('div', {class: 'answer', dir: 'auto'}, prose(this.answer, this.seams));
    const ending = ENDINGS[this.ending] ?? null;
    return html(
        'article', {class: ['turn', this.writing && 'writing']}, speaker('You'),
        html('p', {class: 'question', dir: 'auto'}, this.question), speaker('The model'), answer,
        ending && html('p', {class: 'ending'}, ending),
        this.error && html('p', {class: 'notice'}, this.error),
        this.journey && journeyCard(this.journey, this.firstRoute));
  }
}
