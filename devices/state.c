/* A record is a tag, an index and a size, 32 bits each, and then that many bytes. A group's bytes
 * are more records. Every supported host is little-endian, as the format is. */
#include "devices/state_codec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 16, MAX_SIZE = 1 << 30 };

struct header {
    uint32_t tag, index, size;
};

struct record {
    struct header header;
    const uint8_t *bytes;
    bool taken;
};

struct group {
    const char *name;
    uint32_t tag, index;
    size_t start;           /* saving: where its header lies */
    struct record *records; /* loading: sorted by tag and index */
    size_t count;
};

struct state {
    bool loading, failed;
    struct error *error;
    uint8_t *bytes;
    size_t size, capacity;
    const struct state_bulk_store *store;
    void *store_context;
    unsigned depth;
    struct group groups[MAX_DEPTH];
};

static bool fail(struct state *state, enum error_code code, const char *cause)
{
    if (state->failed)
        return false;
    state->failed = true;
    error_set(state->error, code, "%s", cause);
    for (unsigned depth = state->depth; depth > 0; depth--) {
        const struct group *group = &state->groups[depth];
        if (group->name)
            error_prefix(state->error, "%s", group->name);
        else
            error_prefix(state->error, "group %u[%u]", group->tag, group->index);
    }
    return false;
}

void state_fail(struct state *state, const struct error *cause)
{
    if (!state->failed)
        *state->error = *cause;
    state->failed = true;
}

bool state_check(struct state *state, bool valid, const char *what)
{
    if (state->loading && !valid) {
        char cause[256];
        snprintf(cause, sizeof cause, "invalid saved value: %s", what);
        fail(state, ERR_STATE_INVALID, cause);
    }
    return !state->failed;
}

bool state_ok(const struct state *state)
{
    return !state->failed;
}

bool state_loading(const struct state *state)
{
    return state->loading;
}

static void append(struct state *state, const void *bytes, size_t size)
{
    if (size > MAX_SIZE - state->size)
        fail(state, ERR_STATE_TOO_LARGE, "the devices' state is over 1 GiB");
    if (state->failed || size == 0)
        return;
    if (state->size + size > state->capacity) {
        size_t capacity = 2 * (state->size + size);
        uint8_t *grown = realloc(state->bytes, capacity);
        if (!grown) {
            fail(state, ERR_OUT_OF_MEMORY, "out of memory");
            return;
        }
        state->bytes = grown;
        state->capacity = capacity;
    }
    memcpy(state->bytes + state->size, bytes, size);
    state->size += size;
}

