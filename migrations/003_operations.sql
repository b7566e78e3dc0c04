-- Usable from version 1.

ALTER TABLE swarmflow.runs
  ADD COLUMN typed_attributes jsonb, -- Numbers as they are, and times as {"time_ms": N}. NULL if it has none.
  ADD COLUMN build_id text, -- NULL unless the run is pinned.
  ADD COLUMN stuck_reason text; -- NULL unless a task keeps failing or is paused.
CREATE INDEX runs_by_build ON swarmflow.runs (namespace, task_queue, build_id) WHERE build_id IS NOT NULL AND status = 0;
CREATE INDEX runs_that_are_stuck ON swarmflow.runs (namespace) WHERE stuck_reason IS NOT NULL AND status = 0;

-- A parked run has a row for each class of tasks that it waits with.
ALTER TABLE swarmflow.backlog
  ADD COLUMN type text NOT NULL DEFAULT '',
  ADD COLUMN build_id text NOT NULL DEFAULT '',
  ADD COLUMN priority integer NOT NULL DEFAULT 3,
  ADD COLUMN fairness_key text NOT NULL DEFAULT '';
CREATE INDEX backlog_by_class
  ON swarmflow.backlog (namespace, task_queue, workflow, type, build_id, priority, fairness_key, since_ms);
DROP INDEX swarmflow.backlog_by_queue;

CREATE TABLE swarmflow.task_queues (
  namespace text NOT NULL,
  name text NOT NULL,
  shard integer NOT NULL,
  settings bytea NOT NULL, -- A swarmflow.v1.TaskQueueSettings.
  PRIMARY KEY (namespace, name)
);

CREATE TABLE swarmflow.bulk_operations (
  namespace text NOT NULL,
  id text COLLATE "C" NOT NULL,
  shard integer NOT NULL,
  start_ms bigint NOT NULL,
  close_ms bigint NOT NULL, -- 0 while it goes on.
  operation bytea NOT NULL, -- A swarmflow.v1.BulkOperation.
  PRIMARY KEY (namespace, id)
);

ALTER TABLE swarmflow.servers
  ADD COLUMN lock_key bigint, -- The advisory lock that its connection holds. Once that is free, the server has gone.
  ADD COLUMN probation_until timestamptz;

-- The servers that died soon after they started.
CREATE TABLE swarmflow.lost_servers (
  instance bigint PRIMARY KEY,
  lived interval NOT NULL,
  lost_at timestamptz NOT NULL DEFAULT now()
);
