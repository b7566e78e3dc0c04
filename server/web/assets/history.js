// A run's events. Histories can be long, so they are fetched and shown as far as the reader asks.
import {call, decode} from './api.js';
import {card, count, html, quiet, show, table, time} from './dom.js';

const ROWS = 50;
const MAX_DETAILS = 600;

const kindOf = (event) => Object.keys(event).find((key) => key !== 'id' && key !== 'time_ms');
const isFailure = (event) => /failed|refused|timed_out/.test(kindOf(event)) || event[kindOf(event)].outcome?.failure;

export function failureText(failure) {
  const own = [failure.type, failure.message].filter(Boolean).join(': ') || failure.kind.toLowerCase().replace('_', ' ');
  return failure.cause ? `${own}; caused by ${failureText(failure.cause)}` : own;
}

// Without the fields that are not set, and with payloads decoded.
function plain(value) {
  if (typeof value !== 'object') return value;
  if (Array.isArray(value)) return value.map(plain);
  if ('encoding' in value && 'data' in value) return decode(value);
  const unset = (each) => !each || each === '0' || (typeof each === 'object' && Object.keys(each).length === 0);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, plain(each)]).filter(([, each]) => !unset(each)));
}

export function details(value) {
  const text = Object.entries(plain(value)).map(([key, each]) => `${key}=${JSON.stringify(each)}`).join('  ');
  return html('code', {}, text.length > MAX_DETAILS ? `${text.slice(0, MAX_DETAILS)}…` : text);
}

function eventRow(event) {
  const name = kindOf(event).replace(/(?:^|_)(.)/g, (_, letter) => letter.toUpperCase());
  return [event.id, time(event.time_ms, true), html(isFailure(event) ? 'span.name.bad' : 'span.name', {}, name), details(event[kindOf(event)])];
}

export function historyPanel(namespace) {
  const list = html('div');
  const onlyFailures = html('input', {type: 'checkbox', change: () => extend(ROWS)});
  const more = html('button', {hidden: '', click: () => extend(wanted + 4 * ROWS)}, 'Show more');
  let run = {};
  let events = [];
  let wanted = ROWS;
  let total = 0;

  function extend(rows) {
    wanted = rows;
    draw().catch((error) => show(list, quiet(error.message)));
  }

  async function draw() {
    const shown = () => (onlyFailures.checked ? events.filter(isFailure) : events);
    while (shown().length < wanted && events.length < total) {
      const known = events;
      const {workflow_id, run_id} = run;
      const page = await call('GetHistory', {namespace, workflow_id, run_id, after_event_id: known.length});
      if (page.events.length === 0) break;
      if (known === events) events = [...known, ...page.events];
    }
    more.hidden = shown().length <= wanted && events.length >= total;
    show(list, table(['Id', 'Time', 'Event', 'Details'], shown().slice(0, wanted).map(eventRow), `No failure among ${count(total)} events.`));
  }

  function refresh(description) {
    if (description.run.run_id !== run.run_id) events = [];
    run = description.run;
    total = Number(description.history_events);
    return draw();
  }

  return {refresh, element: card('History', html('label.row', {}, onlyFailures, 'Only failures'), list, more)};
}
