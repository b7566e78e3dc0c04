// Builds elements. Strings become text nodes, so nothing that a user wrote is ever read as HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

// `name` may end in classes, as in "span.badge".
export function html(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split('.');
  return fill(document.createElement(tag), {class: classes.join(' ') || undefined, ...attributes}, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

// Leaves what has not changed, so that a refresh keeps a selection or a tooltip.
export function show(parent, ...children) {
  const next = html('div', {}, children);
  if (next.innerHTML !== parent.innerHTML) parent.replaceChildren(...next.childNodes);
}

export const card = (title, ...children) => html('section.card', {}, title && html('h2', {}, title), children);
export const quiet = (text) => html('p.quiet', {}, text);
export const badge = (status) => html('span', {class: `badge ${status}`}, status.replaceAll('_', ' '));
export const link = (parts, ...text) => html('a', {href: '#/' + parts.map(encodeURIComponent).join('/')}, text);

export function table(headings, rows, otherwise) {
  if (rows.length === 0) return quiet(otherwise);
  return html('div.scroll', {}, html('table', {},
    html('thead', {}, html('tr', {}, headings.map((heading) => html('th', {}, heading)))),
    html('tbody', {}, rows.map((cells) => html('tr', {}, cells.map((cell) => html('td', {}, cell)))))));
}

export const count = (number) => Math.round(number).toLocaleString('en-US');

export function duration(ms) {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  const hours = Math.floor(seconds / 3600);
  return hours < 48 ? `${hours} h ${Math.floor(seconds / 60) % 60} min` : `${Math.floor(hours / 24)} days`;
}

// In the browser's time zone.
export function time(ms, withMillis = false) {
  const date = new Date(Number(ms));
  const local = new Date(date - 60_000 * date.getTimezoneOffset()).toISOString();
  return html('time', {}, withMillis ? local.slice(11, 23) : local.slice(0, 19).replace('T', ' '));
}
