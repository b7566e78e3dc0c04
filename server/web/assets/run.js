// One run: what it is, what it waits for, what has failed, and its history.
import {call, statusOf} from './api.js';
import {badge, card, count, duration, html, link, show, table, time} from './dom.js';
import {details, failureText, historyPanel} from './history.js';
import {trainingPanel, trainingProgress} from './training.js';

const MAX_PENDING = 12;

function facts(namespace, description) {
  const {run, parent} = description;
  const closed = Number(run.close_time_ms);
  const fact = (name, value) => html('div', {}, html('dt', {}, name), html('dd', {}, value));
  return html('dl.facts', {},
    fact('Type', run.workflow_type),
    fact('Task queue', run.task_queue),
    fact('Started', time(run.start_time_ms)),
    closed > 0 && fact('Took', duration(closed - run.start_time_ms)),
    fact('Events', count(description.history_events)),
    Number(description.next_timer_time_ms) > 0 && fact('Next timer', time(description.next_timer_time_ms)),
    parent?.workflow_id ? fact('Parent', link(['run', namespace, parent.workflow_id], parent.workflow_id)) : null,
    Object.entries(run.attributes).sort().map(([name, value]) => fact(name, value)),
    fact('Run id', html('code', {}, run.run_id)));
}

function outcome({closing_event: event = {}}) {
  const failure = (event.workflow_failed ?? event.workflow_timed_out)?.failure;
  if (failure) return html('p.notice.bad', {}, failureText(failure));
  if (event.workflow_terminated) return html('p.notice', {}, `Terminated: ${event.workflow_terminated.reason || 'no reason was given'}`);
  return null;
}

function pending(namespace, description) {
  const failing = (task) => (task.last_failure ? 1 : 0);
  const tasks = description.pending.toSorted((a, b) => failing(b) - failing(a)).slice(0, MAX_PENDING);
  const rows = tasks.map((task) => [
    task.seq || '',
    task.activity_type || 'workflow task',
    task.state === 'BACKING_OFF' ? ['retry at ', time(task.retry_time_ms)] : task.state.toLowerCase(),
    task.worker || task.task_queue,
    task.attempt,
    task.last_failure && html('span.bad', {}, failureText(task.last_failure)),
  ]);
  const children = description.children.map((child) => [link(['run', namespace, child.workflow_id], child.workflow_id), child.workflow_type]);
  const all = description.pending_activities;
  return [
    card(all > MAX_PENDING ? `Pending: ${MAX_PENDING} of ${count(all)} activities` : 'Pending',
      table(['Number', 'Task', 'State', 'Worker or queue', 'Attempt', 'Last failure'], rows, 'No task is pending.')),
    children.length > 0 && card('Open children', table(['Workflow id', 'Type'], children)),
  ];
}

export function runView(namespace, id = '', runId = '') {
  const [head, body, work] = [html('div'), html('div'), html('div')];
  const history = historyPanel(namespace);
  let training;

  async function refresh() {
    const description = await call('DescribeWorkflow', {namespace, workflow_id: id, run_id: runId});
    const {run} = description;
    const open = statusOf(run) === 'running';
    const progress = trainingProgress(description);
    show(head,
      html('h1', {}, html('span', {}, id), badge(open && progress?.status === 'paused' ? 'paused' : statusOf(run))),
      facts(namespace, description),
      outcome(description),
      description.obstacles.map((text) => html('p.notice', {}, text)));
    if (progress) {
      training ??= trainingPanel(namespace, id, body);
      training.refresh(description, progress);
    }
    const result = description.closing_event?.workflow_completed;
    show(work, open ? pending(namespace, description) : result && !progress && card('Result', details(result)));
    await history.refresh(description);
  }

  return {refresh, element: html('div', {}, head, body, work, history.element)};
}
