// A training run: ours, or a user's own loop, which has the attribute `training`.
import {ganttChart, lineChart} from '../charts.js';
import {curveSource, settingsOf, smallCharts} from './curves.js';
import {html} from '../dom.js';
import {page} from '../page.js';
import {decode} from '../payloads.js';
import {trainingActions} from './steering.js';
import {card, count, duration, fold, legend, notice, plural, quiet, table, time} from '../widgets.js';
import {isOpen} from '../workflows.js';

export const isTraining = (run) => run.workflow_type === 'Train' || 'training' in run.attributes;

// A user's own workflow may be named Train too.
export const hasTrainingMemo = ({run, memo}) => isTraining(run) && decode(memo.config)?.checkpoint !== undefined;

export const TRAINING_ATTRIBUTES = ['training', 'training_queue', 'training_status'];
export const TRAINING_MEMOS = ['config', 'curves', 'events', 'progress'];

// What an open run does in place of running, if anything: "paused", "stuck" or "waiting". A run that release 0.1
// has paused says so only in its memo.
export function standstillOf(run, stuck, memo = {}) {
  const own = isTraining(run) && (decode(memo.progress)?.status === 'paused' ? 'paused' : run.attributes.training_status);
  return own !== 'paused' && stuck ? 'stuck' : own;
}

function figures(progress, {run, obstacles, unserved}) {
  const figure = (name, value, ...more) => html('div.card.figure', {}, html('span.quiet', {}, name), html('strong', {}, value), more);
  const fixed = (value) => value?.toFixed(4) ?? '–';
  const moving = isOpen(run) && !page.stale && !progress.message && obstacles.length === 0 && !unserved;
  return html('div.figures', {},
    figure('Step', count(progress.step), quiet(`of ${count(progress.steps)}`), html('progress', {max: progress.steps, value: progress.step})),
    figure('Loss', fixed(progress.loss), Number.isFinite(progress.gradient_norm) && quiet(`gradient norm ${progress.gradient_norm.toPrecision(3)}`)),
    figure('Validation loss', fixed(progress.validation_loss), Number.isFinite(progress.best_step) && quiet(`best at step ${count(progress.best_step)}`)),
    figure('Tokens a second', progress.tokens_per_second && (moving || !isOpen(run)) ? count(progress.tokens_per_second) : '–',
      moving && !Number.isInteger(progress.rolling_back_to) && progress.seconds_left > 0 && quiet(`${duration(1000 * progress.seconds_left)} left`)),
    figure('Recoveries', count(progress.recoveries), quiet(`${plural(progress.steps_recomputed, 'step')} recomputed`)),
    figure('Checkpoint', Number.isFinite(progress.checkpoint_step) ? count(progress.checkpoint_step) : '–',
      quiet(progress.reproducible ? 'bits can be reproduced' : 'bits cannot be reproduced')));
}

function lossCards(source, progress) {
  const curves = source.curves();
  const title = ['Loss', legend([['training'], ['validation'], ['recovery']])];
  if (!curves?.losses.length) return [card(title, quiet(source.whyNone()))];
  const series = [
    {points: curves.losses, tone: 'training', name: 'loss'},
    {points: curves.validation_losses, tone: 'validation', name: 'validation loss', dotted: true},
  ];
  return [
    card(title, lineChart(series, {label: 'Loss', width: page.width, marks: curves.recoveries, steps: progress.steps})),
    smallCharts([{curves, tone: 'training', name: progress.id}]),
  ];
}

function passesChart({stages}) {
  const origin = Math.min(...stages.flatMap((stage) => stage.passes.map((pass) => pass.start_ms)));
  const bar = ({microbatch, backward, start_ms: start, end_ms: end}) => {
    const tone = backward ? 'backward' : 'forward';
    return {start: start - origin, end: end - origin, tone, label: String(microbatch), tip: `microbatch ${microbatch}, ${tone}: ${(end - start).toFixed(1)} ms`};
  };
  const rows = stages.map(({worker, layers, passes}) => ({title: worker, subtitle: layers, bars: passes.map(bar)}));
  return ganttChart(rows, {label: 'Passes by worker and time', width: page.width});
}

function layerMap({stages, excluded, missing_replicas: missing = []}) {
  return card('Layers and workers',
    stages.length === 0 && quiet('No layer has been placed yet.'),
    html('div.stages', {}, stages.map(({layers, workers, island, zone}) => html('div.stage', {},
      html('strong', {}, workers.join(', ')),
      island !== undefined && quiet(zone ? `Island ${island}, in ${zone}` : `Island ${island}`),
      html('div.chips', {}, layers.map((layer) => html('span.chip', {}, layer)))))),
    excluded.map(({worker, reason}) => notice(`${worker} is left out: ${reason}`)),
    missing.map((reason) => notice(`A replica is missing: ${reason}`)));
}

function eventsCard(memo) {
  const events = (decode(memo.events) ?? '').split('\n').filter(Boolean).map((line) => JSON.parse(line));
  const row = (event) => ({key: event.number, cells: [
    time(Date.parse(event.time)),
    count(event.at_step),
    html(event.event === 'failure' ? 'span.name.bad' : 'span.name', {}, event.event),
    event.text,
  ]});
  return card('Events',
    html('div.tall', {}, table(['Time', 'Step', 'Event', 'What'], events.toReversed().map(row), 'Nothing has happened yet.')),
    events[0]?.number > 1 && quiet(`The server keeps the last ${events.length}. swarmctl train events reads the rest from the run's files.`));
}

export function trainingPanel(namespace) {
  const source = curveSource(namespace);
  let description;
  let progress;
  let held;  // The timeline that the reader is looking at.

  function load(next) {
    [description, progress] = [next, decode(next.memo.progress)];
    source.load(next);
  }

  function passesCard() {
    const timeline = held ?? source.overview.answer?.timeline;
    if (!timeline) return null;
    const click = () => {
      held = held ? undefined : timeline;
      page.draw();
    };
    const hold = isOpen(description.run) && html('button.small', {click}, held ? 'Follow the run' : 'Hold this step');
    return card([`The passes of step ${count(timeline.step)}`, hold, legend([['forward'], ['backward']])], passesChart(timeline));
  }

  const render = () => [
    Boolean(progress) && [
      isOpen(description.run) && progress.message ? notice(progress.message) : null,
      isOpen(description.run) && Number.isInteger(progress.rolling_back_to) && notice(`It is rolling back to step ${count(progress.rolling_back_to)}.`),
      progress.warnings?.map(notice),
      figures(progress, description),
      lossCards(source, progress),
      passesCard(),
      layerMap(progress),
      eventsCard(description.memo),
    ],
    card(null, fold('configuration', 'Configuration', () =>
      table(['Key', 'Value'], [...settingsOf(description)].map(([key, value]) => [key, html('code', {}, value)]), 'The run has not begun.'))),
  ];

  return {load, render, actions: () => Boolean(progress) && trainingActions(namespace, description, progress)};
}
