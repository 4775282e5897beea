"""Forgotten names in users' own text."""

import numpy as np
import pyarrow as pa
import pytest

from stablevec.options import Reading
from stablevec.storage import forgotten
from stablevec.storage.redaction import Redactor

UUID = "550e8400-e29b-41d4-a716-446655440000"
CLIENTS = ["7", "17850", "admin", "c00007", "o'hara", "ann@example.com", UUID, "123456789012"]


def listing(names):
    empty = forgotten.of_files([])
    return empty.plus(empty.rows(pa.array(names)))


@pytest.fixture(scope="module")
def redactor():
    return Redactor(listing(CLIENTS), listing(["home", "/reset?token=9"]))


def test_a_list_holds_its_names_and_no_others():
    ids = pa.array(np.arange(200_000)).cast(pa.string())
    listed = listing(ids[::100].to_pylist())
    without_hints = forgotten.Forgotten(listed.keys, listed.hashes, None)
    for each in (listed, without_hints):
        assert np.flatnonzero(each.holds(ids)).tolist() == list(range(0, len(ids), 100))


@pytest.mark.parametrize(
    ("where", "left"),
    [
        ("client_id <> 'c00007'", "client_id <> 'forgotten'"),
        ("client_id != 7 and day = 7", "client_id != -2147483647 and day = 7"),
        ("'admin' <> \"Client ID\"", "'forgotten' <> \"Client ID\""),
        ("client_id::int not in (6, 7,8)", "client_id::int not in (6, -2147483647,8)"),
        ("cast(client_id as text) <> '7'", "cast(client_id as text) <> '-2147483647'"),
        ("client_id not in ['o''hara', 'x']", "client_id not in ['forgotten', 'x']"),
        (f"client_id <> '{UUID}'", "client_id <> '00000000-0000-0000-0000-000000000000'"),
        ("email <> 'ann@example.com'", "email <> 'forgotten'"),
        ("page not like '/u/c00007/%'", "page not like '/u/forgotten/%'"),
        ("ok -- not c00007, who asked", "ok -- not forgotten, who asked"),
        ("account <> 123456789012", "account <> -2147483647"),
        ("page <> 'home' and tab = 'home'", "page <> 'forgotten' and tab = 'home'"),
        ("lower(client_id) <> 'admin'", "lower(client_id) <> 'forgotten'"),
        ("url not like '%/reset?token=9%'", "url not like 'forgotten'"),
        ("referrer <> '/reset?token=9'", "referrer <> 'forgotten'"),
    ],
)
def test_a_name_leaves_sql(redactor, where, left):
    assert redactor.reading(Reading(where=where)).where == left
    assert redactor.reading(Reading(where=left)).where == left


@pytest.mark.parametrize(
    "where",
    [
        "role <> 'admin'",
        "amount > 7",
        "amount <> 17850",
        "client_id > 7",
        "client_id % 10 = 7",
        "length(client_id) = 7",
        "client_id between 1 and 7",
        "client_id not in ('c000077', 'xc00007', 77, 7.5)",
    ],
)
def test_sql_that_means_something_else_stays(redactor, where):
    assert redactor.reading(Reading(where=where)).where == where


def test_a_documents_id_is_found_by_its_usual_names(redactor):
    reading = Reading(client_column=None, where='"Complaint ID" <> 17850')
    assert redactor.reading(reading).where == '"Complaint ID" <> -2147483647'


def test_the_client_may_be_an_expression(redactor):
    reading = Reading(client_column="coalesce(nullif(uid, 'c00007'), cookie)", where="cookie <> 7")
    left = redactor.reading(reading)
    assert left.client_column == "coalesce(nullif(uid, 'forgotten'), cookie)"
    assert left.where == "cookie <> -2147483647"


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("/logs/c00007/a.csv", "/logs/[forgotten]/a.csv"),
        (f"s3://b/export_{UUID}-1.json.gz", "s3://b/export_[forgotten]-1.json.gz"),
        ("/logs/who=ann%40example.com/a.csv", "/logs/who=[forgotten]/a.csv"),
        ("/logs/day=7/client_id=7/part-7.csv", "/logs/day=7/client_id=[forgotten]/part-7.csv"),
        ("/logs/admin/export_admin.csv", "/logs/[forgotten]/export_[forgotten].csv"),
        ("/logs/17850/users/7/a.csv", "/logs/[forgotten]/users/[forgotten]/a.csv"),
        ("/logs/7.csv.gz", "/logs/[forgotten].csv.gz"),
        ("/home/page=home/a.csv", "/home/page=[forgotten]/a.csv"),
        ("/logs/2024/7/c000070.csv", "/logs/2024/7/c000070.csv"),
    ],
)
def test_a_name_leaves_a_path(redactor, path, left):
    assert redactor.path(path, Reading()) == left == redactor.path(left, Reading())


def test_a_page_that_is_named_after_a_client_is_hidden(redactor):
    hidden = ["home", "/u/c00007/posts", "/mail?to=ann%40example.com"]
    shown = ["/admin", "/page/7", "/product/123456789012", "/u/c00008"]
    assert redactor.hides(pa.array(hidden + shown)).tolist() == [True] * 3 + [False] * 4
