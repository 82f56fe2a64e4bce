/* Saved fields. One function per device names each field once and serves both to save and to
 * load. Tags are the format: never reuse one. A tag that an older state lacks leaves its field as
 * the reset left it; a tag that nobody asks for fails the load, as a newer Berth wrote it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct state;

bool state_loading(const struct state *state);
bool state_ok(const struct state *state); /* nothing has failed so far */

void state_bool(struct state *state, uint32_t tag, bool *value);
void state_u8(struct state *state, uint32_t tag, uint8_t *value);
void state_u16(struct state *state, uint32_t tag, uint16_t *value);
void state_u32(struct state *state, uint32_t tag, uint32_t *value);
void state_u64(struct state *state, uint32_t tag, uint64_t *value);

/* Exactly `size` bytes: byte strings and arrays of plain integers, never structs. */
void state_bytes(struct state *state, uint32_t tag, void *bytes, size_t size);

/* As state_bytes(), for an array that was shorter in older states. The rest stays as it is. */
void state_growing_bytes(struct state *state, uint32_t tag, void *bytes, size_t size);

/* As state_bytes(), for megabytes to gigabytes, which do not count towards a state's 1 GiB. They
 * go straight between `bytes` and a file, so the buffer is free again on return, and are checked
 * as they load. Each 4 MiB from the start that the parent state has too is stored only once. */
void state_bulk(struct state *state, uint32_t tag, void *bytes, uint64_t size);

/* Loading bulk data in two steps, so that many threads can read at once. A place lasts as long as
 * the load. Locating returns false if the state lacks the field. */
struct state_bulk_place {
    const struct state *state;
    const void *bytes; /* if they lie among the other fields */
    uint64_t where, size;
};

bool state_bulk_locate(struct state *state, uint32_t tag, uint64_t size,
                       struct state_bulk_place *place);
bool state_bulk_read(const struct state_bulk_place *place, void *bytes, struct error *error);

/* A group has tags of its own; `index` tells the members of an array apart. Loading a group that
 * the state lacks returns false, and state_leave() is then not called. */
bool state_enter(struct state *state, uint32_t tag, uint32_t index);
void state_leave(struct state *state);

/* Fails a load, naming `what`, unless `valid`. Returns state_ok(). */
bool state_check(struct state *state, bool valid, const char *what);
