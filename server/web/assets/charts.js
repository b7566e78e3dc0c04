// The two kinds of drawing. Each is as wide as it is told, in pixels.
import {svg} from './dom.js';
import {count} from './widgets.js';

const MAX_LANES = 8;

// Round numbers within [low, high], about `wanted` of them.
function ticks(low, high, wanted, least = 0) {
  const rough = Math.max((high - low) / wanted, least);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);
const tip = (text) => svg('title', {}, text);
const short = (value) => (value >= 1000 ? count(value) : value !== 0 && Math.abs(value) < 0.001 ? value.toExponential() : value);

// A series is {points, tone, name, dotted}, and a point is a step and a value. At least one series has a point.
// `marks` are recoveries, and `steps` is where the run will end.
export function lineChart(series, {label, width, height = 280, marks = [], steps = 0, fromZero = false}) {
  const [left, bottom, top] = [52, 24, 14];
  const all = series.flatMap((each) => each.points);
  const values = all.map(([, value]) => value);
  const [least, most] = [fromZero ? 0 : Math.min(...values), Math.max(...values)];
  const margin = 0.05 * (most - least) || 0.5;
  const [low, high] = [fromZero ? 0 : least - margin, most + margin];
  // A run without a near end is drawn as far as it has come.
  const reached = Math.max(1, ...all.map(([step]) => step), ...marks.map((each) => each.step));
  const earliest = Math.min(...all.map(([step]) => step));
  const [first, last] = [earliest > 0.05 * reached ? earliest - 1 : 0, Math.max(Math.min(steps, 1.5 * reached), reached)];
  const x = scale(first, last, left, width - 20);
  const y = scale(low, high, height - bottom, top);
  const line = (points) => points.map(([step, value]) => `${x(step).toFixed(1)},${y(value).toFixed(1)}`).join(' ');

  return svg('svg', {viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': `${label} by step`},
    ticks(low, high, height / 45).map((value) => [
      svg('line.grid', {x1: left, x2: width, y1: y(value), y2: y(value)}),
      svg('text.end', {x: left - 8, y: y(value) + 4}, short(value)),
    ]),
    ticks(first, last, width / 90, 1).map((step) => svg('text.middle', {x: x(step), y: height - 6}, count(step))),
    series.map(({points, tone, name, dotted}) => [
      svg('polyline', {class: tone, points: line(points)}, tip(name)),
      (dotted || points.length === 1) && points.slice(-100).map(([step, value]) =>
        svg('circle', {class: tone, cx: x(step), cy: y(value), r: 3.5}, tip(`${name} at step ${count(step)}: ${value.toPrecision(5)}`))),
    ]),
    marks.map(({step, cause}) => svg('g.recovery', {},
      svg('line', {x1: x(step), x2: x(step), y1: top, y2: height - bottom}),
      svg('path', {d: `M${x(step) - 6} 2h12l-6 11z`}),
      tip(`recovery at step ${count(step)}: ${cause}`))));
}

// Gives each bar the first lane that is free at its start, or else the one that will be soonest.
function lanesOf(bars) {
  const ends = [];
  return bars.map(({start, end}) => {
    let lane = ends.findIndex((each) => each <= start + 0.05 * (end - start));
    if (lane < 0) lane = ends.length < MAX_LANES ? ends.length : ends.indexOf(Math.min(...ends));
    ends[lane] = Math.max(ends[lane] ?? 0, end);
    return lane;
  });
}

// A row is {title, subtitle, bars}, and a bar is {start, end, tone, label, tip}, in milliseconds from 0.
export function ganttChart(rows, {label, width}) {
  const [left, laneHeight, gap, bottom] = [Math.min(150, width / 4), 26, 12, 20];
  const span = Math.max(...rows.flatMap((row) => row.bars.map((bar) => bar.end)), 0.01);
  const [unit, unitName] = [[86_400_000, 'd'], [3_600_000, 'h'], [60_000, 'min'], [1000, 's']].find(([ms]) => span >= 3 * ms) ?? [1, 'ms'];
  const x = scale(0, span, left, width - 24);
  const clip = (text, letterWidth) => (text.length * letterWidth > left - 6 ? `${text.slice(0, (left - 6) / letterWidth - 1)}…` : text);
  let top = 0;

  const drawn = rows.map((row) => {
    const bars = row.bars.toSorted((a, b) => a.start - b.start);
    const lanes = lanesOf(bars);
    const y = top;
    top += (Math.max(0, ...lanes) + 1) * laneHeight + gap;
    return [
      svg('g', {}, svg('text.row-title', {x: 0, y: y + 11}, clip(row.title, 8)), svg('text', {x: 0, y: y + 25}, clip(row.subtitle, 6)), tip(row.title)),
      bars.map((bar, index) => {
        const [from, to, own] = [x(bar.start), x(bar.end), y + lanes[index] * laneHeight];
        return svg('g', {class: `bar ${bar.tone}`},
          svg('rect', {x: from, y: own, width: Math.max(to - from - 1, 2), height: laneHeight - 2, rx: 3}),
          to - from > 8 + 7 * bar.label.length && svg('text.middle', {x: (from + to) / 2, y: own + 16}, bar.label),
          tip(bar.tip));
      }),
    ];
  });

  return svg('svg.timeline', {viewBox: `0 0 ${width} ${top + bottom}`, role: 'img', 'aria-label': label},
    ticks(0, span / unit, width / 110).map((value) => [
      svg('line.grid', {x1: x(value * unit), x2: x(value * unit), y1: 0, y2: top}),
      svg('text.middle', {x: x(value * unit), y: top + 14}, `${value} ${unitName}`),
    ]),
    drawn);
}
