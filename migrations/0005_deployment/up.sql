-- DAG code, and what came of reading it.

-- The content of files, each stored once however many bundles hold it.
CREATE TABLE blobs (
    digest text PRIMARY KEY,
    content bytea NOT NULL
);

-- Stored in one transaction with its blobs.
CREATE TABLE manifests (
    digest text PRIMARY KEY,
    manifest text NOT NULL,
    -- When a deploy last brought it. One that nothing refers to is removed a while after.
    offered_at timestamptz NOT NULL
);

CREATE TABLE bundles (
    name text PRIMARY KEY,
    revision integer NOT NULL,
    digest text NOT NULL REFERENCES manifests,
    -- Set for the watched folder.
    folder text,
    deployed_at timestamptz NOT NULL,
    deployed_by text
);

-- Every upload, so that a bundle can go back to one.
CREATE TABLE bundle_revisions (
    name text NOT NULL REFERENCES bundles ON DELETE CASCADE,
    revision integer NOT NULL,
    digest text NOT NULL REFERENCES manifests,
    deployed_at timestamptz NOT NULL,
    deployed_by text,
    PRIMARY KEY (name, revision)
);

-- Each file that is meant to define DAGs, as it was last read. One with an `error` is an import error.
CREATE TABLE dag_files (
    id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    bundle text NOT NULL REFERENCES bundles ON DELETE CASCADE,
    file text NOT NULL,
    -- A digest of all that reading it depended on. While that stays the same, it need not be read again.
    inputs text NOT NULL,
    reads text[] NOT NULL,
    dag_ids text[] NOT NULL,
    error text,
    failed_at timestamptz,
    -- The reasons to read it again although it has not changed.
    follows_time boolean NOT NULL,
    follows_secrets boolean NOT NULL,
    is_contested boolean NOT NULL,
    is_requested boolean NOT NULL DEFAULT false,
    read_at timestamptz NOT NULL,
    PRIMARY KEY (bundle, file)
);

-- What a DAG's warnings are made from. Those about pools and other DAGs are worked out when they are asked for.
CREATE TABLE dag_checks (
    dag_id text COLLATE "C" PRIMARY KEY REFERENCES dags ON DELETE CASCADE,
    warnings text NOT NULL,
    pools text[] NOT NULL,
    awaits text[] NOT NULL
);

CREATE INDEX ON dags (bundle, file);
CREATE INDEX ON dag_versions (bundle_digest);
