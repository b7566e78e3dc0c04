-- Times named *_ms are milliseconds since 1970 UTC, by the clock of the server that wrote them.

CREATE TABLE swarmflow.namespaces (
  name text PRIMARY KEY,
  retention_ms bigint NOT NULL DEFAULT 0 -- 0 keeps closed runs for ever.
);
INSERT INTO swarmflow.namespaces VALUES ('default');

-- A server may keep its shards while it renews its lease.
CREATE TABLE swarmflow.servers (
  name text PRIMARY KEY,
  lease_until timestamptz NOT NULL
);

-- Workflow ids hash to shards. Taking a shard raises its epoch, and every write checks the epoch.
CREATE TABLE swarmflow.shards (
  id integer PRIMARY KEY,
  epoch bigint NOT NULL DEFAULT 0,
  owner text
);
INSERT INTO swarmflow.shards (id) SELECT generate_series(0, 63);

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
  wake_ms bigint, -- When the run next needs a server: 0 while it has tasks, NULL for never.
  attributes jsonb, -- NULL if it has none.
  UNIQUE (namespace, workflow_id, generation)
);
CREATE INDEX runs_by_start ON swarmflow.runs (namespace, start_ms, run_id);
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
  registration bytea NOT NULL -- A swarmflow.v1.Registration.
);
