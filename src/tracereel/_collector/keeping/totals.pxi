# Adding up what is left out. docs/formats/model.md describes the tables that these become.

cdef enum:
    PAGE = 1 << PRECISION  # buckets
    NONE = -1
    # Recursive code has a new path for nearly every call. Beyond this many, paths are cut short.
    MOST_PATHS = 10_000
    CUT_SITE = 0x7FFFFFFF


cdef struct Total:
    int64_t count, total, self, outer, shortest, longest
    # Squares are of the distance from the first duration, which keeps them exact for longer.
    int64_t first
    double squares
    uint32_t pages[BUCKETS >> PRECISION]  # By doubling: 1 + its place in `counts`, or 0.


@cython.final
cdef class Durations:
    """For each key, the sums and the histogram of fewer than 2**32 durations."""

    cdef Vector totals
    cdef Vector counts  # of pages of uint32

    def __dealloc__(self):
        free(self.totals.items)
        free(self.counts.items)

    def add(self, int32_t key, int64_t dur):
        self.add_one(key, dur)

    def rows(self):
        """(key, count, total, self, outer, min, max, squares, histogram as JSON) for each key."""
        cdef Py_ssize_t key
        cdef Total *total
        cdef double shifted
        rows = []
        for key in range(self.totals.length):
            total = <Total *>self.totals.items + key
            if total.count:
                shifted = total.total - total.first * total.count
                squares = round(max(0.0, total.squares - shifted * shifted / total.count))
                rows.append((key, total.count, total.total, total.self, total.outer,
                             total.shortest, total.longest, squares, self.histogram_of(total)))
        return rows

    cdef inline Total *add_one(self, int32_t key, int64_t dur) except NULL:
        cdef Total *total = <Total *>item_at(&self.totals, key, sizeof(Total))
        cdef int64_t bucket = bucket_of(dur)
        if not total.count:
            total.first = total.shortest = dur
        total.count += 1
        total.total += dur
        total.shortest, total.longest = min(total.shortest, dur), max(total.longest, dur)
        total.squares += <double>(dur - total.first) * (dur - total.first)
        cdef uint32_t *page = &total.pages[bucket >> PRECISION]
        if not page[0]:
            push(&self.counts, 4 * PAGE)
            page[0] = self.counts.length
        (<uint32_t *>self.counts.items)[(page[0] - 1) * PAGE + (bucket & (PAGE - 1))] += 1
        return total

    cdef str histogram_of(self, const Total *total):
        """A positive number is the next bucket's count, and a negative one skips that many."""
        cdef char text[24 * BUCKETS]
        cdef char *at = text
        cdef int64_t bucket, next_bucket = 0
        cdef uint32_t page, count
        for bucket in range(bucket_of(total.shortest), bucket_of(total.longest) + 1):
            page = total.pages[bucket >> PRECISION]
            if not page:
                continue
            count = (<uint32_t *>self.counts.items)[(page - 1) * PAGE + (bucket & (PAGE - 1))]
            if count:
                if bucket > next_bucket:
                    at = write_number(at, next_bucket - bucket)
                at, next_bucket = write_number(at, count), bucket + 1
        return f"[{text[:at - text - 1].decode()}]"


cdef char *write_number(char *at, int64_t number) noexcept:
    """Write it and a comma, many times as fast as `sprintf`."""
    cdef int64_t unit = 1
    if number < 0:
        at[0], number = b"-", -number
        at += 1
    while unit * 10 <= number:
        unit *= 10
    while unit:
        at[0] = 48 + number // unit % 10
        at += 1
        unit //= 10
    at[0] = b","
    return at + 1


# A caller and a callee, or a path's parent and its last site.
cdef struct Link:
    int32_t source, site
    int64_t count, total, self, all_calls


cdef struct Links:
    Vector links
    Table positions  # (source + 1, site) -> position in `links` + 1


cdef inline int32_t link_between(Links *links, int32_t source, int32_t site) except -1:
    cdef int64_t *position = value_at(&links.positions, pair_key(source + 1, site))
    if not position[0]:
        (<Link *>push(&links.links, sizeof(Link)))[0] = Link(source, site, 0, 0, 0, 0)
        position[0] = links.links.length
    return position[0] - 1


cdef inline Link *link_at(Links *links, int32_t position) noexcept:
    return <Link *>links.links.items + position


cdef list rows_of_links(Links *links):
    cdef Link *link
    cdef int32_t position
    rows = []
    for position in range(links.links.length):
        link = link_at(links, position)
        rows.append((link.source, link.site, link.count, link.total, link.self, link.all_calls))
    return rows


@cython.final
cdef class LeftOutZones:
    """The totals of zones by their site, by their caller, and by their path."""

    cdef readonly Durations by_site
    cdef Links by_caller, by_path
    cdef readonly int64_t count, start_ns, end_ns

    def __init__(self):
        self.by_site, self.start_ns = Durations(), INT64_MAX

    def __dealloc__(self):
        free(self.by_caller.links.items)
        free(self.by_caller.positions.entries)
        free(self.by_path.links.items)
        free(self.by_path.positions.entries)

    @property
    def pair_count(self):
        return self.by_caller.links.length

    def calls(self):
        """(caller or -1, site, count, total, self, all_calls). The sums may all be 0."""
        return rows_of_links(&self.by_caller)

    def paths(self):
        """The same with the position of an earlier path, or -1, in place of the caller."""
        return rows_of_links(&self.by_path)

    cdef int32_t path_below(self, int32_t parent, int32_t site) except -1:
        """Once there are too many, a new path has only its last two sites, below CUT_SITE."""
        cdef Links *paths = &self.by_path
        if (
            paths.links.length >= MOST_PATHS and parent != NONE
            and not find_entry(&paths.positions, pair_key(parent + 1, site)).key
        ):
            parent = link_between(
                paths, link_between(paths, NONE, CUT_SITE), link_at(paths, parent).site
            )
        return link_between(paths, parent, site)
