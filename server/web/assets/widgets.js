// The small parts that views are made of.
import {html} from './dom.js';
import {page} from './page.js';

export const card = (title, ...children) => html('section.card', {}, title ? html('h2', {}, title) : null, children);
export const quiet = (text) => html('p.quiet', {}, text);
export const notice = (text) => html('p.notice', {}, text);
export const badge = (status) => html('span', {class: `badge ${status}`}, status.replaceAll('_', ' '));
export const link = (href, ...text) => html('a', {href}, text);
export const button = (text, click, disabled = false) => html('button', {type: 'button', click, disabled}, text);

// Each entry is a name and the class of its colour.
export const legend = (entries) =>
  html('span.legend', {}, entries.map(([name, tone = name]) => html('span', {class: tone}, name)));

// A row is its cells, or {key, cells}. On a narrow screen each row becomes a block, with its headings inside.
export function table(headings, rows, otherwise) {
  if (rows.length === 0) return otherwise ? quiet(otherwise) : null;
  const cell = (content, column) => html('td', {'data-heading': headings[column]}, content === '' ? null : content);
  return html('div.scroll', {}, html('table', {},
    html('thead', {}, html('tr', {}, headings.map((heading) => html('th', {}, heading)))),
    html('tbody', {}, rows.map((row) => html('tr', {key: row.key}, (row.cells ?? row).map(cell))))));
}

// `content` is called only while the fold is open.
export function fold(key, summary, content) {
  const toggle = ({target}) => {
    page.opened[target.open ? 'add' : 'delete'](key);
    page.draw();
  };
  const open = page.opened.has(key);
  return html('details', {key, open, toggle}, html('summary', {}, summary), open && content());
}

export const count = (number) => Math.round(number).toLocaleString('en-US');
export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? '' : 's'}`;

export function duration(ms) {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  const hours = Math.floor(seconds / 3600);
  return hours < 48 ? `${hours} h ${Math.floor(seconds / 60) % 60} min` : `${Math.floor(hours / 24)} days ${hours % 24} h`;
}

// In the browser's time zone.
export function time(ms, withMillis = false) {
  const date = new Date(Number(ms));
  if (Number.isNaN(date.getTime())) return `${ms} ms after 1970`;
  const local = new Date(date - 60_000 * date.getTimezoneOffset()).toISOString();
  const full = local.slice(0, 19).replace('T', ' ');
  return html('time', {title: full}, withMillis ? local.slice(11, 23) : full);
}
