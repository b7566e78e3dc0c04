// The schedules, a page at a time.
import {call} from './api.js';
import {html} from './dom.js';
import {address} from './page.js';
import {badge, card, count, link, table, time} from './widgets.js';
import {runAddress} from './workflows.js';

function firing(namespace, {time_ms: at, workflow_id: id, run_id: chain, refusal}) {
  return chain ? link(runAddress(namespace, id, {chain}), time(at)) : [time(at), ' ', html('span.quiet', {}, refusal)];
}

function scheduleRow(namespace, {id, spec, paused, note, next_time_ms: next, firings, buffered_times_ms: buffered}) {
  return {key: id, cells: [
    id,
    [html('code', {}, spec.cron), ' ', spec.time_zone],
    `${spec.workflow.workflow_type} on ${spec.workflow.task_queue}`,
    paused ? [badge('paused'), ' ', note] : Number(next) > 0 && time(next),
    [firings.length > 0 && firing(namespace, firings.at(-1)), buffered.length > 0 && `; ${count(buffered.length)} waiting`],
  ]};
}

export function schedulesView(namespace, query) {
  let listed;

  async function load() {
    listed = await call('ListSchedules', {namespace, from_id: query.get('from') ?? ''});
  }

  const render = () => [
    html('h1', {}, 'Schedules'),
    card(null,
      table(['Id', 'When', 'Starts', 'Next', 'Last'], listed.schedules.map((each) => scheduleRow(namespace, each)),
        'There is no schedule. Make one with swarmctl schedule create.'),
      listed.next_id !== '' && html('p', {}, link(address(['schedules', namespace], {from: listed.next_id}), 'More'))),
  ];

  return {load, render};
}
