/* The bytes behind devices/state.h, for whoever stores them. docs/internals/saved-state.md has the
 * format. */
#pragma once

#include "common/error.h"
#include "devices/state.h"

typedef void state_fields(void *object, struct state *state);

/* Returns the bytes, for free(), or NULL. */
uint8_t *state_save(state_fields *fields, void *object, size_t *size, struct error *error);

/* `bytes` is untrusted. After a failure the object is fit only to be destroyed. */
bool state_load(state_fields *fields, void *object, const uint8_t *bytes, size_t size,
                struct error *error);

/* Finds where a top-level record starts and ends in untrusted `bytes`, without loading any. */
bool state_find(const uint8_t *bytes, size_t size, uint32_t tag, size_t *start, size_t *end);

struct state_span {
    const uint8_t *bytes;
    size_t size;
};

/* The contents of a record in a group. `bytes` is NULL if there is none. */
struct state_span state_peek(struct state_span group, uint32_t tag, uint32_t index);

/* Fails the save or load with an error of the caller's own, unless it has failed already. */
void state_fail(struct state *state, const struct error *cause);

/* Names the group just entered in error messages. `name` must outlive the group. */
void state_name_group(struct state *state, const char *name);

/* Keeps the bytes of each state_bulk(). Without a store they lie among the other fields. */
struct state_bulk_store {
    /* `save` records in the current group where it has put the bytes, and `locate` reads that
     * record back. */
    void (*save)(void *context, struct state *state, const void *bytes, uint64_t size);
    uint64_t (*locate)(void *context, struct state *state, uint64_t size);
    /* From any thread. */
    bool (*read)(void *context, uint64_t where, void *bytes, uint64_t size, struct error *error);
};

void state_set_bulk_store(struct state *state, const struct state_bulk_store *store, void *context);
