"""Requests and queries stay exact while nearly all of a framework is muted."""

from serving import line_of, record_app
from support import rows


def test_every_request_has_its_route_its_status_and_its_queries(tmp_path):
    trace, _ = record_app(tmp_path, "django_app", "crowd", options=("--budget", "0.1"))
    assert rows(trace, "select count(*) from sites where muted")[0][0] > 100
    query = """select path, status, queries, line, count(*) from (
                   select any_value(r.path) as path, any_value(status) as status,
                          count(q.request) as queries, any_value(q.line) as line
                   from requests r left join queries q on q.request = r.id
                   where r.finished and route is not null group by r.id
               ) group by all order by path"""
    line = line_of("django_app", "sync statement")[1]
    found = rows(trace, query)
    assert found[:5] == [(f"/users/{n}/orders", 200, n, line if n else None, 40) for n in range(5)]
    assert found[5:] == [("/waits", 201, 1, line_of("django_app", "async statement")[1], 160)]
