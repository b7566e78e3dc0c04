// What can be done to a training run from the page.
import {action, caller} from '../actions.js';
import {confirm} from '../dialog.js';
import {encode} from '../payloads.js';
import {button} from '../widgets.js';
import {query} from '../workflows.js';

async function update(send, name, input) {
  const {outcome} = await send('UpdateWorkflow', {update: {name, input}});
  if (!outcome) throw new Error('No worker has answered yet. This may still take effect; it is safe to try again.');
  if (outcome.failure) throw new Error(outcome.failure.message);
}

// The run states the cost, and only then is the rollback confirmed.
async function rollBack(namespace, description) {
  const id = description.run.workflow_id;
  const title = `Roll back: ${id}`;
  const plan = await confirm({
    title,
    text: 'The run goes back to the weights of an earlier step.',
    fields: [{name: 'step', label: 'Step', type: 'number', min: 0, required: true}],
    verb: 'Show the cost',
    async act({step}) {
      const input = encode(String(Number(step)));
      return {input, cost: await query(namespace, id, 'rollback-cost', input)};
    },
  });
  if (!plan) return;
  const send = caller(namespace, description);
  confirm({
    title,
    text: `${plan.cost[0].toUpperCase()}${plan.cost.slice(1)}. Once that step is saved, the later checkpoints are deleted for good.`,
    verb: 'Roll back',
    danger: true,
    act: () => update(send, 'rollback-at-any-cost', plan.input),
  });
}

export function trainingActions(namespace, description, progress) {
  const control = (verb, text) => action(namespace, description, verb, {
    text,
    act: (send) => send('SignalWorkflow', {signal: {name: 'control', input: encode(`"${verb.toLowerCase()}"`)}}),
  });
  return [
    progress.status === 'paused' && !progress.retrying
      ? control('Resume', 'The run goes on from its step.')
      : control('Pause', 'The run saves a checkpoint, and waits. Its workers may then go.'),
    control('Checkpoint', 'The run saves a checkpoint after its current step.'),
    button('Roll back', () => rollBack(namespace, description)),
    Number.isInteger(progress.rolling_back_to) && action(namespace, description, 'Undo the rollback', {
      text: 'The run returns to the step that it had come to.',
      act: (send) => update(send, 'undo-rollback'),
    }),
  ];
}
