// Temporal runs workflow code in a sandbox, so it needs a file of its own.
const wf = require('@temporalio/workflow');

exports.bench = async function bench(shape, n, payload) {
  const { noop } = wf.proxyActivities({ startToCloseTimeout: '2m' });
  const parallel = (count, task) => Promise.all(Array.from({ length: count }, task));
  const chain = async (count) => { for (let i = 0; i < count; i++) await noop(payload); };
  if (shape === 'chain') return chain(n);
  if (shape === 'fanout') return void (await parallel(n, () => noop(payload)));
  for (let step = 0; step < n; step++) {
    await parallel(32, () => chain(15));
    await parallel(8, () => noop(payload));
  }
};
