-- What the scheduler keeps. Users' JSON is stored as text, because `jsonb` reorders keys and refuses NUL.
-- No hot table has a foreign key: many rows that point at one would exhaust multixacts.

-- The log of steps. Every change to the tables below appends the next number, so a replica that has seen the last
-- row knows that what it holds in memory is current. Nothing is ever updated, so an old snapshot cannot bloat it.
CREATE TABLE steps (
    seq bigint PRIMARY KEY,
    -- The next free id for runs, leases, chores and dataset events.
    next_id bigint NOT NULL,
    -- What other replicas must read again.
    touched text NOT NULL
);
INSERT INTO steps VALUES (0, 1, '{}');

CREATE TABLE dag_specs (
    digest text PRIMARY KEY,
    format integer NOT NULL,
    spec text NOT NULL
);

CREATE TABLE dag_versions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL,
    number integer NOT NULL,
    spec_digest text NOT NULL REFERENCES dag_specs,
    bundle_digest text,
    folder text,
    file text,
    volatile boolean NOT NULL DEFAULT false,
    uses text[] NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text,
    -- As it was written, if it was deployed by itself.
    document bytea,
    -- A deploy that gives the same one makes no new version.
    fingerprint text NOT NULL DEFAULT '',
    -- For a rollback: the number of the version that it copies, and the fingerprint that it stands in for.
    restores integer,
    overrides text,
    UNIQUE (dag_id, number),
    CHECK ((bundle_digest IS NULL) = (file IS NULL))
);
CREATE INDEX ON dag_versions (spec_digest);

CREATE TABLE dags (
    dag_id text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL REFERENCES dag_versions,
    is_paused boolean NOT NULL,
    -- False once its file is gone; its history stays.
    is_active boolean NOT NULL,
    -- The data interval of the last run that its schedule made.
    last_interval_start timestamptz,
    last_interval_end timestamptz,
    -- Copied from the current version, for filtering.
    tags text[] NOT NULL,
    owners text[] NOT NULL,
    -- Who keeps it deployed: the name of a bundle, or null for a document that was deployed by itself.
    bundle text,
    file text,
    has_import_errors boolean NOT NULL DEFAULT false,
    last_parsed_at timestamptz NOT NULL
);

CREATE TABLE pools (
    id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    name text PRIMARY KEY,
    -- -1 is no limit.
    slots integer NOT NULL CHECK (slots >= -1),
    description text,
    include_deferred boolean NOT NULL DEFAULT false
);
INSERT INTO pools (name, slots, description) VALUES ('default_pool', 128, 'Default pool');

CREATE TABLE backfills (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL,
    from_date timestamptz NOT NULL,
    to_date timestamptz NOT NULL,
    reprocess text NOT NULL,
    conf text NOT NULL,
    max_active_runs integer NOT NULL CHECK (max_active_runs > 0),
    is_paused boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    cancelled_at timestamptz,
    -- False until the last batch of its runs has been queued.
    is_queued boolean NOT NULL DEFAULT false
);

CREATE TABLE workers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    hostname text NOT NULL,
    unixname text NOT NULL,
    queues text[],
    separate boolean NOT NULL,
    slots integer NOT NULL,
    draining boolean NOT NULL DEFAULT false,
    session integer NOT NULL DEFAULT 0,
    joined_at timestamptz NOT NULL DEFAULT now(),
    renewed_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);

-- Queues that a separate worker has registered for. The worker inside `serve` leaves them alone, even after it left.
CREATE TABLE reserved_queues (queue text PRIMARY KEY);

