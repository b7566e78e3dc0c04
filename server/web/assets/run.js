// One run: what it is, what it waits for, what has failed, and its history.
import {retryAction, workflowActions} from './actions.js';
import {call} from './api.js';
import {html} from './dom.js';
import {historyPanel} from './history.js';
import {page} from './page.js';
import {decode, failureText, payloadView} from './payloads.js';
import {hasTrainingMemo, standstillOf, TRAINING_ATTRIBUTES, TRAINING_MEMOS, trainingPanel} from './training/panel.js';
import {badge, card, count, fold, link, notice, plural, quiet, table, time} from './widgets.js';
import {describe, isOpen, isStuck, liveQuery, runAddress, shownStatus, startOf, statusOf, tookOf} from './workflows.js';

const MAX_CHAIN = 50;

function facts(namespace, description) {
  const {run, parent} = description;
  const fact = (name, value) => html('div', {key: name}, html('dt', {}, name), html('dd', {}, value));
  const typed = (value) => value.integer ?? value.real ?? time(value.time_ms);
  return html('dl.facts', {},
    fact('Type', run.workflow_type),
    fact('Task queue', run.task_queue),
    run.build_id !== '' && fact('Build', run.build_id),
    fact('Started', time(startOf(run))),
    !isOpen(run) && fact('Took', tookOf(run)),
    parent?.workflow_id ? fact('Parent', link(runAddress(namespace, parent.workflow_id, {runId: parent.run_id}), parent.workflow_id)) : null,
    Object.entries(run.attributes).sort().filter(([name]) => !hasTrainingMemo(description) || !TRAINING_ATTRIBUTES.includes(name)).map(([name, value]) => fact(name, value)),
    Object.entries(run.typed_attributes).sort().map(([name, value]) => fact(name, typed(value))),
    fact('Run id', html('code', {}, run.run_id)));
}

function outcome({closing_event: event = {}}) {
  const failure = (event.workflow_failed ?? event.workflow_timed_out)?.failure;
  if (failure) return html('p.notice.bad', {}, failureText(failure));
  return event.workflow_terminated && notice(`Terminated: ${event.workflow_terminated.reason || 'no reason was given'}`);
}

function waits(description, codeWaits) {
  const {delayed_until_time_ms: delay, next_timer_time_ms: timer, pending_timers: timers, pending_children: children} = description;
  const all = [
    Number(delay) > 0 && [description.attempt > 1 ? "its retry's backoff" : 'its start delay', ' to end at ', time(delay)],
    ...codeWaits,
    timers > 0 && [timers === 1 ? 'a timer at ' : `${count(timers)} timers, the first at `, time(timer)],
    children > 0 && plural(children, 'child workflow'),
    ...description.updates.map(({name}) => `the handler of update ${name}`),
  ].filter(Boolean);
  return all.length > 0 && html('ul.waits', {}, all.map((each) => html('li', {}, 'Waits for ', each)));
}

function pending(namespace, description, mayAct) {
  const rows = description.pending.map((task) => ({key: task.seq, cells: [
    task.seq || '',
    task.activity_type || 'workflow task',
    task.state === 'BACKING_OFF' ? ['retry at ', time(task.retry_time_ms)] : task.state.toLowerCase(),
    task.worker || task.task_queue,
    task.attempt,
    task.last_failure && html('span.bad', {}, failureText(task.last_failure)),
    mayAct && retryAction(namespace, description, task),
  ]}));
  const listed = description.pending.filter((task) => task.seq > 0).length;
  return [
    html('div.tall', {}, table(['Number', 'Task', 'State', 'Worker or queue', 'Attempt', 'Last failure', ''], rows)),
    listed < description.pending_activities && quiet(`These are ${listed} of ${count(description.pending_activities)} activities.`),
  ];
}

function chainCard(namespace, description, runs) {
  if (runs.length < 2) return null;
  const complete = runs.at(-1).run_id === description.chain_id;
  return card(complete ? 'The runs of this workflow' : 'The latest runs of this workflow', html('div.tall', {},
    table(['Run id', 'Status', 'Started'], runs.map((run) => ({key: run.run_id, cells: [
      run.run_id === description.run.run_id
        ? html('code', {}, run.run_id)
        : link(runAddress(namespace, run.workflow_id, {runId: run.run_id}), html('code', {}, run.run_id)),
      badge(shownStatus(run)),
      time(run.start_time_ms),
    ]})))));
}

