-- From schema version 1 to 2. A new store is made as version 1, and then migrated.

-- Whether the operator has dealt with an incident that is marked true.
ALTER TABLE incidents ADD COLUMN resolved INTEGER NOT NULL DEFAULT 0;
CREATE INDEX incidents_unresolved ON incidents (number) WHERE review = 'true' AND NOT resolved;

-- What the operator has said of a device. It outlives the sensor's record.
CREATE TABLE device_notes (
    site TEXT NOT NULL, id TEXT NOT NULL, name TEXT, known INTEGER NOT NULL, merged_into TEXT, PRIMARY KEY (site, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX device_notes_by_target ON device_notes (site, merged_into) WHERE merged_into IS NOT NULL;

-- The history of flows, in blocks. `digest` is set for a recording's block, so that it is stored once. `filter` is a
-- Bloom filter of the block's hosts, names and ports; it is NULL while the block waits to be joined with later ones.
CREATE TABLE history_blocks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, site TEXT NOT NULL, stored INTEGER NOT NULL /* retention clock */,
    earliest INTEGER NOT NULL, latest INTEGER NOT NULL, row_count INTEGER NOT NULL, digest INTEGER, filter BLOB
) STRICT;
CREATE UNIQUE INDEX history_by_digest ON history_blocks (site, digest) WHERE digest IS NOT NULL;
CREATE INDEX history_unsealed ON history_blocks (site, number, row_count) WHERE filter IS NULL;
CREATE INDEX history_sizes ON history_blocks (number, row_count, stored);

-- The rows of each block, in postcard's encoding.
CREATE TABLE history_rows (number INTEGER PRIMARY KEY, rows BLOB NOT NULL) STRICT;

CREATE TRIGGER history_removed AFTER DELETE ON history_blocks BEGIN
    DELETE FROM history_rows WHERE number = old.number;
END;
