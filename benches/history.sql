-- Gives each DAG `dagN` a past of :runs daily runs of 100 tasks. One run in a hundred has a failed task, a tenth of
-- the tasks have an XCom and an event, and each run updates a dataset.
-- The keys are negative, so that the scheduler's own stay free.
SET maintenance_work_mem = '1GB';

INSERT INTO runs (
    key, dag_id, run_id, run_type, state, version, logical_date, interval_start, interval_end, conf,
    queued_at, started_at, ended_at, updated_at, clear_number, deadline_missed, is_live
)
SELECT row_number() OVER (ORDER BY day, dag_id) - 1000000, dag_id, 'day' || day, 'scheduled',
    CASE WHEN day % 100 = 3 THEN 'failed' ELSE 'success' END, version, at, at, at, '{}', at, at, at, at, 0, false, false
FROM dags, generate_series(1, :runs) AS day,
    LATERAL (SELECT timestamptz '2020-01-01' + day * interval '1 day') AS moment (at)
WHERE dag_id LIKE 'dag%'
ORDER BY 1;

INSERT INTO task_instances (
    run, task_id, map_index, state, try_number, max_tries, operator, pool, pool_slots, queue, priority,
    version, queued_at, started_at, ended_at, updated_at, hostname, unusual_end
)
SELECT key, 't' || n, -1, CASE WHEN n = 0 THEN state ELSE 'success' END, 1, 0, 'EmptyOperator', 'default_pool', 1,
    'default', 1, version, queued_at, started_at, ended_at, updated_at, 'host',
    CASE WHEN n = 0 THEN nullif(state, 'success') END
FROM runs CROSS JOIN LATERAL generate_series(0 * key, 99) AS n;

INSERT INTO xcoms SELECT key, 't' || n, -1, 'return_value', '"done"', ended_at
FROM runs CROSS JOIN LATERAL generate_series(0 * key, 9) AS n;

INSERT INTO events (at, event, owner, dag_id, run_id, logical_date, task_id, map_index, try_number)
SELECT ended_at, CASE WHEN n = 0 THEN state ELSE 'success' END, 'airflow', dag_id, run_id, logical_date, 't' || n, -1, 1
FROM runs CROSS JOIN LATERAL generate_series(0 * key, 9) AS n;

INSERT INTO dataset_events (id, uri, at, extra, source_dag_id, source_run_id, source_task_id, source_map_index,
    source_interval_start, source_interval_end)
SELECT key, replace(dag_id, 'dag', 'table'), ended_at, '{}', dag_id, run_id, 't99', -1, interval_start, interval_end
FROM runs;

VACUUM ANALYZE;
CHECKPOINT;
