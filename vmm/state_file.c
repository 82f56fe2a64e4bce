#include "vmm/state_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "host/descriptor.h"

#define MAGIC "BerthSav"
#define WHAT "the saved state"

enum { VERSION = 1, MAX_SIZE = 1 << 30 };

/* Every version keeps this header, so that a newer file is never mistaken for a damaged one. */
struct header {
    char magic[8];
    uint32_t version, reserved;
    uint64_t size, checksum; /* of what follows */
    uint64_t header_checksum;
};

static uint64_t header_checksum(const struct header *header)
{
    return XXH3_64bits(header, offsetof(struct header, header_checksum));
}

struct table_record {
    struct memory_table *table;
    uint64_t memory_size;
};

static bool records_write(uv_file file, const uint8_t *bytes, size_t size, struct error *error)
{
    if (size > MAX_SIZE)
        return error_set(error, ERR_STATE_TOO_LARGE, WHAT " is over 1 GiB");
    struct header header = {.version = VERSION, .size = size, .checksum = XXH3_64bits(bytes, size)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.header_checksum = header_checksum(&header);
    if (!descriptor_write(file, &header, sizeof header, 0, WHAT, error))
        return false;
    if (!descriptor_write(file, bytes, size, sizeof header, WHAT, error))
        return false;
    return descriptor_sync(file, WHAT, error);
}

static void table_fields(void *object, struct state *state)
{
    const struct table_record *record = object;
    if (!record->table || !state_enter(state, STATE_MEMORY_TAG, 0))
        return;
    state_name_group(state, "the memory table");
    memory_table_fields(record->table, record->memory_size, state);
    state_leave(state);
}

bool state_file_save(uv_file file, const uint8_t *records, size_t size, struct memory_table *table,
                     struct error *error)
{
    size_t table_size = 0;
    uint8_t *first = state_save(table_fields, &(struct table_record){table, MACHINE_MAX_MEMORY},
                                &table_size, error);
    if (!first)
        return false;
    uint8_t *bytes = realloc(first, table_size + size);
    if (!bytes) {
        free(first);
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    if (size > 0)
        memcpy(bytes + table_size, records, size);
    bool saved = records_write(file, bytes, table_size + size, error);
    free(bytes);
    return saved;
}

static bool damaged(struct error *error, const char *cause)
{
    return error_set(error, ERR_STATE_DAMAGED, WHAT " is damaged: %s", cause);
}

static bool header_read(uv_file file, struct header *header, struct error *error)
{
    uint64_t size;
    if (!descriptor_size(file, &size, WHAT, error))
        return false;
    if (size < sizeof *header)
        return error_set(error, ERR_STATE_TRUNCATED, WHAT " is truncated: it has only %u bytes",
                         (unsigned)size);
    if (!descriptor_read(file, header, sizeof *header, 0, WHAT, error))
        return false;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return damaged(error, "it does not start as Berth's saved states do");
    if (header->header_checksum != header_checksum(header))
        return damaged(error, "its header's checksum does not match");
    if (header->version > VERSION)
        return error_set(error, ERR_STATE_TOO_NEW,
                         WHAT " has format %u and this Berth reads up to %d; upgrade Berth",
                         header->version, VERSION);
    if (header->size > MAX_SIZE)
        return damaged(error, "it claims to be over 1 GiB");
    uint64_t expected = sizeof *header + header->size;
    if (size < expected)
        return error_set(error, ERR_STATE_TRUNCATED,
                         WHAT " is truncated: it has %u of its %u bytes", (unsigned)size,
                         (unsigned)expected);
    return size == expected || damaged(error, "something was appended to it");
}

static uint8_t *records_read(uv_file file, size_t *size, struct error *error)
{
    struct header header = {0};
    if (!header_read(file, &header, error))
        return NULL;
    *size = header.size;
    uint8_t *bytes = malloc(*size + 1);
    if (!bytes)
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    else if (descriptor_read(file, bytes, *size, sizeof header, WHAT, error) &&
             (XXH3_64bits(bytes, *size) == header.checksum ||
              damaged(error, "its checksum does not match")))
        return bytes;
    free(bytes);
    return NULL;
}

bool state_file_load(uv_file file, state_fields *fields, void *object, struct error *error)
{
    size_t size;
    uint8_t *bytes = records_read(file, &size, error);
    bool loaded = bytes && state_load(fields, object, bytes, size, error);
    free(bytes);
    return loaded;
}

/* A file's records, and the range that one top-level group takes in them. */
struct found_group {
    uint8_t *records;
    size_t size, start, end;
};

/* On success, the caller frees the records. */
static bool group_find(uv_file file, uint32_t tag, const char *name, struct found_group *found,
                       struct error *error)
{
    found->records = records_read(file, &found->size, error);
    if (!found->records)
        return false;
    if (state_find(found->records, found->size, tag, &found->start, &found->end))
        return true;
    free(found->records);
    error_set(error, ERR_STATE_INVALID, WHAT " has no %s", name);
    return false;
}

bool state_file_load_table(uv_file file, uint64_t memory_size, struct memory_table *table,
                           uint8_t **records, size_t *size, struct error *error)
{
    struct found_group found = {0};
    if (!group_find(file, STATE_MEMORY_TAG, "memory table", &found, error))
        return false;
    bool loaded = state_load(table_fields, &(struct table_record){table, memory_size},
                             found.records + found.start, found.end - found.start, error);
    if (!loaded || !records) {
        free(found.records);
        return loaded;
    }
    memmove(found.records + found.start, found.records + found.end, found.size - found.end);
    *records = found.records;
    *size = found.size - (found.end - found.start);
    return true;
}

static void model_fields(void *model, struct state *state)
{
    if (!state_enter(state, STATE_MODEL_TAG, 0))
        return;
    x86_model_fields(model, state);
    state_leave(state);
}

bool state_file_load_model(uv_file file, struct x86_model *model, struct error *error)
{
    *model = (struct x86_model){0};
    struct found_group found = {0};
    if (!group_find(file, STATE_MODEL_TAG, "CPU model", &found, error))
        return false;
    bool loaded = state_load(model_fields, model, found.records + found.start,
                             found.end - found.start, error);
    free(found.records);
    return loaded;
}

static void text_take(char *text, size_t room, struct state_span field)
{
    snprintf(text, room, "%.*s", (int)field.size, field.bytes ? (const char *)field.bytes : "");
}

bool state_file_find_gpu(uv_file file, struct state_gpu *gpu, struct error *error)
{
    /* The tags of board_devices.c, virtio.c, and the two state.c of the GPU. */
    enum { DEVICES = 7, GPU = 11, VIRTIO_DEVICE = 6, RENDERER = 1, CONTEXT = 1, OBJECTS = 4 };
    enum { NAME = 1, DRIVER = 2 };
    size_t size;
    uint8_t *bytes = records_read(file, &size, error);
    if (!bytes)
        return false;
    struct state_span device =
        state_peek(state_peek((struct state_span){bytes, size}, DEVICES, 0), GPU, 0);
    struct state_span renderer = state_peek(state_peek(device, VIRTIO_DEVICE, 0), RENDERER, 0);
    struct state_span context, objects = {0};
    for (uint32_t i = 0; !objects.bytes && (context = state_peek(renderer, CONTEXT, i)).bytes; i++)
        objects = state_peek(context, OBJECTS, 0);
    text_take(gpu->name, sizeof gpu->name, state_peek(objects, NAME, 0));
    text_take(gpu->driver, sizeof gpu->driver, state_peek(objects, DRIVER, 0));
    free(bytes);
    return true;
}
