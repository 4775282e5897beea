-- The SQL views of a stablevec store, for plain DuckDB. In the store's folder:
--     duckdb -init views.sql
-- From elsewhere, first: SET VARIABLE store = '/path/to/store';
-- To see the store as it was:  SET VARIABLE known_at = TIMESTAMPTZ '2024-04-01 00:00Z';

CREATE MACRO IF NOT EXISTS stored_files(folder, ending) AS
regexp_replace(coalesce(getvariable('store'), '.'), '[\[*?]', '[\0]', 'g')
    || '/tables/' || folder || '/**/*.' || ending;

CREATE OR REPLACE MACRO manifests() AS TABLE
SELECT
    number,
    id AS commit_id,
    committed_at,
    change ->> 'kind' AS kind,
    change ->> 'space' AS space,
    CAST(change ->> 'version' AS BIGINT) AS version,
    CAST(change ->> '$.window.since' AS TIMESTAMPTZ) AS since,
    CAST(change ->> '$.window.until' AS TIMESTAMPTZ) AS until,
    CAST(change ->> '$.window.events.used' AS BIGINT) AS events,
    change ->> '$.window.fingerprint' AS fingerprint,
    change,
    files,
    libraries
FROM read_json(
    stored_files('commits', 'json'),
    columns = {
        number: 'BIGINT', id: 'VARCHAR', committed_at: 'TIMESTAMPTZ',
        change: 'JSON', files: 'JSON', libraries: 'JSON'
    },
    format = 'unstructured',
    hive_partitioning = false
);

CREATE OR REPLACE VIEW commits AS
SELECT * FROM manifests()
WHERE committed_at <= coalesce(CAST(getvariable('known_at') AS TIMESTAMPTZ), 'infinity');

-- A commit's manifest is published after its tables, so no view shows part of a commit.
CREATE OR REPLACE MACRO stored_rows(folder) AS TABLE
SELECT * EXCLUDE (written_at)
FROM read_parquet(stored_files(folder, 'parquet'), hive_partitioning = false)
WHERE commit_id IN (SELECT commit_id FROM commits);

-- Each version that was withdrawn, and by which.
CREATE OR REPLACE MACRO reverts() AS TABLE
SELECT space, CAST(change ->> 'withdraws' AS BIGINT) AS withdrawn, version AS revert, until AS ended
FROM commits WHERE kind = 'revert';

-- What is left of each snapshot that `forget` or `prune` wrote again, whatever known_at says.
CREATE OR REPLACE MACRO erased() AS TABLE
SELECT rewrite.commit AS commit_id, min(rewrite.clients) AS clients, bool_or(kind = 'prune') AS pruned
FROM (
    SELECT kind, unnest(from_json(change -> 'rewrites', '[{"commit": "TEXT", "clients": "INT8"}]')) AS rewrite
    FROM manifests()
)
GROUP BY ALL;

CREATE OR REPLACE VIEW inputs AS
SELECT space, commit_id, path, bytes, events, fingerprint FROM stored_rows('inputs');

CREATE OR REPLACE VIEW versions AS
SELECT
    space,
    version,
    coalesce(CAST(change ->> 'takes_effect' AS TIMESTAMPTZ), until) AS effective_at,
    committed_at,
    kind,
    since,
    events,
    json_merge_patch(
        coalesce(nullif(change -> 'placing', 'null'), '{}'),
        change -> 'training', change -> 'admission', change -> 'reading'
    ) AS parameters,
    change -> 'scores' AS scores,
    (SELECT list(path ORDER BY path) FROM inputs WHERE commit_id = commits.commit_id) AS input_files,
    commit_id,
    (SELECT min(ended) FROM reverts() r WHERE r.space = commits.space AND withdrawn = version) AS withdrawn_at
FROM commits
WHERE json_exists(files, 'pages');

CREATE OR REPLACE VIEW pages AS
SELECT space, page, embedding, version, origin, effective_at, commit_id FROM stored_rows('pages') p
WHERE version IS NOT NULL
    AND NOT EXISTS (FROM reverts() r WHERE r.space = p.space AND withdrawn = version);

CREATE OR REPLACE VIEW placements AS
SELECT space, * EXCLUDE (space) FROM stored_rows('placements');

-- For each version, what the last run that made or kept it left pending.
CREATE OR REPLACE VIEW pending_pages AS
SELECT space, * EXCLUDE (space) FROM stored_rows('pending')
WHERE commit_id IN (
    SELECT arg_max(commit_id, number) FROM commits
    WHERE kind IN ('train', 'import', 'refresh') GROUP BY space, version
);

-- Replaced and pruned snapshots are left out; `commits` keeps them.
CREATE OR REPLACE VIEW snapshots AS
SELECT
    space,
    change ->> 'pooling' AS pooling,
    until AS as_of,
    version,
    coalesce(erased.clients, CAST(change ->> 'clients' AS BIGINT)) AS clients,
    CAST(change ->> 'coverage' AS DOUBLE) AS coverage,
    committed_at,
    events,
    json_merge_patch(change -> 'recipe', change -> 'reading') AS parameters,
    (SELECT list(path ORDER BY path) FROM inputs WHERE commit_id = commits.commit_id) AS input_files,
    change ->> 'replaces' AS replaces,
    commit_id,
    (
        SELECT min(ended) FROM reverts() r
        WHERE r.space = commits.space AND withdrawn <= version AND version < revert
    ) AS withdrawn_at
FROM commits LEFT JOIN erased() erased USING (commit_id)
WHERE kind = 'pool'
QUALIFY number = max(number) OVER (PARTITION BY space, pooling, as_of) AND pruned IS NOT TRUE;

-- Rows without a version only tell Feast that a client has left.
CREATE OR REPLACE VIEW client_embeddings AS
SELECT space, * EXCLUDE (space, checksum) FROM stored_rows('clients')
WHERE version IS NOT NULL AND commit_id IN (SELECT commit_id FROM snapshots);
