// A run's events. Histories can be long, so they are read only as far as is needed.
import {call, orNullIfMissing} from './api.js';
import {html} from './dom.js';
import {page} from './page.js';
import {clipped, failureText, payloadView} from './payloads.js';
import {kindOf, operationCards, operationsOf} from './timeline.js';
import {button, card, count, fold, plural, quiet, table, time} from './widgets.js';
import {isOpen} from './workflows.js';

const ROWS = 50;
const READ_UNASKED = 10_000;

// An activity's failed attempts have no events, so one that needed several counts as a failure.
function isFailure(event) {
  const fields = event[kindOf(event)];
  return /failed|refused|timed_out/.test(kindOf(event)) || fields.outcome?.failure || (event.activity_completed && fields.attempt > 1);
}

// Pairs of a dotted name and a payload or a plain value, without the fields that are not set.
function fieldsOf(message, prefix = '') {
  return Object.entries(message).flatMap(([key, value]) => {
    const name = prefix + key;
    if (typeof value === 'object')
      return typeof value.handwritten === 'boolean' ? [[name, value]] : fieldsOf(value, key === 'spec' ? prefix : `${name}.`);
    const unset = value === '0' ? /(_ms|session)$/.test(key) : (!value && key !== 'real') || /_UNSPECIFIED$/.test(value);
    return unset ? [] : [[name, value]];
  });
}

function eventRow(event) {
  const name = kindOf(event).replace(/(?:^|_)(.)/g, (_, letter) => letter.toUpperCase());
  const field = ([key, value]) => html('div.field', {key}, html('span.quiet', {}, key),
    typeof value === 'object' ? payloadView(`${event.id} ${key}`, value) : clipped(`${event.id} ${key}`, String(value)));
  return {key: event.id, cells: [
    event.id,
    time(event.time_ms, true),
    html(isFailure(event) ? 'span.name.bad' : 'span.name', {}, name),
    html('div.fields', {}, fieldsOf(event[kindOf(event)]).map(field)),
  ]};
}

const failedAttempts = ({pending}) => pending.filter((task) => task.seq > 0 && task.last_failure).map((task) => html('p.notice.bad', {},
  `Activity ${task.activity_type} (#${task.seq}) has failed ${plural(task.attempt - 1, 'attempt')}, the last with ${failureText(task.last_failure)}`));

// A run forgets its activities' failed attempts when it closes.
function abandoned({run}, events) {
  const left = isOpen(run) ? [] : operationsOf(events).filter((each) => each.kind === 'activity' && !each.outcome);
  return left.slice(0, ROWS).map(({name, seq}) => html('p.notice', {},
    `Activity ${name} (#${seq}) had not ended when the run closed. Any failed attempts of it were not recorded.`));
}

export function historyPanel(namespace) {
  let description;
  let lazy;
  let events = [];  // By id less one, with gaps.
  let read = 0;  // No gap lies before this index.
  let limit;  // How many events to read, apart from those that are shown.
  let first = 0;  // The index of the first row, or Infinity to follow the end.
  let onlyFailures = false;

  const total = () => Number(description.history_events);
  const wanted = () => !lazy || page.opened.has('history');
  const firstOf = (rows) => (first >= rows ? Math.max(rows - ROWS, 0) : first);

  // Says whether it has found any.
  async function readFrom(index) {
    const [known, {workflow_id, run_id}] = [events, description.run];
    const answer = await call('GetHistory', {namespace, workflow_id, run_id, after_event_id: index}).catch(orNullIfMissing);
    for (const event of answer?.events ?? []) known[event.id - 1] = event;
    while (events[read]) read += 1;
    return answer?.events.length > 0;
  }

  // A long history takes several calls, and the page is drawn between them.
  async function readWhatIsNeeded() {
    if (!wanted()) return;
    const until = performance.now() + 500;
    for (let index = firstOf(total()); !onlyFailures && index < Math.min(firstOf(total()) + ROWS, total()); index += 1) {
      if (!events[index] && !(await readFrom(index))) return;
    }
    while (read < (onlyFailures ? total() : Math.min(total(), limit)) && performance.now() < until && (await readFrom(read)));
  }

  async function load(next, options) {
    if (next.run.run_id !== description?.run.run_id) [events, read] = [[], 0];
    [description, lazy] = [next, options.lazy];
    limit ??= lazy ? 0 : READ_UNASKED;
    await readWhatIsNeeded();
  }

  // A failure to read shows at the next load.
  const change = (how) => (event) => {
    how(event);
    page.draw();
    readWhatIsNeeded().then(page.draw, page.draw);
  };

  function list() {
    const failures = onlyFailures && events.filter(isFailure);
    const attempts = onlyFailures ? [...failedAttempts(description), ...(read < total() ? [] : abandoned(description, events))] : [];
    const rows = failures ? failures.length : total();
    const from = firstOf(rows);
    const shown = (failures || events).slice(from, from + ROWS).filter(Boolean);
    const turn = (text, to, disabled) => button(text, change(() => { first = to; }), disabled);
    const searching = onlyFailures && read < total();
    const toggle = change(({target}) => { [onlyFailures, first] = [target.checked, 0]; });
    return [
      html('div.row.pager', {},
        html('label', {}, html('input', {type: 'checkbox', checked: onlyFailures, change: toggle}), 'Only failures'),
        html('span.quiet', {}, rows > 0 && `${count(from + 1)} to ${count(Math.min(from + ROWS, rows))} of ${count(rows)}`),
        rows > ROWS && [
          turn('First', 0, from === 0), turn('Earlier', Math.max(from - ROWS, 0), from === 0),
          turn('Later', from + ROWS, from + ROWS >= rows), turn('Last', Infinity, first === Infinity),
        ]),
      attempts,
      searching && quiet(`Looking through ${count(total())} events…`),
      table(['Id', 'Time', 'Event', 'Details'], shown.map(eventRow),
        onlyFailures ? !searching && attempts.length === 0 && `No failure among ${plural(total(), 'event')}.` : 'Reading…'),
    ];
  }

  function render() {
    if (lazy) return card(null, fold('history', 'History since it last continued as new', list));
    const rest = read < total() && total() > limit && html('p.quiet', {}, `This is from the first ${count(read)} of ${count(total())} events. `,
      button('Read them all', change(() => { limit = Infinity; })));
    return [operationCards(namespace, description, events.slice(0, read), rest), card('History', list())];
  }

  return {load, render};
}
