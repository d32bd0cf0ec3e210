// An answer's text. Code and bold type get elements; all else, markup included, stays as written.

import {html} from './dom.js';

// A fence that is not closed yet runs to the end.
const STYLED = new RegExp(
    [
      /\n{0,2}^ *```[^`\n]*\n(?<pre>[^]*?)(?:\n *``` *$\n*|(?![^]))/,
      /`(?<code>[^`\n]+)`/,
      /\*\*(?<strong>[^\s*][^*\n]*)\*\*/,
    ].map((pattern) => pattern.source)
        .join('|'),
    'dgm');

/** `seams` are the offsets at which the answer changed its route. */
export function prose(text, seams) {
  const unmarked = [...seams];
  const stretch = (from, to) => {
    const parts = [];
    while (unmarked.length > 0 && unmarked[0] <= to) {
      const at = Math.max(unmarked.shift(), from);
      parts.push(text.slice(from, at), html('span', {class: 'seam'}));
      from = at;
    }
    return [...parts, text.slice(from, to)];
  };
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(STYLED)) {
    const [tag, inside] = Object.entries(match.indices.groups).find(([, found]) => found);
    parts.push(stretch(done, match.index), html(tag, {}, stretch(...inside)));
    done = match.index + match[0].length;
  }
  return [...parts, stretch(done, text.length)];
}