// All that is kept of one chain of runs, so that nothing of it shows for another with the same id.
function chainView(namespace) {
  const training = trainingPanel(namespace);
  const history = historyPanel(namespace);
  const codeWaits = liveQuery(namespace, 'swarmflow.waits');
  let description;
  let chain = [];

  async function load(next) {
    const {run} = next;
    const alone = run.run_id === next.chain_id && next.current;
    const listed = alone ? {runs: []} : await call('ListWorkflows', {namespace, filter: {workflow_id: run.workflow_id}, page_size: MAX_CHAIN});
    chain = listed.runs.filter((each) => each.chain_id === next.chain_id);
    // A training run's history is long and soon replaced, so it is read only on demand.
    await history.load(next, {lazy: hasTrainingMemo(next)});
    description = next;
    const failing = next.pending.some((task) => task.seq === 0 && task.last_failure);
    if (hasTrainingMemo(next)) training.load(next);
    const asked = !hasTrainingMemo(next) || page.opened.has('pending');
    if (asked && isOpen(run) && !Number(next.delayed_until_time_ms) && !failing) codeWaits.refresh(next);
  }

  function render() {
    const {run, memo, obstacles, unserved, current} = description;
    const open = isOpen(run);
    const mayAct = open && page.mayAct && !page.stale;
    const trains = hasTrainingMemo(description);
    const waiting = waits(description, codeWaits.outdated || Number(description.delayed_until_time_ms) ? [] : (codeWaits.answer ?? []));
    const result = description.closing_event?.workflow_completed?.result;
    const tasks = () => [waiting, pending(namespace, description, mayAct)];
    const dropped = decode(memo['swarmflow.dropped']);
    const memos = Object.entries(memo).sort().filter(([name]) => !name.startsWith('swarmflow.') && !(trains && TRAINING_MEMOS.includes(name)));
    return [
      html('div.title', {},
        html('h1', {}, html('span', {}, run.workflow_id),
          badge(shownStatus(run, standstillOf(run, isStuck(description), memo)))),
        mayAct && html('div.row', {}, trains && training.actions(), workflowActions(namespace, description))),
      facts(namespace, description),
      !current && quiet([statusOf(run) === 'continued_as_new' ? 'It went on as another run. ' : 'A later run has its id. ',
        link(runAddress(namespace, run.workflow_id), 'See the newest.')]),
      outcome(description),
      open && description.cancel_requested && notice('It has been asked to cancel, and has not ended yet.'),
      obstacles.map(notice),
      open && unserved !== '' && !obstacles.includes(unserved) && notice(unserved),
      Array.isArray(dropped) && dropped.map((text) => notice(`Dropped: ${text}`)),
      trains ? training.render() : open && card('Pending', tasks()),
      result && card('Result', payloadView('result', result)),
      trains && open && card(null, fold('pending', 'Pending', tasks)),
      memos.length > 0 && card('Memo', table(['Key', 'Value'], memos.map(([name, value]) => [name, payloadView(`memo ${name}`, value)]))),
      chainCard(namespace, description, chain),
      history.render(),
    ];
  }

  return {load, render};
}

export function runView(namespace, query, id = '', runId = '') {
  const which = {runId, chain: query.get('chain')};
  let shown;

  async function load() {
    const description = await describe(namespace, id, which);
    const view = description && (description.chain_id === shown?.chain ? shown.view : chainView(namespace));
    await view?.load(description);
    shown = view && {view, chain: description.chain_id};
  }

  const gone = () => [
    html('h1', {}, id),
    card(null, runId || which.chain
      ? quiet(['This run has been deleted. ', link(runAddress(namespace, id), 'Look for a newer one with its id.')])
      : quiet('No workflow has this id. It may have been deleted.')),
  ];
  return {load, render: () => (shown ? html('div', {key: shown.chain}, shown.view.render()) : gone())};
}