static int record_compare(const void *left, const void *right)
{
    const struct header *a = left, *b = right;
    if (a->tag != b->tag)
        return a->tag < b->tag ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Counts the records and lists them in `records`, if given; SIZE_MAX if one overruns. */
static size_t records_scan(const uint8_t *bytes, size_t size, struct record *records)
{
    size_t count = 0;
    for (size_t at = 0; at < size; count++) {
        struct header header;
        if (size - at < sizeof header)
            return SIZE_MAX;
        memcpy(&header, bytes + at, sizeof header);
        at += sizeof header;
        if (header.size > size - at)
            return SIZE_MAX;
        if (records)
            records[count] = (struct record){.header = header, .bytes = bytes + at};
        at += header.size;
    }
    return count;
}

static bool record_find(const uint8_t *bytes, size_t size, uint32_t tag, uint32_t index,
                        size_t *start, size_t *end)
{
    if (records_scan(bytes, size, NULL) == SIZE_MAX)
        return false;
    for (*start = 0; *start < size; *start = *end) {
        struct header header;
        memcpy(&header, bytes + *start, sizeof header);
        *end = *start + sizeof header + header.size;
        if (header.tag == tag && header.index == index)
            return true;
    }
    return false;
}

bool state_find(const uint8_t *bytes, size_t size, uint32_t tag, size_t *start, size_t *end)
{
    return record_find(bytes, size, tag, 0, start, end);
}

struct state_span state_peek(struct state_span group, uint32_t tag, uint32_t index)
{
    size_t start, end;
    if (!record_find(group.bytes, group.size, tag, index, &start, &end))
        return (struct state_span){0};
    start += sizeof(struct header);
    return (struct state_span){group.bytes + start, end - start};
}

static bool group_parse(struct state *state, const uint8_t *bytes, size_t size)
{
    struct group *group = &state->groups[state->depth];
    size_t count = records_scan(bytes, size, NULL);
    if (count == SIZE_MAX)
        return fail(state, ERR_STATE_INVALID, "a saved field runs past the end of its group");
    group->records = calloc(count + 1, sizeof *group->records);
    if (!group->records)
        return fail(state, ERR_OUT_OF_MEMORY, "out of memory");
    group->count = records_scan(bytes, size, group->records);
    qsort(group->records, count, sizeof *group->records, record_compare);
    for (size_t i = 1; i < count; i++)
        if (record_compare(&group->records[i - 1], &group->records[i]) == 0)
            return fail(state, ERR_STATE_INVALID, "a field was saved twice");
    return true;
}

static void group_finish(struct state *state)
{
    struct group *group = &state->groups[state->depth];
    for (size_t i = 0; i < group->count && !state->failed; i++) {
        const struct record *record = &group->records[i];
        if (record->taken)
            continue;
        char cause[128];
        snprintf(cause, sizeof cause, "saved field %u[%u] is unknown; a newer Berth may load it",
                 record->header.tag, record->header.index);
        fail(state, ERR_STATE_TOO_NEW, cause);
    }
    free(group->records);
}

static const struct record *record_take(struct state *state, uint32_t tag, uint32_t index)
{
    const struct group *group = &state->groups[state->depth];
    if (state->failed)
        return NULL;
    struct header key = {.tag = tag, .index = index};
    struct record *record =
        bsearch(&key, group->records, group->count, sizeof *record, record_compare);
    if (record)
        record->taken = true;
    return record;
}

static void bytes_visit(struct state *state, uint32_t tag, void *bytes, size_t least, size_t size)
{
    if (!state->loading) {
        append(state, &(struct header){.tag = tag, .size = (uint32_t)size}, sizeof(struct header));
        append(state, bytes, size);
        return;
    }
    const struct record *record = record_take(state, tag, 0);
    if (record && (record->header.size < least || record->header.size > size)) {
        char cause[128];
        snprintf(cause, sizeof cause, "saved field %u has %u bytes instead of %u", tag,
                 record->header.size, (unsigned)size);
        fail(state, ERR_STATE_INVALID, cause);
    } else if (record && record->header.size > 0) {
        memcpy(bytes, record->bytes, record->header.size);
    }
}

void state_bytes(struct state *state, uint32_t tag, void *bytes, size_t size)
{
    bytes_visit(state, tag, bytes, size, size);
}

void state_growing_bytes(struct state *state, uint32_t tag, void *bytes, size_t size)
{
    bytes_visit(state, tag, bytes, 0, size);
}

void state_set_bulk_store(struct state *state, const struct state_bulk_store *store, void *context)
{
    state->store = store;
    state->store_context = context;
}

bool state_bulk_locate(struct state *state, uint32_t tag, uint64_t size,
                       struct state_bulk_place *place)
{
    *place = (struct state_bulk_place){.state = state, .size = size};
    if (!state->store) {
        const struct record *record = record_take(state, tag, 0);
        place->bytes = record ? record->bytes : NULL;
        return record && state_check(state, record->header.size == size, "the size of bulk data");
    }
    if (!state_enter(state, tag, 0))
        return false;
    place->where = state->store->locate(state->store_context, state, size);
    state_leave(state);
    return !state->failed;
}

bool state_bulk_read(const struct state_bulk_place *place, void *bytes, struct error *error)
{
    const struct state *state = place->state;
    if (!place->bytes)
        return state->store->read(state->store_context, place->where, bytes, place->size, error);
    memcpy(bytes, place->bytes, place->size);
    return true;
}

void state_bulk(struct state *state, uint32_t tag, void *bytes, uint64_t size)
{
    struct state_bulk_place place;
    struct error error;
    if (!state->store) {
        state_bytes(state, tag, bytes, size);
    } else if (state->loading) {
        if (state_bulk_locate(state, tag, size, &place) && !state_bulk_read(&place, bytes, &error))
            state_fail(state, &error);
    } else if (!state->failed && state_enter(state, tag, 0)) {
        state->store->save(state->store_context, state, bytes, size);
        state_leave(state);
    }
}

void state_bool(struct state *state, uint32_t tag, bool *value)
{
    uint8_t byte = *value;
    state_u8(state, tag, &byte);
    if (state->loading && state_check(state, byte <= 1, "a flag that is neither 0 nor 1"))
        *value = byte;
}

void state_u8(struct state *state, uint32_t tag, uint8_t *value)
{
    state_bytes(state, tag, value, sizeof *value);
}

void state_u16(struct state *state, uint32_t tag, uint16_t *value)
{
    state_bytes(state, tag, value, sizeof *value);
}

void state_u32(struct state *state, uint32_t tag, uint32_t *value)
{
    state_bytes(state, tag, value, sizeof *value);
}

void state_u64(struct state *state, uint32_t tag, uint64_t *value)
{
    state_bytes(state, tag, value, sizeof *value);
}

bool state_enter(struct state *state, uint32_t tag, uint32_t index)
{
    if (state->depth + 1 == MAX_DEPTH)
        return fail(state, ERR_STATE_INVALID, "groups are nested too deeply");
    const struct record *record = state->loading ? record_take(state, tag, index) : NULL;
    if (state->loading && !record)
        return false;
    state->groups[++state->depth] =
        (struct group){.tag = tag, .index = index, .start = state->size};
    if (!record) {
        append(state, &(struct header){.tag = tag, .index = index}, sizeof(struct header));
    } else if (!group_parse(state, record->bytes, record->header.size)) {
        state_leave(state);
        return false;
    }
    return true;
}

void state_name_group(struct state *state, const char *name)
{
    state->groups[state->depth].name = name;
}

void state_leave(struct state *state)
{
    if (state->loading) {
        group_finish(state);
    } else if (!state->failed) {
        size_t start = state->groups[state->depth].start;
        uint32_t size = (uint32_t)(state->size - start - sizeof(struct header));
        memcpy(state->bytes + start + offsetof(struct header, size), &size, sizeof size);
    }
    state->depth--;
}

uint8_t *state_save(state_fields *fields, void *object, size_t *size, struct error *error)
{
    struct state state = {.error = error, .bytes = malloc(4096), .capacity = 4096};
    if (!state.bytes)
        fail(&state, ERR_OUT_OF_MEMORY, "out of memory");
    fields(object, &state);
    if (state.failed) {
        free(state.bytes);
        return NULL;
    }
    *size = state.size;
    return state.bytes;
}

bool state_load(state_fields *fields, void *object, const uint8_t *bytes, size_t size,
                struct error *error)
{
    struct state state = {.loading = true, .error = error};
    if (group_parse(&state, bytes, size))
        fields(object, &state);
    group_finish(&state);
    return !state.failed;
}
