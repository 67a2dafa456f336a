-- One row, which the first server to start adds.
CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Of the key that seals every row of `secrets`.
    key_fingerprint text NOT NULL,
    -- Changes with users, roles, tokens and grants, so one small read tells a replica whether its copy is current.
    accounts_version bigint NOT NULL DEFAULT 0
);

CREATE TABLE roles (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- JSON. The rights that a stock role comes with are in the code, and only what was added is here.
    rights text NOT NULL DEFAULT '[]'
);
INSERT INTO roles (name) VALUES ('Admin'), ('Public'), ('Viewer'), ('User'), ('Op');

CREATE TABLE users (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    username text NOT NULL UNIQUE,
    first_name text NOT NULL,
    last_name text NOT NULL,
    email text NOT NULL,
    password_hash text NOT NULL,
    -- Raised to end the user's logins. A JWT names the epoch that it was given in.
    epoch integer NOT NULL,
    active boolean NOT NULL,
    -- The id of a deleted role is never used again, and means nothing.
    roles bigint[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    changed_at timestamptz NOT NULL
);

CREATE TABLE logins (
    user_id bigint PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    last_success timestamptz,
    successes integer NOT NULL,
    -- Since the last success.
    failures integer NOT NULL
);

CREATE TABLE tokens (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
    name text NOT NULL,
    -- The SHA-256 of the token, which itself is kept nowhere.
    digest text NOT NULL UNIQUE,
    rights text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);

-- A row for each DAG that has an `access_control`.
CREATE TABLE dag_grants (
    dag_id text COLLATE "C" PRIMARY KEY REFERENCES dags ON DELETE CASCADE,
    -- JSON: pairs of a role's name and a right.
    grants text NOT NULL
);

CREATE FUNCTION note_accounts_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE installation SET accounts_version = accounts_version + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON roles FOR EACH ROW EXECUTE FUNCTION note_accounts_change();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON users FOR EACH ROW EXECUTE FUNCTION note_accounts_change();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON tokens FOR EACH ROW EXECUTE FUNCTION note_accounts_change();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON dag_grants
    FOR EACH ROW EXECUTE FUNCTION note_accounts_change();

-- Everything that is encrypted: Variables, connections, and the keys that webhooks are signed with.
CREATE TABLE secrets (
    kind text NOT NULL,
    name text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    sealed text NOT NULL,
    PRIMARY KEY (kind, name),
    UNIQUE (kind, id)
);

CREATE TABLE webhooks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    url text NOT NULL,
    events text[] NOT NULL,
    dag_ids text[] NOT NULL,
    active boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- The last event that the receiver took.
    delivered_through bigint NOT NULL,
    -- A random number while a replica is delivering.
    lease bigint,
    -- When that lease, or the pause after a failure, is over.
    not_before timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 0,
    last_error text
);

CREATE INDEX ON events (at, id);
