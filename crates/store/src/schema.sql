-- Times are microseconds since the epoch: by the wall clock where a comment says so, and else by the traffic's.

-- Counters of changes, the offset in the broker's stream, the retention clock, and the stored minutes of recordings.
CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE incidents (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL,
    id INTEGER NOT NULL,
    opened INTEGER NOT NULL,
    stored INTEGER NOT NULL, -- the retention clock at the latest event
    severity INTEGER NOT NULL,
    ongoing INTEGER NOT NULL,
    review TEXT NOT NULL,
    rule INTEGER, -- the allow rule that covers it
    status TEXT NOT NULL AS (iif(rule IS NULL, review, 'allowed')),
    report TEXT NOT NULL, -- JSON, without the evidence
    UNIQUE (site, id)
) STRICT;
CREATE INDEX incidents_by_age ON incidents (stored) WHERE review IN ('new', 'acknowledged');
CREATE INDEX incidents_by_rule ON incidents (rule) WHERE rule IS NOT NULL;
CREATE INDEX incidents_ongoing ON incidents (site) WHERE ongoing;
CREATE INDEX incidents_judged ON incidents (number) WHERE review IN ('true', 'false');

-- Deflated JSON.
CREATE TABLE evidence (number INTEGER PRIMARY KEY, flows BLOB NOT NULL) STRICT;

-- Every filter and search word is a term here, so any mixture of them is one walk from the newest incident back.
CREATE VIRTUAL TABLE terms USING fts5 (
    text, content = '', contentless_delete = 1, detail = none, tokenize = "ascii tokenchars '.:-_='"
);

CREATE TABLE tallies (
    site TEXT, status TEXT, severity INTEGER, ongoing INTEGER, count INTEGER NOT NULL,
    PRIMARY KEY (site, status, severity, ongoing)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER incident_added AFTER INSERT ON incidents BEGIN
    INSERT INTO tallies VALUES (new.site, new.status, new.severity, new.ongoing, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;

CREATE TRIGGER incident_changed AFTER UPDATE ON incidents BEGIN
    UPDATE tallies SET count = count - 1
        WHERE (site, status, severity, ongoing) = (old.site, old.status, old.severity, old.ongoing);
    INSERT INTO tallies VALUES (new.site, new.status, new.severity, new.ongoing, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;

CREATE TRIGGER incident_removed AFTER DELETE ON incidents BEGIN
    UPDATE tallies SET count = count - 1
        WHERE (site, status, severity, ongoing) = (old.site, old.status, old.severity, old.ongoing);
    DELETE FROM evidence WHERE number = old.number;
    DELETE FROM terms WHERE rowid = old.number;
END;

-- By the minute and by the hour, for each site and, under the empty name, for all.
CREATE TABLE timeline (
    site TEXT, width INTEGER, start INTEGER,
    flows REAL NOT NULL, bytes REAL NOT NULL, high INTEGER NOT NULL, medium INTEGER NOT NULL, low INTEGER NOT NULL,
    PRIMARY KEY (site, width, start)
) STRICT, WITHOUT ROWID;

CREATE TABLE sites (name TEXT PRIMARY KEY, heard INTEGER NOT NULL /* wall clock */, health TEXT, model TEXT) STRICT;

CREATE TABLE devices (
    site TEXT NOT NULL, id TEXT NOT NULL, label TEXT NOT NULL, words TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (site, id)
) STRICT;
CREATE INDEX devices_by_label ON devices (site, label, words);

CREATE TABLE drifts (site TEXT NOT NULL, at INTEGER NOT NULL, text TEXT NOT NULL, UNIQUE (site, at, text)) STRICT;

-- Flows that the gate let pass and flows that it flagged, each type numbered separately. `features` holds little-endian
-- floats, in the order of the feature set whose id is `version`.
CREATE TABLE sample (
    flagged INTEGER NOT NULL, number INTEGER NOT NULL, site TEXT NOT NULL, at INTEGER NOT NULL, src TEXT NOT NULL,
    dst TEXT NOT NULL, port INTEGER NOT NULL, version INTEGER NOT NULL, features BLOB NOT NULL,
    PRIMARY KEY (flagged, number)
) STRICT;
CREATE INDEX sample_by_time ON sample (site, at) WHERE flagged;

CREATE TABLE rules (
    number INTEGER PRIMARY KEY AUTOINCREMENT, site TEXT NOT NULL, made INTEGER NOT NULL /* wall clock */,
    allow TEXT NOT NULL, UNIQUE (site, allow)
) STRICT;

CREATE TABLE actions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, asked INTEGER NOT NULL /* wall clock */, incident INTEGER,
    request TEXT NOT NULL, succeeded INTEGER, outcome TEXT
) STRICT;
CREATE INDEX actions_waiting ON actions (number) WHERE succeeded IS NULL;
