// A training run's curves and settings, for its own view and for comparing runs.
import {lineChart} from '../charts.js';
import {html} from '../dom.js';
import {page} from '../page.js';
import {decode, keepDigits} from '../payloads.js';
import {card, quiet} from '../widgets.js';
import {liveQuery} from '../workflows.js';

const SMALL_CHARTS = [['learning_rates', 'Learning rate'], ['gradient_norms', 'Gradient norm'], ['tokens_per_second', 'Tokens a second']];

// The run's query `overview` is the freshest, and needs a worker. The memo has a copy, which is whole once the run
// has paused or ended.
export function curveSource(namespace) {
  const overview = liveQuery(namespace, 'overview');
  let copy;
  let copyIsWhole;
  return {
    overview,
    load(description) {
      copy = decode(description.memo.curves);
      copyIsWhole = decode(description.memo.progress)?.status !== 'running';
      overview.refresh(description);
    },
    curves() {
      const reach = (curves) => curves?.losses?.at(-1)?.[0] ?? -1;
      const copyIsBetter = copyIsWhole || (overview.outdated && reach(copy) > reach(overview.answer));
      return (copyIsBetter ? [copy, overview.answer] : [overview.answer, copy]).find((each) => Array.isArray(each?.losses));
    },
    whyNone: () => (overview.trouble && !copy ? `The curve needs a worker: ${overview.trouble}` : 'No step has been made yet.'),
  };
}

// `runs` have `curves`, a `name` and a `tone`.
export function smallCharts(runs) {
  const columns = page.width > 900 ? 3 : 1;
  const width = (page.width - 56 * (columns - 1)) / columns;
  return html(columns > 1 ? 'div.thirds' : 'div', {}, SMALL_CHARTS.map(([field, label]) => {
    const series = runs.map(({curves, name, tone}) => ({points: curves[field] ?? [], name, tone}));
    return card(label, series.some((each) => each.points.length > 0)
      ? lineChart(series, {label, width, height: 150, fromZero: true})
      : quiet('None has been recorded.'));
  }));
}

function dotted(value, prefix) {
  if (value === null || typeof value !== 'object' || Array.isArray(value) || JSON.isRawJSON(value)) return [[prefix, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, each]) => dotted(each, prefix ? `${prefix}.${key}` : key));
}

// A map from each key of the configuration to its value as JSON, with what operators have changed.
export function settingsOf({memo}) {
  const settings = new Map(dotted(decode(memo.config, keepDigits) ?? {}, ''));
  for (const [key, value] of Object.entries(decode(memo.progress)?.settings ?? {}))
    settings.set(key, settings.has(key) && settings.get(key) !== value ? `${value}, changed from ${settings.get(key)}` : value);
  return settings;
}
