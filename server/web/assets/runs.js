// The list of runs. Its filter, its page and the runs that are picked for comparing are in the address.
import {call} from './api.js';
import {html} from './dom.js';
import {address, parseAddress} from './page.js';
import {isTraining, standstillOf} from './training/panel.js';
import {badge, button, card, link, plural, table, time} from './widgets.js';
import {isOpen, runAddress, shownStatus, startOf, statusOf, tookOf} from './workflows.js';

const PAGE_SIZE = 25;
const LAST_STATUSES = ['running', 'completed', 'failed', 'canceled', 'terminated', 'timed_out'];
const CHOICES = [...LAST_STATUSES, 'stuck', 'continued_as_new'];
const TEXT_FILTERS = [['id', 'Workflow id'], ['type', 'Type'], ['queue', 'Task queue']];

function filterOf(query) {
  const status = query.get('status');
  const statuses = status === 'stuck' ? ['running'] : CHOICES.includes(status) ? [status] : LAST_STATUSES;
  return {
    statuses: statuses.map((each) => `RUN_STATUS_${each.toUpperCase()}`),
    stuck: status === 'stuck',
    id_part: query.get('id') ?? '',
    workflow_type: query.get('type') ?? '',
    task_queue: query.get('queue') ?? '',
    build_id: query.get('build') ?? '',
  };
}

// Gives a name new values in the address. Only a new page is a step for Back.
function setInAddress(namespace, name, values) {
  const {query} = parseAddress();
  query.delete(name);
  if (name !== 'run') query.delete('after');
  for (const value of values.filter(Boolean)) query.append(name, value);
  location[name === 'after' ? 'assign' : 'replace'](address(['runs', namespace], query));
}

function filterForm(namespace, query) {
  const input = ({target}) => setInAddress(namespace, target.name, [target.value]);
  return html('form.row', {input, submit: (event) => event.preventDefault()},
    html('select', {name: 'status', 'aria-label': 'Status', value: query.get('status') ?? ''},
      html('option', {value: ''}, 'Any status'),
      CHOICES.map((each) => html('option', {value: each}, each.replaceAll('_', ' ')))),
    [...TEXT_FILTERS, ...(query.has('build') ? [['build', 'Build']] : [])].map(([name, label]) =>
      html('input', {name, type: 'search', placeholder: label, 'aria-label': label, value: query.get(name) ?? ''})));
}

// Only a list of stuck runs knows of those that lack a worker.
async function withStuckReasons(namespace, filter, runs) {
  const starts = runs.filter(isOpen).map((run) => Number(run.start_time_ms));
  if (filter.stuck || starts.length === 0) return runs;
  const span = {started_from_time_ms: Math.min(...starts), started_before_time_ms: Math.max(...starts) + 1};
  const stuck = await call('ListWorkflows', {namespace, filter: {...filter, ...span, stuck: true}, page_size: 1000});
  return runs.map((run) => stuck.runs.find((each) => each.run_id === run.run_id) ?? run);
}

export function runsView(namespace, query) {
  const filter = filterOf(query);
  const tokens = query.getAll('after');  // Of the pages up to this one.
  let runs;
  let nextToken;
  let total;
  let countDueAt = 0;

  // Counting reads every match, so it gets at most a tenth of the time.
  async function countAll() {
    const began = performance.now();
    if (began < countDueAt) return;
    countDueAt = Infinity;
    total = await call('CountWorkflows', {namespace, filter}).then((answer) => answer.runs, () => undefined);
    countDueAt = began + 10 * (performance.now() - began);
  }

  async function load() {
    const listed = await call('ListWorkflows', {namespace, filter, page_size: PAGE_SIZE, page_token: tokens.at(-1)});
    runs = await withStuckReasons(namespace, filter, listed.runs);
    nextToken = listed.next_page_token;
    if (nextToken || tokens.length > 0) countAll();
    else total = runs.length;
  }

  function row(run, picked) {
    const name = `${run.chain_id}/${run.workflow_id}`;
    const change = ({target}) =>
      setInAddress(namespace, 'run', [...parseAddress().query.getAll('run').filter((each) => each !== name), target.checked && name]);
    const last = statusOf(run) !== 'continued_as_new';
    return {key: last && isOpen(run) ? name : run.run_id, cells: [
      [
        isTraining(run) && html('input', {type: 'checkbox', 'aria-label': `Compare ${run.workflow_id}`, checked: picked.includes(name), change}),
        link(runAddress(namespace, run.workflow_id, isOpen(run) ? {} : {runId: run.run_id}), run.workflow_id),
      ],
      run.workflow_type,
      badge(shownStatus(run, standstillOf(run, run.stuck_reason))),
      run.task_queue,
      time(startOf(run)),
      filter.stuck ? run.stuck_reason : tookOf(run),
    ]};
  }

  function render() {
    // The address is ahead of this view while its successor loads.
    const typed = parseAddress().query;
    const picked = typed.getAll('run');
    return [
      html('h1', {}, filter.stuck ? 'Stuck runs' : 'Runs'),
      card(null, filterForm(namespace, typed),
        table(['Workflow id', 'Type', 'Status', 'Task queue', 'Started', filter.stuck ? 'Reason' : 'Took'], runs.map((run) => row(run, picked)),
          filter.stuck ? 'No run is stuck.' : 'No run matches. Start one with swarmctl train start or swarmctl workflow start.'),
        html('div.row.pager', {},
          html('span.quiet', {}, total !== undefined && `${plural(total, 'run')}, `, `page ${tokens.length + 1}`),
          picked.length > 0 && link(address(['compare', namespace], picked.map((each) => ['run', each])), `Compare ${plural(picked.length, 'run')}`),
          button('Newer', () => setInAddress(namespace, 'after', tokens.slice(0, -1)), tokens.length === 0),
          button('Older', () => setInAddress(namespace, 'after', [...tokens, nextToken]), !nextToken))),
    ];
  }

  return {load, render};
}
