// The task queues that have workers or open runs, and the workers.
import {call} from './api.js';
import {badge, card, count, duration, html, show, table} from './dom.js';

const MAX_QUEUES = 20;

function backlog({tasks = 0, oldest_time_ms: since = 0, pollers = 0} = {}) {
  const waiting = Number(tasks) ? `${count(tasks)}, the oldest for ${duration(Date.now() - since)}` : '0';
  return [Number(tasks) && !pollers ? html('span.bad', {}, waiting) : waiting, count(pollers)];
}

function workerRow({registration: own, workflow_tasks: tasks, activities, draining}) {
  const labels = Object.entries(own.labels).sort().filter(([key, value]) => value && key !== 'stages.instance');
  return [
    [own.name, draining && [' ', badge('draining')]],
    own.task_queue,
    `${tasks} of ${own.workflow_slots}`,
    `${activities} of ${own.activity_slots}`,
    html('div.chips', {}, labels.map(([key, value]) => html('span.chip', {}, html('span.quiet', {}, key.replace('stages.', '')), ' ', value))),
  ];
}

export function workersView(namespace) {
  const element = html('div');
  async function refresh() {
    const [{workers}, {runs}] = await Promise.all([
      call('ListWorkers', {namespace}),
      call('ListWorkflows', {namespace, filter: {statuses: ['RUN_STATUS_RUNNING']}}),
    ]);
    const all = [...new Set([...workers.map((each) => each.registration), ...runs].map((each) => each.task_queue))].sort();
    const queues = await Promise.all(all.slice(0, MAX_QUEUES).map(async (name) => {
      const queue = await call('DescribeTaskQueue', {namespace, task_queue: name});
      return [name, ...backlog(queue.workflows), ...backlog(queue.activities)];
    }));
    workers.sort((a, b) => a.registration.name.localeCompare(b.registration.name, 'en', {numeric: true}));
    show(element,
      html('h1', {}, 'Queues and workers'),
      card(all.length > MAX_QUEUES ? `The first ${MAX_QUEUES} of ${all.length} task queues` : 'Task queues',
        table(['Name', 'Workflow tasks waiting', 'Their workers', 'Activities waiting', 'Their workers'], queues,
          'No queue has a worker or an open run.')),
      card('Workers', table(['Name', 'Task queue', 'Workflow slots', 'Activity slots', 'Labels'], workers.map(workerRow),
        'No worker is connected.')));
  }
  return {element, refresh};
}
