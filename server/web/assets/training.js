// A training run. The drawings come from its query `overview`, which needs a worker; the rest is in its memo.
import {call, decode, statusOf} from './api.js';
import {lossChart, timelineChart} from './charts.js';
import {card, count, duration, html, quiet, show, table, time} from './dom.js';

const CARD_PADDING = 42;
const MAX_EVENTS = 8;

const legend = (...names) => html('span.legend', {}, names.map((name) => html(`span.${name}`, {}, name)));

// Null unless the workflow is a training run: ours, or a user's own loop, which has the attribute.
export function trainingProgress({run, memo}) {
  return (run.workflow_type === 'Train' || run.attributes?.training) && memo.progress ? decode(memo.progress) : null;
}

function figures(progress, open) {
  const figure = (name, value, ...more) => html('div.card.figure', {}, html('span.quiet', {}, name), html('strong', {}, value), more);
  const fixed = (value) => value?.toFixed(4) ?? '–';
  return html('div.figures', {},
    figure('Step', count(progress.step), quiet(`of ${count(progress.steps)}`), html('progress', {value: progress.step, max: progress.steps})),
    figure('Loss', fixed(progress.loss), progress.gradient_norm != null && quiet(`gradient norm ${progress.gradient_norm.toPrecision(3)}`)),
    figure('Validation loss', fixed(progress.validation_loss), progress.best_step != null && quiet(`best at step ${count(progress.best_step)}`)),
    figure('Tokens a second', progress.tokens_per_second ? count(progress.tokens_per_second) : '–',
      open && progress.seconds_left > 0 && quiet(`${duration(1000 * progress.seconds_left)} left`)),
    figure('Recoveries', count(progress.recoveries), quiet(`${count(progress.steps_recomputed)} step${progress.steps_recomputed === 1 ? '' : 's'} recomputed`)),
    figure('Checkpoint', progress.checkpoint_step == null ? '–' : count(progress.checkpoint_step),
      quiet(progress.reproducible ? 'bits can be reproduced' : 'bits cannot be reproduced')));
}

function layerMap({stages, excluded, missing_replicas: missing = []}) {
  return card('Layers and workers',
    stages.length === 0 && quiet('No layer has been placed yet.'),
    html('div.stages', {}, stages.map(({layers, workers}) => html('div.stage', {},
      html('strong', {}, workers.join(', ')),
      html('div.chips', {}, layers.map((layer) => html('span.chip', {}, layer)))))),
    excluded.map(({worker, reason}) => html('p.notice', {}, `${worker} is left out: ${reason}`)),
    missing.map((reason) => html('p.notice', {}, `A replica is missing: ${reason}`)));
}

function recentEvents(memo) {
  const text = memo.events ? decode(memo.events) : '';
  const events = text.split('\n').filter(Boolean).slice(-MAX_EVENTS).reverse().map((line) => JSON.parse(line));
  return card('Latest events', table(['Time', 'Step', 'Event', 'What'], events.map((event) => [
    time(Date.parse(event.time)),
    count(event.at_step),
    html(event.event === 'failure' ? 'span.name.bad' : 'span.name', {}, event.event),
    event.text,
  ]), 'Nothing has happened yet.'));
}

export function trainingPanel(namespace, id, element) {
  let latest;
  let overview;
  let trouble = 'Asking the run…';
  let asking = false;
  let askedAt;  // The history's length when it last answered.
  let held;     // The timeline that the reader is looking at.

  function draw() {
    const {description, progress} = latest;
    const open = statusOf(description.run) === 'running';
    const width = Math.max(element.clientWidth - CARD_PADDING, 300);
    const timeline = held ?? overview?.timeline;
    const hold = html('button.small', {click: () => {
      held = held ? undefined : overview.timeline;
      draw();
    }}, held ? 'Follow the run' : 'Hold this step');
    show(element,
      open && progress.message && html('p.notice', {}, progress.message),
      figures(progress, open),
      card(['Loss', legend('training', 'validation', 'recovery')],
        overview?.losses.length ? lossChart(overview, width) : quiet(overview ? 'No step has been made yet.' : trouble)),
      timeline && card([`The passes of step ${count(timeline.step)}`, open && hold, legend('forward', 'backward')], timelineChart(timeline, width)),
      layerMap(progress),
      recentEvents(description.memo));
  }

  async function ask({run, history_events: events}) {
    asking = true;
    try {
      const newest = (await call('DescribeWorkflow', {namespace, workflow_id: id})).chain_id === latest.description.chain_id;
      if (!newest) throw new Error('a later run has taken its id');
      overview = decode(await call('QueryWorkflow', {namespace, workflow_id: id, query: {name: 'overview'}}));
      askedAt = run.run_id + events;
    } catch (error) {
      trouble = `The curve comes from the run's workflow, which does not answer: ${error.message}`;
    }
    asking = false;
    draw();
  }

  function refresh(description, progress) {
    latest = {description, progress};
    draw();
    if (!asking && askedAt !== description.run.run_id + description.history_events) ask(description);
  }

  return {refresh};
}
