// What can be done to a workflow from the page.
import {call, newRequestId} from './api.js';
import {confirm} from './dialog.js';
import {encode} from './payloads.js';
import {button} from './widgets.js';
import {describe} from './workflows.js';

// Gives a function for one dialog's calls. Equal calls share a request id, so that trying again is safe. `check`
// sees the workflow as it is now, and may throw.
export function caller(namespace, {run, chain_id: chain}) {
  const ids = new Map();
  return async (method, request, check) => {
    const now = await describe(namespace, run.workflow_id);
    if (now?.chain_id !== chain) throw new Error('This workflow has been deleted, or another has taken its id. Nothing was sent.');
    check?.(now);
    const text = JSON.stringify(request);
    if (!ids.has(text)) ids.set(text, newRequestId());
    const own = method === 'UpdateWorkflow' ? {update: {...request.update, id: ids.get(text)}} : {...request, request_id: ids.get(text)};
    return call(method, {namespace, workflow_id: run.workflow_id, ...own});
  };
}

// A button that opens a dialog. `act` takes a caller and the fields' values.
export function action(namespace, description, verb, {act, ...dialog}) {
  return button(verb, () => {
    const send = caller(namespace, description);
    confirm({title: `${verb}: ${description.run.workflow_id}`, verb, act: (values) => act(send, values), ...dialog});
  });
}

export function workflowActions(namespace, description) {
  const reason = {name: 'reason', label: 'Reason'};
  return [
    action(namespace, description, 'Signal', {
      text: 'A signal cannot be taken back.',
      fields: [{name: 'name', label: 'Name', required: true}, {name: 'input', label: 'Input, as JSON'}],
      act: (send, {name, input}) => send('SignalWorkflow', {signal: {name, input: encode(input.trim())}}),
    }),
    !description.cancel_requested && action(namespace, description, 'Cancel', {
      text: 'The workflow is asked to clean up and end. That cannot be taken back.',
      fields: [reason],
      danger: true,
      act: (send, values) => send('CancelWorkflow', values),
    }),
    action(namespace, description, 'Terminate', {
      text: 'The workflow ends at once, without cleaning up or saving anything. That cannot be undone.',
      fields: [reason],
      danger: true,
      act: (send, values) => send('TerminateWorkflow', values),
    }),
  ];
}

export function retryAction(namespace, description, task) {
  // The same call would give up an attempt that is running.
  const check = ({pending}) => {
    if (!pending.some(({seq, state}) => seq === task.seq && state === 'BACKING_OFF')) throw new Error('It is no longer waiting to be retried.');
  };
  return task.state === 'BACKING_OFF' && action(namespace, description, 'Retry now', {
    text: `Attempt ${task.attempt} of ${task.activity_type || 'the workflow task'} starts without waiting any longer.`,
    act: (send) => send('SteerActivity', {run_id: description.run.run_id, seq: task.seq, retry: {}}, check),
  });
}
