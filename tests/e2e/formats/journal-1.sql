BEGIN TRANSACTION;
CREATE TABLE mitten_dependencies (needs BIGINT NOT NULL, task BIGINT NOT NULL, PRIMARY KEY (needs, task));
INSERT INTO "mitten_dependencies" VALUES(1,2);
CREATE TABLE mitten_events (
    seq BIGINT PRIMARY KEY,
    task BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    kind TEXT NOT NULL,
    -- The task's state afterwards.
    state TEXT NOT NULL,
    detail TEXT NOT NULL
);
INSERT INTO "mitten_events" VALUES(1,1,1798895946376,'submitted','queued','{"title":"Add a file."}');
INSERT INTO "mitten_events" VALUES(2,2,1798895946391,'submitted','queued','{"title":"Fail once."}');
INSERT INTO "mitten_events" VALUES(3,1,1798895946408,'claimed','running','{"worker_id":"w"}');
INSERT INTO "mitten_events" VALUES(4,1,1798895946535,'ready','verifying','{"evidence":"done","result":null}');
INSERT INTO "mitten_events" VALUES(5,1,1798895946550,'verification_started','verifying','{"verifier_id":null}');
INSERT INTO "mitten_events" VALUES(6,1,1798895946610,'succeeded','succeeded','{"verifier_id":null,"evidence":null,"objection":null,"gates":[{"command":"test -e src/a.txt","exit_code":0,"took_ms":4,"output":""}],"tree":"371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257","checkout":":/project"}');
INSERT INTO "mitten_events" VALUES(7,2,1798895946634,'claimed','running','{"worker_id":"w"}');
INSERT INTO "mitten_events" VALUES(8,2,1798895946737,'ready','verifying','{"evidence":null,"result":null}');
INSERT INTO "mitten_events" VALUES(9,2,1798895946753,'verification_started','verifying','{"verifier_id":null}');
INSERT INTO "mitten_events" VALUES(10,2,1798895946784,'verification_failed','repairing','{"verifier_id":null,"evidence":null,"objection":null,"gates":[{"command":"echo no; false","exit_code":1,"took_ms":3,"output":"no"}],"tree":"371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257","checkout":":/project"}');
INSERT INTO "mitten_events" VALUES(11,2,1798895946809,'claimed','running','{"worker_id":"w"}');
CREATE TABLE mitten_format (version BIGINT NOT NULL);
INSERT INTO "mitten_format" VALUES(1);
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
INSERT INTO "mitten_tasks" VALUES(1,'succeeded',0,'/project/','demo',50,'/project/','k',0,'{"objective":"Add a file.","title":null,"project":"demo","cwd":"/project/","acceptance":[],"verification_commands":["test -e src/a.txt"],"depends_on":[],"priority":50,"lease_key":null,"idempotency_key":"k","allowed_paths":["src"],"forbidden_paths":[],"max_repair_rounds":3,"require_independent_verifier":false,"metadata":null}','{"workers":["w"],"repair_rounds":0,"lease":null,"baselines":{":/project":{"tree":"4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945","rules":"4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945","gaps":[],"lent":null}},"evidence":"done","result":null,"error":null,"verification":{"verifier_id":null,"evidence":null,"objection":null,"gates":[{"command":"test -e src/a.txt","exit_code":0,"took_ms":4,"output":""}],"tree":"371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257","checkout":":/project"},"submitted_ms":1798895946376,"updated_ms":1798895946610}');
INSERT INTO "mitten_tasks" VALUES(2,'running',0,'/project/','',50,'/project/','',0,'{"objective":"Fail once.","title":null,"project":null,"cwd":"/project/","acceptance":[],"verification_commands":["echo no; false"],"depends_on":["t1"],"priority":50,"lease_key":null,"idempotency_key":null,"allowed_paths":[],"forbidden_paths":[],"max_repair_rounds":3,"require_independent_verifier":false,"metadata":null}','{"workers":["w"],"repair_rounds":1,"lease":{"digest":"5edcd828a8ab9bdb15843a39247db6783ce1e3c6785ee28ddd109d388785e685","holder":{"machine":"","caller":"local","process":null},"tree":"/project","expires_ms":1,"check":null},"baselines":{":/project":{"tree":"371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257","rules":"4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945","gaps":[],"lent":null}},"evidence":null,"result":null,"error":null,"verification":{"verifier_id":null,"evidence":null,"objection":null,"gates":[{"command":"echo no; false","exit_code":1,"took_ms":3,"output":"no"}],"tree":"371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257","checkout":":/project"},"submitted_ms":1798895946391,"updated_ms":1798895946809}');
CREATE TABLE mitten_texts (sha256 TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "mitten_texts" VALUES('4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945','[]');
INSERT INTO "mitten_texts" VALUES('371c2410626668dcd472ae0f03d7ac141617343ec5dac97ce8873560a9b38257','[["src","folder","65ede54ef6e87766326a2b63e83ca7c8f6f9fd1b24dada1419de47ca1fb0837e"]]');
INSERT INTO "mitten_texts" VALUES('65ede54ef6e87766326a2b63e83ca7c8f6f9fd1b24dada1419de47ca1fb0837e','[["a.txt","file","98ea6e4f216f2fb4b69fff9b3a44842c38686ca685f3f55dc48c5d3fb1107be4"]]');
CREATE INDEX mitten_by_state ON mitten_tasks (state, id);
CREATE INDEX mitten_ready ON mitten_tasks (priority DESC, id) WHERE state IN ('queued', 'repairing') AND waiting = 0;
CREATE INDEX mitten_paused ON mitten_tasks (id) WHERE paused = 1;
CREATE INDEX mitten_by_key ON mitten_tasks (idempotency_key) WHERE idempotency_key <> '';
CREATE INDEX mitten_needs ON mitten_dependencies (task, needs);
CREATE INDEX mitten_history ON mitten_events (task, seq);
COMMIT;
