// A run's activities, timers and children, as its events tell them.
import {ganttChart} from './charts.js';
import {html} from './dom.js';
import {page} from './page.js';
import {badge, card, count, duration, legend, link, quiet, table} from './widgets.js';
import {isOpen, runAddress, statusOf} from './workflows.js';

const MAX_BARS = 1000;
const MAX_CHILDREN = 1000;

const BEGINNINGS = {activity_scheduled: 'activity', timer_started: 'timer', child_requested: 'child'};
const ENDINGS = {
  activity_completed: 'completed', activity_failed: 'failed', timer_fired: 'fired', timer_canceled: 'canceled', message_refused: 'failed',
};

export const kindOf = (event) => Object.keys(event).find((key) => key !== 'id' && key !== 'time_ms');

export function operationsOf(events) {
  const bySeq = new Map();
  for (const event of events) {
    const kind = kindOf(event);
    const fields = event[kind];
    const known = bySeq.get(fields.seq);
    if (BEGINNINGS[kind]) {
      const name = fields.activity_type ?? fields.spec?.workflow_type ?? 'Timer';
      bySeq.set(fields.seq, {seq: fields.seq, kind: BEGINNINGS[kind], name, id: fields.workflow_id, start: Number(event.time_ms)});
    } else if (known && kind === 'child_started') {
      known.chain = fields.run_id;
    } else if (known && (ENDINGS[kind] || kind === 'child_closed')) {
      Object.assign(known, {end: Number(event.time_ms), outcome: fields.failure?.kind === 'CANCELED' ? 'canceled' : (ENDINGS[kind] ?? statusOf(fields))});
    }
  }
  return [...bySeq.values()];
}

function chart(operations, origin, end) {
  const bar = (each) => ({
    start: each.start - origin,
    end: (each.end ?? end) - origin,
    tone: `${['failed', 'timed_out'].includes(each.outcome) ? 'failed' : each.kind}${each.outcome ? '' : ' unfinished'}`,
    label: `#${each.seq}`,
    tip: `${each.id ?? each.name} (#${each.seq}): ${each.outcome ?? 'unfinished'} after ${duration((each.end ?? end) - each.start)}`,
  });
  const groups = Map.groupBy(operations, (each) => `${each.kind} ${each.name}`);
  const rows = [...groups.values()].map((group) => ({title: group[0].name, subtitle: group[0].kind, bars: group.map(bar)}));
  return ganttChart(rows, {label: 'Activities, timers and children by time', width: page.width});
}

// `rest` says so if `events` are not the whole history.
export function operationCards(namespace, {run, history_events: total}, events, rest) {
  const operations = operationsOf(events);
  if (operations.length === 0) return null;
  const children = operations.filter((each) => each.kind === 'child');
  const whole = events.length >= Number(total);
  const last = Number(events.at(-1).time_ms);
  const childRow = ({seq, id, chain, name, outcome}) => ({key: seq, cells: [
    chain ? link(runAddress(namespace, id, {chain}), id) : id,
    name,
    outcome ? badge(outcome) : whole && isOpen(run) && 'open',
  ]});
  return [
    card(['Timeline', legend([['activity'], ['timer'], ['child'], ['failed']])],
      chart(operations.slice(0, MAX_BARS), Number(events[0].time_ms), whole && isOpen(run) && !page.stale ? Math.max(Date.now(), last) : last),
      operations.length > MAX_BARS && quiet(`These are the first ${count(MAX_BARS)} of ${count(operations.length)}.`),
      rest),
    children.length > 0 && card(children.length > MAX_CHILDREN ? `The last ${count(MAX_CHILDREN)} children` : 'Children',
      html('div.tall', {}, table(['Workflow id', 'Type', 'Outcome'], children.slice(-MAX_CHILDREN).map(childRow)))),
  ];
}
