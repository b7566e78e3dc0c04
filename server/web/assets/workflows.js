// What the views need to know of workflows, and to ask them.
import {call, orNullIfMissing} from './api.js';
import {address, page} from './page.js';
import {decode} from './payloads.js';
import {duration} from './widgets.js';

export const statusOf = (run) => run.status.replace('RUN_STATUS_', '').toLowerCase();
export const isOpen = (run) => statusOf(run) === 'running';

// `detail` says what an open run does in place of running, if anything.
export const shownStatus = (run, detail) => (isOpen(run) ? (page.stale ? 'unknown' : detail || 'running') : statusOf(run));

// A run that has continued as new stands for itself, and any other for its chain up to its own end.
export const startOf = (run) => (statusOf(run) === 'continued_as_new' ? run.start_time_ms : run.chain_start_time_ms);
export const tookOf = (run) => (isOpen(run) ? '' : duration(run.close_time_ms - startOf(run)));

// Whether a task of the run keeps failing, is paused, or has no worker that could take it.
export const isStuck = ({run, obstacles}) => Boolean(run.stuck_reason) || obstacles.some((text) => text.startsWith('no worker'));

// With neither `runId` nor `chain`, it is whichever run has the id.
export const runAddress = (namespace, id, {runId, chain} = {}) =>
  address(['run', namespace, id, ...(runId ? [runId] : [])], chain ? {chain} : {});

// Null if the run is gone. `current` says whether it is the one that calls to its id reach.
export async function describe(namespace, id, {runId, chain} = {}) {
  const ask = (run_id) => call('DescribeWorkflow', {namespace, workflow_id: id, run_id}).catch(orNullIfMissing);
  const newest = await ask('');
  if (newest && (runId ? newest.run.run_id === runId : !chain || newest.chain_id === chain)) return {...newest, current: true};
  if (runId) return ask(runId);
  for (let page_token = ''; newest; ) {
    const {runs, next_page_token} = await call('ListWorkflows', {namespace, filter: {workflow_id: id}, page_size: 1000, page_token});
    const last = runs.find((run) => run.chain_id === chain);
    if (last) return ask(last.run_id);
    if (!next_page_token) break;
    page_token = next_page_token;
  }
  return null;
}

export const query = async (namespace, id, name, input) =>
  decode(await call('QueryWorkflow', {namespace, workflow_id: id, query: {name, input}}));

// A query that is asked in the background, whenever the run's history has changed and a worker is there.
export function liveQuery(namespace, name) {
  let asking = false;
  let answeredAt;
  const live = {
    answer: undefined,
    trouble: '',
    outdated: false,  // The run has moved on since the answer, and no newer one can be had.
    async refresh({run, history_events: events, unserved, current}) {
      const at = `${run.run_id} ${events}`;
      if (!current || unserved) live.trouble = unserved || 'a later run has taken its id';
      live.outdated = answeredAt !== at && live.trouble !== '';
      if (!current || unserved || asking || answeredAt === at) return;
      asking = true;
      try {
        live.answer = await query(namespace, run.workflow_id, name);
        [answeredAt, live.trouble, live.outdated] = [at, '', false];
      } catch (error) {
        live.trouble = error.message;
      }
      asking = false;
      page.draw();
    },
  };
  return live;
}
