-- Times named *_ms are milliseconds since 1970 UTC, by the clock of the server that wrote them.

CREATE TABLE swarmflow.namespaces (
  name text PRIMARY KEY,
  retention_ms bigint NOT NULL DEFAULT 0 -- 0 keeps closed runs for ever.
);
INSERT INTO swarmflow.namespaces VALUES ('default');

-- A server is a member of the cluster while it renews its lease, by this database's clock.
CREATE TABLE swarmflow.servers (
  instance bigint PRIMARY KEY, -- Random, for one life of the process.
  name text NOT NULL UNIQUE,
  address text NOT NULL,
  version text NOT NULL,
  history boolean NOT NULL,
  matching boolean NOT NULL,
  started_at timestamptz NOT NULL DEFAULT now(),
  lease_until timestamptz NOT NULL
);

-- A server's hold on some shards. Every write locks its tenure's row, and does nothing if that is gone.
CREATE TABLE swarmflow.tenures (
  epoch bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  instance bigint NOT NULL REFERENCES swarmflow.servers ON DELETE CASCADE,
  service text NOT NULL,
  UNIQUE (instance, service)
);

-- Workflow ids hash to history's shards, and task queues to matching's. `migrate` makes the rows.
CREATE TABLE swarmflow.shards (
  service text NOT NULL,
  id integer NOT NULL,
  epoch bigint REFERENCES swarmflow.tenures ON DELETE SET NULL,
  PRIMARY KEY (service, id)
);
CREATE INDEX shards_by_epoch ON swarmflow.shards (epoch);

-- An index over the histories. The run with the highest generation is its workflow's current one.
CREATE TABLE swarmflow.runs (
  run_id uuid PRIMARY KEY,
  namespace text NOT NULL,
  workflow_id text COLLATE "C" NOT NULL,
  generation bigint NOT NULL,
  chain_id uuid NOT NULL,
  shard integer NOT NULL,
  workflow_type text NOT NULL,
  task_queue text NOT NULL,
  status integer NOT NULL, -- A swarmflow.v1.RunStatus.
  start_ms bigint NOT NULL,
  close_ms bigint NOT NULL,
  wake_ms bigint, -- When the run next needs a server: 0 while it has tasks and is not parked, NULL for never.
  attributes jsonb, -- NULL if it has none.
  UNIQUE (namespace, workflow_id, generation)
);
-- Every row meets the condition. A query that leaves it out is kept to the next two, whatever the statistics say.
CREATE INDEX runs_by_start ON swarmflow.runs (namespace, start_ms, run_id) WHERE shard >= 0;
CREATE INDEX runs_by_type ON swarmflow.runs (namespace, workflow_type, start_ms, run_id);
CREATE INDEX runs_by_status ON swarmflow.runs (namespace, status, start_ms, run_id);
CREATE INDEX runs_by_close ON swarmflow.runs (namespace, close_ms, generation) WHERE close_ms > 0;
CREATE INDEX runs_by_attribute ON swarmflow.runs USING gin (attributes jsonb_path_ops) WHERE attributes IS NOT NULL;
CREATE INDEX runs_by_wake ON swarmflow.runs (wake_ms) WHERE wake_ms IS NOT NULL;

CREATE TABLE swarmflow.history (
  run_id uuid NOT NULL,
  last_event_id bigint NOT NULL,
  events bytea NOT NULL, -- A swarmflow.v1.EventBatch.
  PRIMARY KEY (run_id, last_event_id)
);

-- The queues that a parked run waits on: one that has only unstarted tasks, and has left the server's memory.
CREATE TABLE swarmflow.backlog (
  run_id uuid NOT NULL,
  namespace text NOT NULL,
  workflow_id text COLLATE "C" NOT NULL,
  shard integer NOT NULL,
  task_queue text NOT NULL,
  workflow boolean NOT NULL, -- Its workflow task, or else its activities.
  tasks integer NOT NULL,
  since_ms bigint NOT NULL
);
CREATE INDEX backlog_by_run ON swarmflow.backlog (run_id);
CREATE INDEX backlog_by_queue ON swarmflow.backlog (namespace, task_queue, workflow, since_ms);

-- Only a task that was retried, or that sent heartbeat details, has a row.
CREATE TABLE swarmflow.attempts (
  run_id uuid NOT NULL,
  seq bigint NOT NULL,
  attempt bytea NOT NULL, -- A swarmflow.v1.Attempt.
  PRIMARY KEY (run_id, seq)
);

-- The first answer to each mutating call. It belongs to the workflow id, and outlives the run.
CREATE TABLE swarmflow.requests (
  namespace text NOT NULL,
  workflow_id text COLLATE "C" NOT NULL,
  request_id text COLLATE "C" NOT NULL,
  answer bytea NOT NULL, -- A swarmflow.v1.Answer.
  made_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (namespace, workflow_id, request_id)
);
CREATE INDEX requests_by_age ON swarmflow.requests (made_at);

-- Written in the commit that decides to send it, and deleted once it has been delivered.
CREATE TABLE swarmflow.messages (
  id text COLLATE "C" PRIMARY KEY,
  position bigint GENERATED ALWAYS AS IDENTITY,
  shard integer NOT NULL, -- The sender's.
  message bytea NOT NULL -- A swarmflow.v1.Message.
);

CREATE TABLE swarmflow.schedules (
  namespace text NOT NULL,
  id text COLLATE "C" NOT NULL,
  shard integer NOT NULL,
  schedule bytea NOT NULL, -- A swarmflow.v1.Schedule.
  PRIMARY KEY (namespace, id)
);

CREATE TABLE swarmflow.sessions (
  id bigint PRIMARY KEY,
  shard integer NOT NULL, -- Its task queue's.
  registration bytea NOT NULL -- A swarmflow.v1.Registration.
);