CREATE TABLE runs (
    key bigint PRIMARY KEY,
    dag_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    run_type text NOT NULL,
    state text NOT NULL,
    version bigint NOT NULL,
    logical_date timestamptz NOT NULL,
    interval_start timestamptz NOT NULL,
    interval_end timestamptz NOT NULL,
    conf text NOT NULL,
    backfill bigint,
    queued_at timestamptz NOT NULL,
    started_at timestamptz,
    ended_at timestamptz,
    updated_at timestamptz NOT NULL,
    cause text,
    clear_number integer NOT NULL,
    -- The `hold_pool` slots that it has taken, by task group; the empty name is the DAG's.
    holds text[],
    deadline_missed boolean NOT NULL,
    -- Whether it is unfinished, or one of its attempts is still being stopped.
    is_live boolean NOT NULL,
    note text,
    idempotency_key text,
    request_digest text,
    UNIQUE (dag_id, run_id),
    UNIQUE (dag_id, logical_date)
) WITH (fillfactor = 90);
CREATE INDEX ON runs (dag_id, state, key);
CREATE INDEX ON runs (dag_id, key) WHERE is_live;
CREATE INDEX ON runs (backfill) WHERE backfill IS NOT NULL;
CREATE UNIQUE INDEX ON runs (dag_id, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- No column that changes on the way to success is indexed, so that those updates are heap-only.
CREATE TABLE task_instances (
    run bigint NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    map_index integer NOT NULL,
    state text NOT NULL,
    try_number integer NOT NULL,
    max_tries integer NOT NULL,
    operator text NOT NULL,
    pool text NOT NULL,
    pool_slots integer NOT NULL,
    queue text NOT NULL,
    priority integer NOT NULL,
    -- The version that the latest attempt ran.
    version bigint,
    queued_at timestamptz,
    started_at timestamptz,
    ended_at timestamptz,
    updated_at timestamptz NOT NULL,
    hostname text,
    unixname text,
    pid integer,
    cause text,
    -- The scheduler's own notes, such as the lease and the timer, as JSON.
    course text,
    -- The state again, if it is final and not `success`.
    unusual_end text,
    rendered text,
    rendered_map_index text,
    note text,
    PRIMARY KEY (run, task_id, map_index)
) WITH (fillfactor = 70);
CREATE INDEX ON task_instances (unusual_end, run) WHERE unusual_end IS NOT NULL;

-- Tries that a retry or a clear has replaced.
CREATE TABLE earlier_tries (
    LIKE task_instances,
    PRIMARY KEY (run, task_id, map_index, try_number)
);

CREATE TABLE xcoms (
    run bigint NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    map_index integer NOT NULL,
    key text COLLATE "C" NOT NULL,
    value text NOT NULL,
    at timestamptz NOT NULL,
    PRIMARY KEY (run, task_id, map_index, key)
);

-- A try's log is its chunks in key order. A run's own callbacks write under the empty task id.
CREATE TABLE log_chunks (
    run bigint NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    map_index integer NOT NULL,
    try_number integer NOT NULL,
    lease bigint NOT NULL,
    sequence integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (run, task_id, map_index, try_number, lease, sequence)
);

-- Written only under the step lock, so ids are in commit order and a cursor never passes a late event.
CREATE TABLE events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL,
    event text NOT NULL,
    owner text,
    dag_id text COLLATE "C",
    run_id text,
    logical_date timestamptz,
    task_id text,
    map_index integer,
    try_number integer,
    extra text
);
CREATE INDEX ON events (dag_id, id);

CREATE TABLE chores (
    id bigint PRIMARY KEY,
    chore text NOT NULL,
    queue text,
    lease bigint,
    worker bigint
);

-- Kept until the caller who waits for it takes it.
CREATE TABLE chore_outcomes (
    id bigint PRIMARY KEY,
    outcome text NOT NULL,
    at timestamptz NOT NULL
);

CREATE TABLE dataset_events (
    id bigint PRIMARY KEY,
    uri text NOT NULL,
    at timestamptz NOT NULL,
    extra text NOT NULL,
    source_dag_id text,
    source_run_id text,
    source_task_id text,
    source_map_index integer,
    source_interval_start timestamptz,
    source_interval_end timestamptz
);
CREATE INDEX ON dataset_events USING hash (uri);

-- An event is queued for each DAG that waits for its dataset, until it starts a run.
CREATE TABLE dataset_deliveries (
    event bigint NOT NULL,
    dag_id text NOT NULL,
    run bigint,
    PRIMARY KEY (event, dag_id)
);
CREATE INDEX ON dataset_deliveries (dag_id) WHERE run IS NULL;
CREATE INDEX ON dataset_deliveries (run) WHERE run IS NOT NULL;

-- Orders every writer of the tables above, until its transaction ends. In plain SQL it would be planned at each call.
CREATE FUNCTION lock_steps() RETURNS void LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock(7233451688123001); END';

