-- What callers need to list, delete and import history, and the registry of datasets.

-- A DAG's runs, and through them its task instances and XComs, in the order that they were made.
CREATE INDEX ON runs (dag_id, key);
-- The runs of all DAGs by date.
CREATE INDEX ON runs (logical_date);
CREATE INDEX ON runs (started_at);
CREATE INDEX ON runs (ended_at);
CREATE INDEX ON runs (updated_at);

CREATE INDEX ON events (at);
CREATE INDEX ON events (run_id) WHERE run_id IS NOT NULL;
-- The usual events are soon found without it.
CREATE INDEX ON events (event, id)
WHERE event NOT IN ('running', 'success', 'dag_run.queued', 'dag_run.running', 'dag_run.success', 'api.post_dag_run');

-- Runs that were deleted, and whose task instances, XComs and logs are still to be swept away.
CREATE TABLE deleted_runs (run bigint PRIMARY KEY);

-- Imported runs count up from far below zero, so they come before, and never meet, the keys that steps give out.
CREATE SEQUENCE imported_run_keys MINVALUE -1000000000000000 MAXVALUE -1 START -1000000000000000;

CREATE TABLE datasets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uri text NOT NULL,
    extra text NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- A URI may be too long for a B-tree.
    EXCLUDE USING hash (uri WITH =)
);

-- The tasks that update a dataset and, under the empty task id, the DAGs that are scheduled on it.
CREATE TABLE dataset_ties (
    dataset bigint NOT NULL REFERENCES datasets,
    dag_id text COLLATE "C" NOT NULL REFERENCES dags ON DELETE CASCADE,
    task_id text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (dataset, dag_id, task_id)
);
CREATE INDEX ON dataset_ties (dag_id);

CREATE INDEX ON dataset_events (source_dag_id, id);

-- A task may update a dataset that no DAG declares, as through an alias.
CREATE FUNCTION register_updated_dataset() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO datasets (uri) SELECT NEW.uri WHERE NOT EXISTS (SELECT FROM datasets WHERE uri = NEW.uri);
    RETURN NULL;
END
$$;
CREATE TRIGGER register_dataset AFTER INSERT ON dataset_events FOR EACH ROW EXECUTE FUNCTION register_updated_dataset();
