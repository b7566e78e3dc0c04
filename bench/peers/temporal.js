const { Client, Connection } = require('@temporalio/client');
const { DefaultLogger, NativeConnection, Runtime, Worker } = require('@temporalio/worker');
const { PAYLOAD, noop, measure, main } = require('./common');

main(async () => {
  const address = '127.0.0.1:7233';
  Runtime.install({ logger: new DefaultLogger('ERROR'), telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} } } });
  const worker = await Worker.create({
    connection: await NativeConnection.connect({ address }),
    taskQueue: 'bench',
    workflowsPath: require.resolve('./temporal-workflows'),
    bundlerOptions: { webpackConfigHook: (config) => ({ ...config, resolve: { ...config.resolve, modules: [process.env.NODE_PATH] } }) },
    activities: { noop: async (payload) => noop(payload) },
    maxConcurrentActivityTaskExecutions: 1000,
    maxConcurrentWorkflowTaskExecutions: 128,
    maxConcurrentActivityTaskPolls: 32,
    maxConcurrentWorkflowTaskPolls: 32,
    maxEagerActivityReservationsPerWorkflowTask: 1000,
  });
  worker.run();
  const client = new Client({ connection: await Connection.connect({ address }) });

  let serial = 0;
  await measure((shape, n) => client.workflow.execute('bench', { taskQueue: 'bench', workflowId: `w${serial++}`, args: [shape, n, PAYLOAD] }));
});
