-- A store of format 1, as that format's code wrote it.
PRAGMA application_id = 1163088969;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE blocks (
        session INTEGER NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        names TEXT NOT NULL,
        data BLOB NOT NULL,
        ids TEXT,
        PRIMARY KEY (session, first)
    );
INSERT INTO "blocks" VALUES(884819645673207270,0,2000000000,'["y"]',X'000000000000000000CA9A3B00000000009435770000000000000000000024400000000000002C400000000000002640','[null,"late",null]');
INSERT INTO "blocks" VALUES(884819645673207270,3000000000,3000000000,'["y"]',X'005ED0B2000000000000000000002840',NULL);
INSERT INTO "blocks" VALUES(3209530898367737203,1772600767000000008,1772600767000000008,'["y_std","u"]',X'08B69E85018B9918000000000000E03F0000000000000040',NULL);
CREATE TABLE checkpoints (
        session INTEGER NOT NULL,
        code TEXT NOT NULL,
        through INTEGER NOT NULL,
        carry BLOB NOT NULL,
        PRIMARY KEY (session, through)
    );
CREATE TABLE receipts (
        session INTEGER NOT NULL,
        key TEXT NOT NULL,
        request BLOB NOT NULL,
        answer BLOB NOT NULL,
        expires INTEGER NOT NULL,
        PRIMARY KEY (session, key)
    );
CREATE TABLE sessions (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL,
        name TEXT NOT NULL UNIQUE,
        model TEXT NOT NULL,
        count INTEGER NOT NULL,
        dates INTEGER,
        stamped INTEGER NOT NULL
    );
INSERT INTO "sessions" VALUES(884819645673207270,4,'s','{"kind":"level","process_cov":0.5,"measurement_std":1.0,"channels":["y"]}',4,0,0);
INSERT INTO "sessions" VALUES(3209530898367737203,2,'cart','{"kind":"linear","process_std":0.2,"measurement_std":1.0,"transition":[[1.0,1.0],[0.0,0.9]],"observation":[[1.0,0.0]],"control":[[0.0],[1.0]],"states":["x","v"],"channels":["y"],"inputs":["u"]}',1,1,0);
CREATE INDEX receipts_by_age ON receipts (expires);
COMMIT;
