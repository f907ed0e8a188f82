"""Building the call tree, and finding the callers of a function.

Children come before their parent, so both work upwards: finished siblings wait in a group until
a zone of less depth takes them.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from tracereel._util.hash_table cimport Table, pair_key, take_value, value_at
from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, items_of, push, zones_of

SUMS = ("count", "total_ns", "self_ns", "unfinished")


cdef struct Sums:
    int64_t count, total, self, unfinished


cdef inline void add_sums(Sums *target, const Sums *more) noexcept nogil:
    target.count += more.count
    target.total += more.total
    target.self += more.self
    target.unfinished += more.unfinished


cdef inline Sums sums_of(Zones *zones, Py_ssize_t row) noexcept nogil:
    cdef uint8_t finished = zones.finished[row]  # An ESTIMATED zone is neither 1 nor 0.
    return Sums(finished == 1, zones.dur[row], zones.self[row], finished == 0)


# Node 0 is the root, so 0 also stands for none.
cdef struct Node:
    Sums sums
    int32_t key, child, sibling


cdef struct Siblings:
    int32_t depth
    int32_t future_parent


# A node that is yet to be attached to a parent.
cdef struct Move:
    int32_t parent, node


cdef class CallTree:
    """A node for each path of keys from a root, with the SUMS of its zones."""

    cdef Vector nodes
    cdef Table children  # (parent, key) -> node
    cdef Vector tracks  # of Vectors of Siblings
    cdef Vector moves
    cdef int32_t free_node
    cdef Py_ssize_t free_count

    def __cinit__(self):
        item_at(&self.nodes, 0, sizeof(Node))

    def __dealloc__(self):
        free(self.nodes.items)
        free(self.children.entries)
        clear_vectors(&self.tracks)
        free(self.moves.items)

    def add(self, columns):
        """Take zones in a Source's order, with keys in place of their sites."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row
        cdef Vector *stack
        cdef Siblings *top
        cdef int32_t node, depth
        with nogil:
            for row in range(zones.rows):
                stack = <Vector *>item_at(&self.tracks, zones.track[row], sizeof(Vector))
                depth = zones.depth[row]
                node = self.take_children(stack, depth)
                if not node:
                    node = self.new_node()
                self.at(node).key, self.at(node).sums = zones.site[row], sums_of(&zones, row)
                top = <Siblings *>stack.items + stack.length - 1
                if depth and (not stack.length or top.depth != depth):
                    top = <Siblings *>push(stack, sizeof(Siblings))
                    top[0] = Siblings(depth, self.new_node())
                self.attach(top.future_parent if depth else 0, node)

    def finish(self):
        """Zones whose parents never came become roots. Returns the number of nodes."""
        cdef Py_ssize_t track
        cdef int32_t future_parent
        for track in range(self.tracks.length):
            future_parent = self.take_children(<Vector *>self.tracks.items + track, 0)
            if future_parent:
                self.move_children(future_parent, 0)
                self.apply_moves()
        return self.nodes.length - self.free_count - 1

    def fill(self, Py_ssize_t count, table):
        """Write (parent, key, depth, *SUMS) for each node, parents first, into int64 rows."""
        cdef int64_t *out = <int64_t *>items_of(table, 7 * count, 8)
        cdef Py_ssize_t row
        cdef Move move
        cdef int32_t child
        self.moves.length = 0
        move = Move(-1, 0)
        for row in range(-1, count):
            if row >= 0:
                if not self.moves.length:
                    raise ValueError("the tree has fewer nodes")
                self.moves.length -= 1
                move = (<Move *>self.moves.items)[self.moves.length]
                out[7 * row], out[7 * row + 1] = move.parent, self.at(move.node).key
                out[7 * row + 2] = out[7 * move.parent + 2] + 1 if move.parent >= 0 else 0
                (<Sums *>&out[7 * row + 3])[0] = self.at(move.node).sums
            child = self.at(move.node).child
            while child:
                (<Move *>push(&self.moves, sizeof(Move)))[0] = Move(row, child)
                child = self.at(child).sibling

    cdef inline Node *at(self, int32_t node) noexcept nogil:
        return <Node *>self.nodes.items + node

    cdef inline int32_t new_node(self) except -1 nogil:
        cdef int32_t node = self.free_node
        if node:
            self.free_node = self.at(node).sibling
            self.free_count -= 1
        else:
            push(&self.nodes, sizeof(Node))
            node = self.nodes.length - 1
        self.at(node).child = 0
        return node

    cdef int32_t take_children(self, Vector *stack, int32_t depth) except -1 nogil:
        # Returns the node that holds all the waiting zones below this depth, or 0.
        # There is more than one group only where a parent is missing from the trace.
        cdef Siblings *groups = <Siblings *>stack.items
        cdef int32_t future_parent = 0
        while stack.length and groups[stack.length - 1].depth > depth:
            stack.length -= 1
            if future_parent:
                self.move_children(groups[stack.length].future_parent, future_parent)
                self.apply_moves()
            else:
                future_parent = groups[stack.length].future_parent
        return future_parent

    cdef inline int attach(self, int32_t parent, int32_t node) except -1 nogil:
        (<Move *>push(&self.moves, sizeof(Move)))[0] = Move(parent, node)
        return self.apply_moves()

    cdef int apply_moves(self) except -1 nogil:
        # A node whose parent has a child with its key already is merged into that child.
        cdef Move move
        cdef int64_t *same_key
        while self.moves.length:
            self.moves.length -= 1
            move = (<Move *>self.moves.items)[self.moves.length]
            same_key = value_at(&self.children, pair_key(move.parent, self.at(move.node).key))
            if same_key[0]:
                add_sums(&self.at(same_key[0]).sums, &self.at(move.node).sums)
                self.move_children(move.node, same_key[0])
            else:
                same_key[0] = move.node
                self.at(move.node).sibling = self.at(move.parent).child
                self.at(move.parent).child = move.node
        return 0

    cdef inline int move_children(self, int32_t node, int32_t parent) except -1 nogil:
        # Queues the moves of a node's children to `parent`, and frees the node.
        cdef int32_t child = self.at(node).child
        while child:
            take_value(&self.children, pair_key(node, self.at(child).key))
            (<Move *>push(&self.moves, sizeof(Move)))[0] = Move(parent, child)
            child = self.at(child).sibling
        self.at(node).sibling, self.free_node = self.free_node, node
        self.free_count += 1
        return 0


