#include "vmm/memory/layer.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "host/descriptor.h"

#define MAGIC "BerthMem"
#define WHAT MEMORY_LAYER_NAME

enum {
    VERSION = 1,
    READ_CHUNK = 256 << 10,
    WRITE_BEHIND_PAGES = 1024,
    ALIGNED_RUN_PAGES = 128,
};

struct header {
    char magic[8];
    uint32_t version, reserved;
    struct memory_id id;
};

bool memory_layer_read_id(uv_file file, struct memory_id *id, struct error *error)
{
    uint64_t size;
    struct header header;
    if (!descriptor_size(file, &size, WHAT, error))
        return false;
    if (size < sizeof header)
        return error_set(error, ERR_STATE_TRUNCATED, WHAT " is truncated: it has only %u bytes",
                         (unsigned)size);
    if (!descriptor_read(file, &header, sizeof header, 0, WHAT, error))
        return false;
    *id = header.id;
    return (memcmp(header.magic, MAGIC, sizeof header.magic) == 0 && header.version == VERSION) ||
           error_set(error, ERR_STATE_DAMAGED, WHAT " is damaged: bad header");
}

static bool size_check(const struct memory_layer *layer, uv_file file, struct error *error)
{
    uint64_t size;
    if (!descriptor_size(file, &size, WHAT, error))
        return false;
    return size == layer->size ||
           error_set(error, size < layer->size ? ERR_STATE_TRUNCATED : ERR_STATE_DAMAGED,
                     WHAT " is %s: it has %llu bytes instead of %llu",
                     size < layer->size ? "truncated" : "damaged", (unsigned long long)size,
                     (unsigned long long)layer->size);
}

bool memory_layer_find(const struct memory_layer *layer, const uv_file *files, unsigned file_count,
                       uv_file *found, struct error *error)
{
    /* A bad header replaces this error below, as it is the likelier cause. */
    error_set(error, ERR_STATE_DAMAGED,
              WHAT " is missing, damaged or belongs to another saved state");
    for (unsigned i = 0; i < file_count; i++) {
        struct memory_id id;
        *found = files[i];
        if (memory_layer_read_id(files[i], &id, error) && memory_id_equal(id, layer->id))
            return size_check(layer, files[i], error);
    }
    return false;
}

static bool file_hash(uv_file file, uint64_t size, const _Atomic bool *cancel, uint64_t *checksum,
                      struct error *error)
{
    XXH3_state_t *hash = XXH3_createState();
    uint8_t *chunk = malloc(READ_CHUNK);
    bool read = hash && chunk;
    if (read)
        XXH3_64bits_reset(hash);
    else
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    for (uint64_t at = 0; read && at < size && !*cancel; at += READ_CHUNK) {
        size_t count = size - at < READ_CHUNK ? size - at : READ_CHUNK;
        read = descriptor_read(file, chunk, count, at, WHAT, error);
        XXH3_64bits_update(hash, chunk, count);
    }
    *checksum = read ? XXH3_64bits_digest(hash) : 0;
    free(chunk);
    XXH3_freeState(hash);
    return read;
}

bool memory_layer_verify(const struct memory_layer *layer, uv_file file, const _Atomic bool *cancel,
                         struct error *error)
{
    uint64_t checksum;
    return file_hash(file, layer->size, cancel, &checksum, error) &&
           (*cancel || checksum == layer->checksum ||
            error_set(error, ERR_STATE_DAMAGED, WHAT " is damaged: its checksum does not match"));
}

bool layer_writer_start(struct layer_writer *writer, uv_file file, struct error *error)
{
    *writer = (struct layer_writer){.file = file, .hash = XXH3_createState()};
    if (!writer->hash)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    XXH3_64bits_reset(writer->hash);
    int result = uv_random(NULL, NULL, &writer->id, sizeof writer->id, 0, NULL);
    if (result != 0)
        return error_set(error, ERR_IO_ERROR, "no random numbers: %s", uv_strerror(result));
    struct header header = {.version = VERSION, .id = writer->id};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    return layer_writer_put(writer, 0, &header, sizeof header, error) &&
           layer_writer_put(writer, MEMORY_GRANULE_PAGES, NULL, 0, error);
}

void layer_writer_free(struct layer_writer *writer)
{
    XXH3_freeState(writer->hash);
    writer->hash = NULL;
}

static bool bytes_write(struct layer_writer *writer, uint64_t at, const void *data, size_t size,
                        struct error *error)
{
    if (size > 0 && !writer->needs_rehash)
        XXH3_64bits_update(writer->hash, data, size);
    return size == 0 || descriptor_write(writer->file, data, size, at, WHAT, error);
}

bool layer_writer_put(struct layer_writer *writer, uint32_t file_page, const void *data,
                      size_t size, struct error *error)
{
    static const uint8_t zeros[HOST_PAGE_SIZE];
    for (; writer->pages < file_page; writer->pages++)
        if (!bytes_write(writer, (uint64_t)writer->pages * HOST_PAGE_SIZE, zeros, sizeof zeros,
                         error))
            return false;
    writer->needs_rehash |= file_page < writer->pages;
    uint64_t at = (uint64_t)file_page * HOST_PAGE_SIZE;
    size_t padding = -size % HOST_PAGE_SIZE;
    if (!bytes_write(writer, at, data, size, error) ||
        !bytes_write(writer, at + size, zeros, padding, error))
        return false;
    uint32_t end = (at + size + padding) / HOST_PAGE_SIZE;
    if (end > writer->pages)
        writer->pages = end;
    uint64_t waiting = writer->pages - writer->pages_behind;
    if (waiting >= WRITE_BEHIND_PAGES) {
        host_file_write_behind(writer->file, (uint64_t)writer->pages_behind * HOST_PAGE_SIZE,
                               waiting * HOST_PAGE_SIZE);
        writer->pages_behind = writer->pages;
    }
    return true;
}

uint32_t layer_writer_place(uint32_t end, uint32_t page, uint32_t count)
{
    return count < ALIGNED_RUN_PAGES ? end : end + (page - end) % MEMORY_GRANULE_PAGES;
}

bool layer_writer_finish(struct layer_writer *writer, struct memory_layer *layer,
                         struct error *error)
{
    const _Atomic bool never = false;
    *layer = (struct memory_layer){writer->id, (uint64_t)writer->pages * HOST_PAGE_SIZE,
                                   XXH3_64bits_digest(writer->hash)};
    if (writer->needs_rehash) {
        host_file_write_behind(writer->file, 0, layer->size);
        if (!file_hash(writer->file, layer->size, &never, &layer->checksum, error))
            return false;
    }
    return descriptor_sync(writer->file, WHAT, error);
}
