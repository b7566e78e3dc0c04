-- Usable from version 1.
-- The table has no key, and PostgreSQL refuses to delete from a published table whose rows it cannot name.
ALTER TABLE swarmflow.backlog REPLICA IDENTITY FULL;