# Wanted siblings that wait for their caller's row.
cdef struct Calls:
    int32_t depth
    Sums sums


cdef struct Latest:
    int64_t start
    int32_t depth


cdef class Callers:
    """The SUMS of the wanted zones, by the key of their parent."""

    cdef Vector tracks  # of Vectors of Calls
    cdef Vector by_caller  # of Sums; item 0 is for no caller, and item k + 1 for key k
    cdef Vector latest  # for each track, its latest wanted zone
    #: Whether a wanted zone has been seen inside another.
    cdef readonly bint has_recursion

    def __dealloc__(self):
        clear_vectors(&self.tracks)
        free(self.by_caller.items)
        free(self.latest.items)

    def add(self, columns, wanted):
        """Take zones with keys in place of their sites. `wanted` has a byte for each zone."""
        cdef Zones zones = zones_of(columns)
        cdef const uint8_t *is_wanted = <uint8_t *>items_of(wanted, zones.rows, 1)
        cdef Py_ssize_t row
        cdef Vector *stack
        cdef Calls *top
        cdef Latest *latest
        cdef Sums sums
        with nogil:
            for row in range(zones.rows):
                stack = <Vector *>item_at(&self.tracks, zones.track[row], sizeof(Vector))
                self.credit_caller(stack, zones.depth[row], zones.site[row])
                if is_wanted[row]:
                    top = <Calls *>stack.items + stack.length - 1
                    if not stack.length or top.depth != zones.depth[row]:
                        top = <Calls *>push(stack, sizeof(Calls))
                        top[0] = Calls(zones.depth[row], Sums(0, 0, 0, 0))
                    sums = sums_of(&zones, row)
                    add_sums(&top.sums, &sums)
                    latest = <Latest *>item_at(&self.latest, zones.track[row], sizeof(Latest))
                    if latest.depth > zones.depth[row] and latest.start >= zones.start[row]:
                        self.has_recursion = True
                    latest[0] = Latest(zones.start[row], zones.depth[row])

    def fill(self, Py_ssize_t keys, table):
        """Write the SUMS into keys + 1 rows of int64. The first is for calls with no caller."""
        cdef Sums *out = <Sums *>items_of(table, 4 * (keys + 1), 8)
        cdef Py_ssize_t i
        for i in range(self.tracks.length):
            self.credit_caller(<Vector *>self.tracks.items + i, -1, -1)
        for i in range(keys + 1):
            out[i] = (<Sums *>item_at(&self.by_caller, i, sizeof(Sums)))[0]

    cdef inline int credit_caller(self, Vector *stack, int32_t depth, int32_t key) except -1 nogil:
        cdef Calls *groups = <Calls *>stack.items
        cdef Sums *sums
        while stack.length and groups[stack.length - 1].depth > depth:
            stack.length -= 1
            sums = <Sums *>item_at(&self.by_caller, key + 1, sizeof(Sums))
            add_sums(sums, &groups[stack.length].sums)
        return 0
