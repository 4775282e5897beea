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

-- The commits of the spaces that exist. `drop` ends a space's, whatever known_at says.
CREATE OR REPLACE MACRO runs() AS TABLE
SELECT * FROM commits c
WHERE NOT EXISTS (FROM manifests() e WHERE e.kind = 'drop' AND e.space = c.space AND e.number >= c.number);

-- A commit's manifest is published after its tables, so no view shows part of a commit.
CREATE OR REPLACE MACRO stored_rows(folder) AS TABLE
SELECT * EXCLUDE (written_at)
FROM read_parquet(stored_files(folder, 'parquet'), hive_partitioning = false)
WHERE commit_id IN (SELECT commit_id FROM runs());

-- Each version that was withdrawn, and by which.
CREATE OR REPLACE MACRO reverts() AS TABLE
SELECT space, CAST(change ->> 'withdraws' AS BIGINT) AS withdrawn, version AS revert, until AS ended
FROM runs() WHERE kind = 'revert';

-- What is left of each snapshot that `forget` or `prune` wrote again, whatever known_at says.
CREATE OR REPLACE MACRO erased() AS TABLE
SELECT rewrite.commit AS commit_id, min(rewrite.clients) AS clients, bool_or(kind = 'prune') AS pruned
FROM (
    SELECT kind, unnest(from_json(change -> 'rewrites', '[{"commit": "TEXT", "key": "TEXT", "clients": "INT8"}]')) AS rewrite
    FROM manifests()
)
WHERE rewrite.key = 'clients'
GROUP BY ALL;

CREATE OR REPLACE VIEW inputs AS
SELECT space, commit_id, path, bytes, events, fingerprint FROM stored_rows('inputs');

-- The gaps in each run's input that were accepted as partial.
CREATE OR REPLACE VIEW gaps AS
SELECT
    space,
    kind,
    change ->> 'pooling' AS pooling,
    until AS as_of,
    unnest(from_json(change -> 'gaps', '[{"since": "TIMESTAMPTZ", "until": "TIMESTAMPTZ"}]'), recursive := true),
    commit_id
FROM runs();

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
    (SELECT list(path ORDER BY path) FROM inputs WHERE commit_id = run.commit_id) AS input_files,
    commit_id,
    (SELECT min(ended) FROM reverts() r WHERE r.space = run.space AND withdrawn = version) AS withdrawn_at
FROM runs() run
WHERE json_exists(files, 'pages');

CREATE OR REPLACE VIEW pages AS
SELECT space, page, embedding, version, origin, effective_at, commit_id FROM stored_rows('pages') p
WHERE version IS NOT NULL
    AND NOT EXISTS (FROM reverts() r WHERE r.space = p.space AND withdrawn = version);

CREATE OR REPLACE VIEW placements AS
SELECT space, * EXCLUDE (space) FROM stored_rows('placements');

CREATE OR REPLACE VIEW renames AS
SELECT space, version, sources[1] AS old, page AS new, r.* EXCLUDE (space, page)
FROM stored_rows('renames') r JOIN placements USING (space, commit_id, page);

-- For each version, what the last run that made or kept it left pending.
CREATE OR REPLACE VIEW pending_pages AS
SELECT space, * EXCLUDE (space) FROM stored_rows('pending')
WHERE commit_id IN (
    SELECT arg_max(commit_id, number) FROM runs()
    WHERE kind IN ('train', 'import', 'refresh') GROUP BY space, version
);

-- The snapshots that are not replaced, pruned or reverted. `commits` keeps those too.
CREATE OR REPLACE MACRO standing_snapshots() AS TABLE
SELECT * FROM runs() LEFT JOIN erased() USING (commit_id)
WHERE kind = 'pool'
    AND commit_id NOT IN (SELECT unnest(change ->> '$.snapshots[*]') FROM commits WHERE kind = 'withdraw')
QUALIFY number = max(number) OVER (PARTITION BY space, change ->> 'pooling', until) AND pruned IS NOT TRUE;

CREATE OR REPLACE VIEW snapshots AS
SELECT
    space,
    change ->> 'pooling' AS pooling,
    until AS as_of,
    version,
    coalesce(run.clients, CAST(change ->> 'clients' AS BIGINT)) AS clients,
    CAST(change ->> 'coverage' AS DOUBLE) AS coverage,
    committed_at,
    events,
    json_merge_patch(change -> 'recipe', change -> 'reading') AS parameters,
    (SELECT list(path ORDER BY path) FROM inputs WHERE commit_id = run.commit_id) AS input_files,
    change ->> 'replaces' AS replaces,
    change ->> 'base' AS base,
    CAST(change ->> 'newest_coverage' AS DOUBLE) AS newest_coverage,
    CAST(change -> 'skipped' AS DATE[]) AS skipped_days,
    commit_id,
    (
        SELECT min(ended) FROM reverts() r
        WHERE r.space = run.space AND withdrawn <= version AND version < revert
    ) AS withdrawn_at
FROM standing_snapshots() run;

CREATE OR REPLACE VIEW coordinates AS
SELECT space, * EXCLUDE (space) FROM stored_rows('coordinates');

-- Rows without a version only tell Feast that a client has left.
CREATE OR REPLACE VIEW client_embeddings AS
SELECT space, pooling, client_id, as_of, embedding, version, events, coverage, commit_id
FROM stored_rows('clients')
WHERE version IS NOT NULL AND commit_id IN (SELECT commit_id FROM standing_snapshots());

-- The newest centres of each pooling and k.
CREATE OR REPLACE VIEW segments AS
SELECT space, pooling, k, segment, fitted_as_of, centre, weights, bias, commit_id
FROM stored_rows('segments') JOIN (
    SELECT commit_id, until AS fitted_as_of FROM runs() WHERE kind = 'segments'
    QUALIFY number = max(number) OVER (PARTITION BY space, change ->> 'pooling', change ->> 'k')
) USING (commit_id);

-- A client is in the segment with the nearest centre, in every snapshot from the fitted one on.
CREATE OR REPLACE VIEW client_segments AS
SELECT space, pooling, k, client_id, as_of, list_position(scores, list_max(scores)) AS segment, commit_id
FROM (
    SELECT *, [list_inner_product(embedding, rule.weights) + rule.bias FOR rule IN rules] AS scores
    FROM client_embeddings JOIN (
        SELECT space, pooling, k, fitted_as_of, list({weights: weights, bias: bias} ORDER BY segment) AS rules
        FROM segments GROUP BY ALL
    ) USING (space, pooling)
    WHERE as_of >= fitted_as_of
);
