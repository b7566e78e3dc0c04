// The two drawings of a training run. Each is as wide as it is told, in pixels.
import {count, svg} from './dom.js';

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

export function lossChart({losses, validation_losses: validations, recoveries, progress}, width) {
  const [height, left, bottom, top] = [280, 44, 24, 14];
  const values = [...losses, ...validations].map(([, loss]) => loss);
  const margin = 0.05 * (Math.max(...values) - Math.min(...values)) || 0.5;
  const [low, high] = [Math.min(...values) - margin, Math.max(...values) + margin];
  // A run without a near end is drawn as far as it has come.
  const reached = Math.max(losses.at(-1)[0], ...recoveries.map((each) => each.step));
  const [first, last] = [losses[0][0] > 0.05 * reached ? losses[0][0] - 1 : 0, Math.max(Math.min(progress.steps, 1.5 * reached), reached)];
  const x = scale(first, last, left, width - 16);
  const y = scale(low, high, height - bottom, top);
  const line = (points) => points.map(([step, loss]) => `${x(step).toFixed(1)},${y(loss).toFixed(1)}`).join(' ');

  return svg('svg', {class: 'loss', viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': 'Loss by step'},
    ticks(low, high, 6).map((value) => [
      svg('line', {class: 'grid', x1: left, x2: width, y1: y(value), y2: y(value)}),
      svg('text', {class: 'end', x: left - 8, y: y(value) + 4}, value),
    ]),
    ticks(first, last, width / 90, 1).map((step) => svg('text', {class: 'middle', x: x(step), y: height - 6}, count(step))),
    svg('polyline', {class: 'training', points: line(losses)}),
    svg('polyline', {class: 'validation', points: line(validations)}),
    validations.slice(-100).map(([step, loss]) =>
      svg('circle', {class: 'validation', cx: x(step), cy: y(loss), r: 3.5}, tip(`step ${count(step)}: validation loss ${loss.toFixed(4)}`))),
    recoveries.map(({step, cause}) => svg('g', {class: 'recovery'},
      svg('line', {x1: x(step), x2: x(step), y1: top, y2: height - bottom}),
      svg('path', {d: `M${x(step) - 6} 2h12l-6 11z`}),
      tip(`recovery at step ${count(step)}: ${cause}`))));
}

export function timelineChart({stages}, width) {
  const [left, lane, gap, bottom] = [Math.min(150, width / 4), 26, 12, 20];
  const all = stages.flatMap((stage) => stage.passes);
  const start = Math.min(...all.map((pass) => pass.start_ms));
  const span = Math.max(...all.map((pass) => pass.end_ms - start), 0.01);
  const x = scale(0, span, left, width - 20);
  let top = 0;

  const rows = stages.map(({worker, layers, passes}) => {
    const ends = [];  // Passes that a worker ran at once lie above each other.
    const bars = passes.toSorted((a, b) => a.start_ms - b.start_ms).map((pass) => {
      const free = ends.findIndex((end) => end <= pass.start_ms + 0.05 * (pass.end_ms - pass.start_ms));
      const index = free < 0 ? ends.length : free;
      ends[index] = pass.end_ms;
      const [from, to, y] = [x(pass.start_ms - start), x(pass.end_ms - start), top + index * lane];
      const direction = pass.backward ? 'backward' : 'forward';
      return svg('g', {class: `pass ${direction}`},
        svg('rect', {x: from, y, width: Math.max(to - from - 1, 1), height: lane - 2, rx: 3}),
        to - from > 15 && svg('text', {class: 'middle', x: (from + to) / 2, y: y + 16}, pass.microbatch),
        tip(`microbatch ${pass.microbatch}, ${direction}: ${(pass.end_ms - pass.start_ms).toFixed(1)} ms`));
    });
    const name = svg('g', {},
      svg('text', {class: 'worker', x: 0, y: top + 11}, worker.length > 18 ? `${worker.slice(0, 17)}…` : worker),
      svg('text', {x: 0, y: top + 25}, layers),
      tip(worker));
    top += Math.max(ends.length, 1) * lane + gap;
    return [name, bars];
  });

  return svg('svg', {class: 'timeline', viewBox: `0 0 ${width} ${top + bottom}`, role: 'img', 'aria-label': 'Passes by worker and time'},
    ticks(0, span, width / 110).map((ms) => [
      svg('line', {class: 'grid', x1: x(ms), x2: x(ms), y1: 0, y2: top}),
      svg('text', {class: 'middle', x: x(ms), y: top + 14}, `${ms} ms`),
    ]),
    rows);
}
