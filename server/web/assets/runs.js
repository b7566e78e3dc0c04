// The list of runs, filtered and paged.
import {call, statusOf} from './api.js';
import {badge, card, count, duration, html, link, show, table, time} from './dom.js';

const PAGE_SIZE = 25;
const STATUSES = ['running', 'completed', 'failed', 'canceled', 'terminated', 'timed_out'];

export function runsView(namespace) {
  const list = html('div');
  const total = html('span.quiet');
  const newer = html('button', {disabled: '', click: () => turnTo(pages.slice(0, -1))}, 'Newer');
  const older = html('button', {disabled: '', click: () => turnTo([...pages, nextPage])}, 'Older');
  const text = (name, label) => html('input', {name, type: 'search', placeholder: label, 'aria-label': label});
  const form = html('form.row', {input: () => turnTo(['']), submit: (event) => event.preventDefault()},
    html('select', {name: 'status', 'aria-label': 'Status'},
      html('option', {value: ''}, 'Any status'),
      [...STATUSES, 'continued_as_new'].map((each) => html('option', {value: each}, each.replaceAll('_', ' ')))),
    text('workflow_id', 'Workflow id'), text('workflow_type', 'Type'), text('task_queue', 'Task queue'));
  let pages = [''];  // The tokens of the pages up to the one that is shown.
  let nextPage = '';
  let counted;

  function turnTo(tokens) {
    pages = tokens;
    older.disabled = true;
    refresh().catch(() => {});  // The next regular refresh says what is wrong.
  }

  async function refresh() {
    const asked = pages;
    const {status, ...filter} = Object.fromEntries(new FormData(form));
    filter.statuses = (status ? [status] : STATUSES).map((each) => `RUN_STATUS_${each.toUpperCase()}`);
    const page = await call('ListWorkflows', {namespace, filter, page_size: PAGE_SIZE, page_token: asked.at(-1)});
    if (asked !== pages) return;
    nextPage = page.next_page_token;
    newer.disabled = pages.length === 1;
    older.disabled = !nextPage;
    show(list, table(['Workflow id', 'Type', 'Status', 'Task queue', 'Started', 'Took'], page.runs.map((run) => [
      link(['run', namespace, run.workflow_id, ...(statusOf(run) === 'running' ? [] : [run.run_id])], run.workflow_id),
      run.workflow_type,
      badge(statusOf(run)),
      run.task_queue,
      time(run.start_time_ms),
      Number(run.close_time_ms) ? duration(run.close_time_ms - run.start_time_ms) : '',
    ]), 'No run matches. Start one with swarmctl train start or swarmctl workflow start.'));

    // Counting reads every match, so a long list is counted once for each page.
    const long = nextPage || pages.length > 1;
    if (long && counted === asked) return;
    counted = asked;
    const runs = long ? Number((await call('CountWorkflows', {namespace, filter})).runs) : page.runs.length;
    if (asked === pages) total.textContent = `${count(runs)} ${runs === 1 ? 'run' : 'runs'}, page ${pages.length}`;
  }

  return {refresh, element: html('div', {}, html('h1', {}, 'Runs'), card(null, form, list, html('div.row.pager', {}, total, newer, older)))};
}
