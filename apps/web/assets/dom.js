// Building and updating elements. A string only ever becomes a text node, never markup.

/** Attributes named --like-this are CSS variables. Whatever is false or null is left out. */
function fill(element, attributes, children) {
  const given = (value) => value !== false && value !== null && value !== undefined;
  for (const [name, value] of Object.entries(attributes)) {
    if (!given(value)) continue;
    if (name.startsWith('--')) {
      element.style.setProperty(name, value);
    } else {
      element.setAttribute(name, Array.isArray(value) ? value.filter(Boolean).join(' ') : value);
    }
  }
  for (const child of children.flat(Infinity).filter(given)) element.append(child);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') {
      old.style.cssText = value;  // The content policy forbids setting the attribute.
    } else {
      old.setAttribute(name, value);
    }
  }
}

/**
 * Makes the parent's children look like these, but keeps the nodes that it has, and with them
 * focus, selections and animations. A `data-key` tells siblings of one tag apart.
 */
export function patch(parent, children) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const unused = new Map();
  for (const old of parent.childNodes) {
    if (!unused.has(kindOf(old))) unused.set(kindOf(old), []);
    unused.get(kindOf(old)).push(old);
  }
  const pairs = children.filter(Boolean).map((each) => [unused.get(kindOf(each))?.shift(), each]);
  for (const old of [...unused.values()].flat()) old.remove();

  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    if (old === next) {
      next = next.nextSibling;
    } else {
      parent.insertBefore(old ?? fresh, next);
    }
    if (!old || old.isEqualNode(fresh)) continue;
    if (old instanceof Text) {
      const kept = fresh.data.startsWith(old.data) ? old.length : 0;
      old.replaceData(kept, old.length - kept, fresh.data.slice(kept));
    } else {
      patchAttributes(old, fresh);
      patch(old, [...fresh.childNodes]);
    }
  }
}

/** A screen reader repeats a live region whenever it is written to. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
