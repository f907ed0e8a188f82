/* Where a traced interpreter keeps its threads, frames and code, for a sampler that reads them from
 * outside. The probe is compiled against that interpreter, and puts this into the pool's header.
 *
 * Unless a comment says otherwise, a field is an offset within the structure that its name begins
 * with, and 0 if this Python lacks it. */
#ifndef TRACEREEL_LAYOUT_H
#define TRACEREEL_LAYOUT_H

#include <stdint.h>

typedef struct {
    /* Addresses. A free-threaded build has a GIL too, which it does not use. */
    uint64_t first_thread, gil, gil_end, gil_is_locked, gil_holder, code_class;

    uint64_t thread_next, thread_serial, thread_ident, thread_tid;
    uint64_t thread_frame, cframe_frame; /* Before 3.13, a thread points to a "cframe" instead. */
    uint64_t has_cframes;

    uint64_t frame_code, frame_previous, frame_instruction, frame_owner, frame_slots;
    uint64_t frame_stack_top; /* -1 while the frame runs. From 3.14, one that has ended has no code. */
    uint64_t frame_bytecode_copy;
    /* Values of `frame_owner`. Frames from the second on are the interpreter's own. */
    uint64_t generator_owner, first_internal_owner;

    uint64_t code_name, code_file, code_first_line, code_line_table, code_exception_table;
    uint64_t code_first_traceable, code_variable_count, code_stack_size, code_version;
    uint64_t code_extra, code_bytecode, code_bytecode_copies;
    uint64_t return_opcodes; /* one in each byte */
    /* The slot of the code's tag, and the tag's high half if the recording hides that code. */
    uint64_t tag_slot, hidden_tag, hidden_tag_mask;

    uint64_t object_class, object_body, bytes_data;
    uint64_t text_state, text_ascii_data, text_compact_data;
    /* Bits of `text_state`. The first is the lowest of three that give a character's size. */
    uint64_t text_kind_bit, text_compact_bit, text_ascii_bit;
} Layout;

#endif
