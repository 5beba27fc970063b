CREATE TABLE mitten_format (version BIGINT NOT NULL);
INSERT INTO mitten_format VALUES (1);

CREATE TABLE mitten_tasks (
    id BIGINT PRIMARY KEY,
    state TEXT NOT NULL,
    -- How many dependencies have yet to succeed.
    waiting BIGINT NOT NULL,
    -- These five repeat parts of the contract, to be searched.
    folder TEXT NOT NULL,
    project TEXT NOT NULL,
    priority BIGINT NOT NULL,
    lease_key TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    -- 1 if it was begun and is not held, and no other task has had its tree since.
    paused BIGINT NOT NULL,
    -- JSON.
    contract TEXT NOT NULL,
    progress TEXT NOT NULL
);
CREATE INDEX mitten_by_state ON mitten_tasks (state, id);
CREATE INDEX mitten_ready ON mitten_tasks (priority DESC, id) WHERE state IN ('queued', 'repairing') AND waiting = 0;
CREATE INDEX mitten_paused ON mitten_tasks (id) WHERE paused = 1;
CREATE INDEX mitten_by_key ON mitten_tasks (idempotency_key) WHERE idempotency_key <> '';

CREATE TABLE mitten_dependencies (needs BIGINT NOT NULL, task BIGINT NOT NULL, PRIMARY KEY (needs, task));
CREATE INDEX mitten_needs ON mitten_dependencies (task, needs);

-- Append-only.
CREATE TABLE mitten_events (
    seq BIGINT PRIMARY KEY,
    task BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    kind TEXT NOT NULL,
    -- The task's state afterwards.
    state TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX mitten_history ON mitten_events (task, seq);

-- Folders' listings and ignore rules, by hash. No file's content is stored.
CREATE TABLE mitten_texts (sha256 TEXT PRIMARY KEY, body TEXT NOT NULL);
