// Several training runs' curves on one chart, and the settings in which they differ.
import {lineChart} from '../charts.js';
import {curveSource, settingsOf, smallCharts} from './curves.js';
import {html} from '../dom.js';
import {page} from '../page.js';
import {decode} from '../payloads.js';
import {hasTrainingMemo, standstillOf} from './panel.js';
import {badge, card, count, legend, link, notice, quiet, table} from '../widgets.js';
import {describe, isStuck, runAddress, shownStatus} from '../workflows.js';

const MAX_RUNS = 8;  // There are as many colours.

function lossCard(runs, field, label) {
  const series = runs.map(({curves, name, tone}) => ({points: curves[field], name, tone, dotted: field === 'validation_losses'}));
  return card([label, legend(runs.map(({name, tone}) => [name, tone]))],
    series.some((each) => each.points.length > 0) ? lineChart(series, {label, width: page.width}) : quiet('None has been recorded.'));
}

function differences(runs) {
  const settings = runs.map((run) => settingsOf(run.description));
  const keys = [...new Set(settings.flatMap((each) => [...each.keys()]))].sort();
  // No two runs can share checkpoint.dir.
  const differing = keys.filter((key) => key !== 'checkpoint.dir' && settings.some((each) => each.get(key) !== settings[0].get(key)));
  return card('Settings that differ', table(['Key', ...runs.map((run) => run.name)],
    differing.map((key) => [key, ...settings.map((each) => html('code', {}, each.get(key) ?? '–'))]), 'None does.'));
}

// Each `run` of the query is a chain's id, a slash and a workflow's id.
export function compareView(namespace, query) {
  const all = query.getAll('run');
  const entries = all.slice(0, MAX_RUNS).map((text, index) => {
    const [chain, ...id] = text.split('/');
    return {chain, id: id.join('/'), tone: `tone-${index}`, source: curveSource(namespace)};
  });
  for (const entry of entries)
    entry.name = entries.some((other) => other !== entry && other.id === entry.id) ? `${entry.id} (${entry.chain.slice(-4)})` : entry.id;

  const load = () => Promise.all(entries.map(async (entry) => {
    const description = await describe(namespace, entry.id, {chain: entry.chain});
    entry.description = description && hasTrainingMemo(description) ? description : null;
    if (entry.description) entry.source.load(description);
  }));

  function row({id, chain, name, tone, description}) {
    const {run, memo} = description;
    const progress = decode(memo.progress) ?? {};
    return [
      [legend([['', tone]]), link(runAddress(namespace, id, {chain}), name)],
      badge(shownStatus(run, standstillOf(run, isStuck(description), memo))),
      count(progress.step ?? 0),
      progress.loss?.toFixed(4) ?? '–',
      progress.validation_loss?.toFixed(4) ?? '–',
    ];
  }

  function render() {
    const found = entries.filter((each) => each.description);
    const drawn = found.map((each) => ({...each, curves: each.source.curves()})).filter((each) => each.curves);
    return [
      html('h1', {}, 'Comparing runs'),
      all.length > MAX_RUNS && notice(`These are the first ${MAX_RUNS} of ${all.length}.`),
      entries.map(({name, description, source}) =>
        (description ? !source.curves() && notice(`${name}: ${source.whyNone()}`) : notice(`${name} has been deleted, or is no training run.`))),
      card(null, table(['Run', 'Status', 'Step', 'Loss', 'Validation loss'], found.map(row), 'Tick training runs in the list of runs to compare them.')),
      lossCard(drawn, 'losses', 'Loss'),
      lossCard(drawn, 'validation_losses', 'Validation loss'),
      smallCharts(drawn),
      differences(found),
    ];
  }

  return {load, render};
}
