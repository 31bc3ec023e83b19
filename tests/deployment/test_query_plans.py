"""A request reads a few of PostgreSQL's pages, however large and lopsided the catalog has become."""

import pytest

from tests.support.server import Namespace, result

pytestmark = pytest.mark.deployment

MOST_PAGES = 400
# Many small repos, one with a long history, and another namespace that was busy after them.
BALLAST = """
    INSERT INTO repos SELECT 'r' || n, CASE WHEN n <= 40000 THEN 'demo' ELSE 'other' END, 'small' || n,
        NULL, 'refs/heads/main', FALSE, NULL, n, n, n, 1, 1, 1, NULL, 0 FROM generate_series(1, 60000) n;
    CREATE TEMPORARY TABLE owned AS
        SELECT -n AS n, 'r' || n AS id, CASE WHEN n <= 40000 THEN 'demo' ELSE 'other' END AS namespace
        FROM generate_series(1, 60000) n
        UNION ALL SELECT -n, id, 'demo' FROM generate_series(60001, 90000) n, repos WHERE name = 'long'
        ORDER BY id;
    ALTER TABLE runs DISABLE TRIGGER queue_for_index;  -- These were indexed long ago.
    INSERT INTO runs SELECT n, id, namespace, md5(n::text), 'e' || n, 'completed', repeat('x', 200), -n, '',
        NULL, NULL, -n, TRUE FROM owned;
    ALTER TABLE runs ENABLE TRIGGER queue_for_index;
    INSERT INTO run_texts SELECT n, '{ballast}' FROM owned;
    INSERT INTO lineage SELECT id, md5(n::text), id, md5(n::text) FROM owned;
    INSERT INTO packs SELECT n, 1, 1, NULL, NULL, '', repeat('x', 200)::bytea FROM owned;
    INSERT INTO repo_packs SELECT id, n FROM owned WHERE id LIKE 'r%';
    INSERT INTO refs SELECT id, 'refs/heads/main', md5(n::text) FROM owned WHERE id LIKE 'r%';
    INSERT INTO events SELECT n, namespace, id, id, 'pushed', 1e14, 'admin', repeat(' ', 200) || '{}'
        FROM owned;
    INSERT INTO tokens SELECT 't' || n, namespace, id, id, 'read', '[]', 1, 1e14, NULL,
        repeat('x', 200), 'k', '' FROM owned WHERE id LIKE 'r%';
    INSERT INTO examples SELECT '0' || n, namespace, 'ballast', 't', 'q', 0, id, md5(n::text), 'e' || n,
        TRUE, 1, 'js', repeat('x', 200) FROM owned;
    INSERT INTO lfs_objects SELECT id, md5(n::text), 1, md5(n::text), 1e14 FROM owned WHERE id LIKE 'r%';
    INSERT INTO example_features SELECT '0' || n, 'ab', 'ab', 'ab', 'ab', '' FROM owned;
    INSERT INTO example_outcomes SELECT '0' || n, n, n, n, 1, 'right' FROM owned;
    INSERT INTO example_records SELECT '0' || n, 1, 0, 1000, 0 FROM owned
"""


def tour(namespace, turn):
    for repo in (namespace.repo("long"), namespace.repo(f"new{turn}")):
        taught = repo.record(
            code=f"// zebra{turn}", session="s", example={"scope": "s", "task": "t", "question": "Zebras?"}
        )
        repo.record(id=f"run{turn}", trailers={"Codemode-Examples": f"{repo.name}@{taught}"})
        result(repo.request("PUT", f"/runs/run{turn}/verdict", json={"verdict": "right"}))
        result(repo.commit({"file": str(turn)}, repo.mint()))
        repo.put_lfs("large.bin", str(turn))
        for route in ("", "/runs", f"/runs/{taught}", f"/runs/run{turn}", "/refs", "/tokens"):
            result(repo.get(route, limit=5))
        result(namespace.get("/runs", repo.mint("read"), limit=5))
        result(namespace.get("/events", repo=repo.name, limit=5))
    for route in ("/repos", "/runs", "/events"):
        result(namespace.get(route, limit=5))
    result(namespace.get("/runs", search=f"zebra{turn}", limit=1))
    [example] = result(namespace.get("/examples", scope="s", limit=1))
    result(namespace.get(f"/examples/{example['id']}/descendants"))
    result(namespace.request("POST", "/examples/search", json={"scope": "s", "question": "Zebras?"}))
    result(namespace.request("PUT", "/limits", json={"max_bytes": 1 << 40, "writes_per_minute": 10**6}))
    maker = namespace.mint("fork*", "admin", max_repos=9)
    result(namespace.repo(f"fork{turn}-made").post_run(maker))
    result(namespace.repo(f"new{turn}").fork(f"fork{turn}").request("DELETE"))


@pytest.mark.parametrize("is_analysed_since", [True, False])
def test_no_statement_reads_much(services, new_server, is_analysed_since):
    postgres, cluster = services.postgres, services.new_cluster()
    url = cluster["ARTIFACTS_DATABASE_URL"].replace("//artifacts@", "//postgres@")
    namespace = Namespace(new_server(environment=cluster))
    for (table,) in postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", url):
        postgres.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)", url)
    for turn in range(12):  # Plans are made, and kept, while the tables are tiny.
        tour(namespace, turn)
        if turn == 2:
            postgres.sql("ANALYZE", url)
    postgres.sql(f"{BALLAST}; SELECT gin_clean_pending_list('run_texts_by_term')", url)
    if is_analysed_since:
        postgres.sql("ANALYZE", url)
    for turn in range(12, 32):
        tour(namespace, turn)
    postgres.sql("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()", url)
    tour(namespace, 32)
    pages = postgres.sql(
        "SELECT (shared_blks_hit + shared_blks_read) / calls, query FROM pg_stat_statements "
        "WHERE userid = 'artifacts'::regrole ORDER BY 1 DESC",
        url,
    )
    assert len(pages) > 40
    assert [each for each in pages if each[0] > MOST_PAGES] == []