-- Writes one step in one round trip, unless another was written first. Each `jsonb` is a list of rows, or null.
CREATE FUNCTION commit_step(
    step bigint, following_id bigint, changed text, moment timestamptz, log_bytes bytea[],
    run_rows jsonb, instance_rows jsonb, gone_instances jsonb, try_rows jsonb,
    stale_xcoms jsonb, xcom_rows jsonb, log_rows jsonb, event_rows jsonb,
    dag_rows jsonb, chore_rows jsonb, gone_chores jsonb, dataset_rows jsonb, delivery_rows jsonb
) RETURNS boolean LANGUAGE plpgsql
-- A plan made while a table was empty must not scan it once it is full.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    item record;
BEGIN
    PERFORM lock_steps();
    INSERT INTO steps SELECT step, following_id, changed WHERE step - 1 = (SELECT max(seq) FROM steps);
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    IF run_rows IS NOT NULL THEN
        INSERT INTO runs SELECT * FROM jsonb_populate_recordset(NULL::runs, run_rows)
        ON CONFLICT (key) DO UPDATE SET
            state = excluded.state, version = excluded.version, backfill = excluded.backfill,
            queued_at = excluded.queued_at, started_at = excluded.started_at, ended_at = excluded.ended_at,
            updated_at = excluded.updated_at, cause = excluded.cause, clear_number = excluded.clear_number,
            holds = excluded.holds, deadline_missed = excluded.deadline_missed, is_live = excluded.is_live,
            idempotency_key = coalesce(excluded.idempotency_key, runs.idempotency_key);
    END IF;
    IF instance_rows IS NOT NULL THEN
        INSERT INTO task_instances AS old SELECT * FROM jsonb_populate_recordset(NULL::task_instances, instance_rows)
        ON CONFLICT (run, task_id, map_index) DO UPDATE SET
            state = excluded.state, try_number = excluded.try_number, max_tries = excluded.max_tries,
            operator = excluded.operator, pool = excluded.pool, pool_slots = excluded.pool_slots,
            queue = excluded.queue, priority = excluded.priority, version = excluded.version,
            queued_at = excluded.queued_at, started_at = excluded.started_at, ended_at = excluded.ended_at,
            updated_at = excluded.updated_at, hostname = excluded.hostname, unixname = excluded.unixname,
            pid = excluded.pid, cause = excluded.cause, course = excluded.course, unusual_end = excluded.unusual_end,
            rendered = coalesce(excluded.rendered, old.rendered),
            rendered_map_index = coalesce(excluded.rendered_map_index, old.rendered_map_index);
    END IF;
    IF gone_instances IS NOT NULL THEN
        FOR item IN SELECT * FROM jsonb_populate_recordset(NULL::task_instances, gone_instances) LOOP
            DELETE FROM task_instances WHERE (run, task_id, map_index) = (item.run, item.task_id, item.map_index);
        END LOOP;
    END IF;
    IF try_rows IS NOT NULL THEN
        INSERT INTO earlier_tries SELECT * FROM jsonb_populate_recordset(NULL::earlier_tries, try_rows)
        ON CONFLICT DO NOTHING;
    END IF;
    IF stale_xcoms IS NOT NULL THEN
        FOR item IN SELECT * FROM jsonb_populate_recordset(NULL::xcoms, stale_xcoms) LOOP
            DELETE FROM xcoms WHERE (run, task_id, map_index) = (item.run, item.task_id, item.map_index);
        END LOOP;
    END IF;
    IF xcom_rows IS NOT NULL THEN
        INSERT INTO xcoms SELECT run, task_id, map_index, key, value, moment
        FROM jsonb_populate_recordset(NULL::xcoms, xcom_rows)
        ON CONFLICT (run, task_id, map_index, key) DO UPDATE SET value = excluded.value, at = excluded.at;
    END IF;
    IF log_rows IS NOT NULL THEN
        INSERT INTO log_chunks SELECT run, task_id, map_index, try_number, lease, sequence, content
        FROM ROWS FROM (jsonb_populate_recordset(NULL::log_chunks, log_rows), unnest(log_bytes))
            AS chunk (run, task_id, map_index, try_number, lease, sequence, unset, content)
        ON CONFLICT DO NOTHING;
    END IF;
    IF event_rows IS NOT NULL THEN
        INSERT INTO events (at, event, owner, dag_id, run_id, logical_date, task_id, map_index, try_number, extra)
        SELECT moment, event, owner, dag_id, run_id, logical_date, task_id, map_index, try_number, extra
        FROM jsonb_populate_recordset(NULL::events, event_rows);
    END IF;
    IF dag_rows IS NOT NULL THEN
        FOR item IN SELECT * FROM jsonb_populate_recordset(NULL::dags, dag_rows) LOOP
            UPDATE dags SET is_paused = item.is_paused,
                last_interval_start = item.last_interval_start, last_interval_end = item.last_interval_end
            WHERE dag_id = item.dag_id;
        END LOOP;
    END IF;
    IF chore_rows IS NOT NULL THEN
        INSERT INTO chores SELECT * FROM jsonb_populate_recordset(NULL::chores, chore_rows)
        ON CONFLICT (id) DO UPDATE SET lease = excluded.lease, worker = excluded.worker;
    END IF;
    IF gone_chores IS NOT NULL THEN
        FOR item IN SELECT * FROM jsonb_populate_recordset(NULL::chore_outcomes, gone_chores) LOOP
            DELETE FROM chores WHERE id = item.id;
            INSERT INTO chore_outcomes SELECT item.id, item.outcome, moment WHERE item.outcome IS NOT NULL;
        END LOOP;
    END IF;
    IF dataset_rows IS NOT NULL THEN
        INSERT INTO dataset_events SELECT * FROM jsonb_populate_recordset(NULL::dataset_events, dataset_rows);
    END IF;
    IF delivery_rows IS NOT NULL THEN
        INSERT INTO dataset_deliveries SELECT * FROM jsonb_populate_recordset(NULL::dataset_deliveries, delivery_rows)
        ON CONFLICT (event, dag_id) DO UPDATE SET run = excluded.run;
    END IF;
    RETURN true;
END
$$;
