-- Stretches of logs that have moved to S3. Each stands for chunks that came before all those still in `log_chunks`.
CREATE TABLE archived_logs (
    run bigint NOT NULL,
    task_id text COLLATE "C" NOT NULL,
    map_index integer NOT NULL,
    try_number integer NOT NULL,
    -- The place of its last chunk.
    lease bigint NOT NULL,
    sequence integer NOT NULL,
    url text NOT NULL,
    -- The place and length of each chunk, as JSON, so that a reader can go on from the middle.
    chunks text NOT NULL,
    PRIMARY KEY (run, task_id, map_index, try_number, lease, sequence)
);
