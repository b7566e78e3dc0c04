// The task queues, their builds, and the workers.
import {call} from './api.js';
import {html} from './dom.js';
import {address} from './page.js';
import {badge, card, count, duration, link, table} from './widgets.js';

function backlog({tasks = 0, oldest_time_ms: since = 0, pollers = 0} = {}) {
  const waiting = Number(tasks) ? `${count(tasks)}, the oldest for ${duration(Date.now() - since)}` : '0';
  return [Number(tasks) && !pollers ? html('span.bad', {}, waiting) : waiting, count(pollers)];
}

function queueRow(namespace, {settings: {task_queue: name, limits = {}}, workflows, activities}) {
  return {key: name, cells: [
    link(address(['runs', namespace], {status: 'running', queue: name}), name),
    ...backlog(workflows),
    ...backlog(activities),
    [limits.per_second && `${limits.per_second} a second`, limits.at_once && `${limits.at_once} at once`].filter(Boolean).join(', '),
  ]};
}

function buildRows(namespace, {settings: {task_queue: queue, builds: routing}, builds}) {
  return builds.map(({id, state, workers, open_runs: runs}) => [
    queue,
    id,
    [badge(state.toLowerCase()), state === 'RAMPING' && ` at ${routing.ramp_percent}%`],
    count(workers),
    link(address(['runs', namespace], {status: 'running', queue, build: id}), count(runs)),
  ]);
}

function workerRow({registration: own, workflow_tasks: tasks, activities, draining}) {
  const labels = Object.entries({...own.labels, build: own.build_id}).sort().filter(([key, value]) => value && key !== 'stages.instance');
  return {key: own.session, cells: [
    [own.name, draining && [' ', badge('draining')]],
    own.task_queue,
    `${tasks} of ${own.workflow_slots}`,
    `${activities} of ${own.activity_slots}`,
    labels.length > 0 && html('div.chips', {}, labels.map(([key, value]) =>
      html('span.chip', {}, html('span.quiet', {}, key.replace('stages.', '')), ' ', value))),
  ]};
}

export function workersView(namespace) {
  let workers;
  let queues;

  async function load() {
    [{workers}, {queues}] = await Promise.all([call('ListWorkers', {namespace}), call('ListTaskQueues', {namespace})]);
    workers.sort((a, b) => a.registration.name.localeCompare(b.registration.name, 'en', {numeric: true}));
  }

  function render() {
    const builds = queues.flatMap((queue) => buildRows(namespace, queue));
    return [
      html('h1', {}, 'Queues and workers'),
      card('Task queues', table(['Name', 'Workflow tasks waiting', 'Their workers', 'Activities waiting', 'Their workers', 'Limits'],
        queues.map((queue) => queueRow(namespace, queue)), 'No queue has a worker or a waiting task.')),
      builds.length > 0 && card('Builds', table(['Task queue', 'Build', 'State', 'Workers', 'Open runs'], builds)),
      card('Workers', table(['Name', 'Task queue', 'Workflow slots', 'Activity slots', 'Labels'], workers.map(workerRow), 'No worker is connected.')),
    ];
  }

  return {load, render};
}
