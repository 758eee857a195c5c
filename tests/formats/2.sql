-- A store of format 2, as that format's code wrote it.
PRAGMA application_id = 1163088969;
PRAGMA user_version = 2;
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
INSERT INTO "blocks" VALUES(3062383017849337608,20000000000,23000000000,'["y"," arrived"]',X'00C817A8040000000092B2E304000000005C4D1F050000000026E85A0500000004D11A262A2633406C2091BA3CCEDA41985AE08768EC35406C2091BA3CCEDA411ED61169893136406C2091BA3CCEDA41774235AABCEF37406C2091BA3CCEDA41',NULL);
CREATE TABLE checkpoints (
        session INTEGER NOT NULL,
        code TEXT NOT NULL,
        through INTEGER NOT NULL,
        carry BLOB NOT NULL,
        PRIMARY KEY (session, through)
    );
CREATE TABLE folds (session INTEGER PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "folds" VALUES(3062383017849337608,'{"time":19000000000,"count":20,"last_measured":19000000000,"parts":[{"states":["y","y rate per 1000000000 ns"],"mean":[18.83800768368701,1.0367994982013062],"directions":[[0.349107111697861,0.0],[0.3034068363281112,0.1869382667296681]],"unknown":[],"unscored":0,"doubt":[0.0,0.0]}],"sensors":{"y":{"readings":20.0,"changes":19.0,"strain":0.02011193849724073,"last":19.27938655435957,"run":0.0,"miss":0.0,"since":0.0,"fitted":19000000000.0,"seen":19000000000.0,"pace":1000000000.0,"score":0.0,"jump":0.0,"held":0.0,"calm":34.0,"strikes":0.0}},"inputs":{},"log_likelihood":-40.12212980496816,"notes":{"held y":[19000000000.0,19.27938655435957,null,1000000000.0,1000000000.0,1000000000.0,1000000000.0]}}');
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
    , learned TEXT, schedule TEXT, folded INTEGER, due INTEGER);
INSERT INTO "sessions" VALUES(884819645673207270,4,'s','{"kind":"level","process_cov":0.5,"measurement_std":1.0,"channels":["y"]}',4,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "sessions" VALUES(3062383017849337608,4,'tank','{"kind":"trend","retain":0.2,"hold":60.0,"channels":["y"]}',24,0,0,'{"measurement_std":{"y":0.7176912211815869},"process_std":{"y":0.10335955481930002}}','{"marks":{"y":{"readings":20,"changes":19,"known":true,"since":0,"doubted":0,"wait":0}},"spent":20}',19000000000,1798894314467603854);
INSERT INTO "sessions" VALUES(3209530898367737203,2,'cart','{"kind":"linear","process_std":0.2,"measurement_std":1.0,"transition":[[1.0,1.0],[0.0,0.9]],"observation":[[1.0,0.0]],"control":[[0.0],[1.0]],"states":["x","v"],"channels":["y"],"inputs":["u"]}',1,1,0,NULL,NULL,NULL,NULL);
CREATE INDEX receipts_by_age ON receipts (expires);
CREATE INDEX sessions_by_due ON sessions (due) WHERE due IS NOT NULL;
COMMIT;
