#include "vmm/state_file.h"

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

bool state_file_save(uv_file file, state_fields *fields, void *object, struct error *error)
{
    size_t size;
    uint8_t *bytes = state_save(fields, object, &size, error);
    if (!bytes)
        return false;
    struct header header = {.version = VERSION, .size = size, .checksum = XXH3_64bits(bytes, size)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.header_checksum = header_checksum(&header);
    bool saved = descriptor_write(file, &header, sizeof header, 0, WHAT, error) &&
                 descriptor_write(file, bytes, size, sizeof header, WHAT, error) &&
                 descriptor_sync(file, WHAT, error);
    free(bytes);
    return saved;
}

static bool damaged(struct error *error, const char *cause)
{
    return error_set(error, "state_damaged", WHAT " is damaged: %s", cause);
}

static bool header_read(uv_file file, struct header *header, struct error *error)
{
    uint64_t size;
    if (!descriptor_size(file, &size, WHAT, error))
        return false;
    if (size < sizeof *header)
        return error_set(error, "state_truncated", WHAT " is truncated: it has only %u bytes",
                         (unsigned)size);
    if (!descriptor_read(file, header, sizeof *header, 0, WHAT, error))
        return false;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return damaged(error, "it does not start as Berth's saved states do");
    if (header->header_checksum != header_checksum(header))
        return damaged(error, "its header's checksum does not match");
    if (header->version > VERSION)
        return error_set(error, "state_too_new",
                         WHAT " has format %u and this Berth reads up to %d; upgrade Berth",
                         header->version, VERSION);
    if (header->size > MAX_SIZE)
        return damaged(error, "it claims to be over 1 GiB");
    uint64_t expected = sizeof *header + header->size;
    if (size < expected)
        return error_set(error, "state_truncated", WHAT " is truncated: it has %u of its %u bytes",
                         (unsigned)size, (unsigned)expected);
    return size == expected || damaged(error, "something was appended to it");
}

bool state_file_load(uv_file file, state_fields *fields, void *object, struct error *error)
{
    struct header header = {0};
    if (!header_read(file, &header, error))
        return false;
    uint8_t *bytes = malloc(header.size + 1);
    if (!bytes)
        return error_set(error, "out_of_memory", "out of memory");
    bool loaded = descriptor_read(file, bytes, header.size, sizeof header, WHAT, error) &&
                  (XXH3_64bits(bytes, header.size) == header.checksum ||
                   damaged(error, "its checksum does not match")) &&
                  state_load(fields, object, bytes, header.size, error);
    free(bytes);
    return loaded;
}
