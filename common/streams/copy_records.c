#include "common/streams/copy_records.h"

#include <string.h>

/* Where an entry has its fields. */
enum { AT_MODE = 0, AT_ACCESSED = 4, AT_MODIFIED = 16, AT_NUMBER = 28, AT_NAME = 32 };

enum { RECORD_MAX = AGENT_HEADER_SIZE + COPY_PAYLOAD_MAX, NS_PER_SECOND = 1000000000 };

static void time_store(uint8_t *bytes, struct tree_time time)
{
    agent_wide_store(bytes, (uint64_t)time.seconds);
    agent_number_store(bytes + 8, time.nanoseconds);
}

static struct tree_time time_load(const uint8_t *bytes)
{
    return (struct tree_time){(int64_t)agent_wide_load(bytes), agent_number_load(bytes + 8)};
}

bool copy_flush(struct copy_writer *writer, struct error *error)
{
    size_t size = writer->used;
    writer->used = 0;
    return !size || writer->write(writer->context, writer->buffer, size, error);
}

uint8_t *copy_write_begin(struct copy_writer *writer, struct error *error)
{
    if (writer->used + RECORD_MAX > sizeof writer->buffer && !copy_flush(writer, error))
        return NULL;
    return writer->buffer + writer->used + AGENT_HEADER_SIZE;
}

void copy_write_end(struct copy_writer *writer, enum copy_record_type type, size_t size)
{
    agent_header_store(writer->buffer + writer->used, (enum agent_frame_type)type, (uint32_t)size);
    writer->used += AGENT_HEADER_SIZE + size;
}

bool copy_write(struct copy_writer *writer, enum copy_record_type type, const void *payload,
                size_t size, struct error *error)
{
    if (size > COPY_PAYLOAD_MAX)
        return error_set(error, ERR_TOO_LARGE, "the path is too long");
    uint8_t *place = copy_write_begin(writer, error);
    if (!place)
        return false;
    memcpy(place, payload, size);
    copy_write_end(writer, type, size);
    return true;
}

bool copy_write_entry(struct copy_writer *writer, enum copy_record_type type,
                      const struct copy_entry *entry, struct error *error)
{
    size_t name_size = strlen(entry->name) + 1;
    size_t target_size = entry->target ? strlen(entry->target) + 1 : 0;
    if (name_size > COPY_NAME_LIMIT || target_size > TREE_TARGET_LIMIT)
        return error_set(error, ERR_TOO_LARGE, "the name %s is too long", entry->name);
    uint8_t *place = copy_write_begin(writer, error);
    if (!place)
        return false;
    agent_number_store(place + AT_MODE, entry->attributes.mode);
    time_store(place + AT_ACCESSED, entry->attributes.accessed);
    time_store(place + AT_MODIFIED, entry->attributes.modified);
    agent_number_store(place + AT_NUMBER, entry->number);
    memcpy(place + AT_NAME, entry->name, name_size);
    if (entry->target)
        memcpy(place + AT_NAME + name_size, entry->target, target_size);
    copy_write_end(writer, type, AT_NAME + name_size + target_size);
    return true;
}

bool copy_write_hole(struct copy_writer *writer, uint64_t size, struct error *error)
{
    uint8_t payload[8];
    agent_wide_store(payload, size);
    return copy_write(writer, COPY_HOLE, payload, sizeof payload, error);
}

bool copy_malformed(const char *fault, struct error *error)
{
    return error_set(error, ERR_COPY_FAILED, "refused what the other side sent: %s", fault);
}

/* Makes sure that the buffer has `size` bytes in a row. */
static bool bytes_await(struct copy_reader *reader, size_t size, struct error *error)
{
    if (reader->start == reader->end || reader->start + size > sizeof reader->buffer) {
        reader->end -= reader->start;
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
        reader->start = 0;
    }
    while (reader->end - reader->start < size) {
        size_t count, room = sizeof reader->buffer - reader->end;
        if (!reader->read(reader->context, reader->buffer + reader->end, room, &count, error))
            return false;
        reader->end += count;
    }
    return true;
}

bool copy_read(struct copy_reader *reader, struct error *error)
{
    if (!bytes_await(reader, AGENT_HEADER_SIZE, error))
        return false;
    reader->type = reader->buffer[reader->start];
    reader->size = agent_header_size(reader->buffer + reader->start);
    if (reader->size > COPY_PAYLOAD_MAX)
        return copy_malformed("a record is too large", error);
    reader->start += AGENT_HEADER_SIZE;
    if (!bytes_await(reader, reader->size, error))
        return false;
    reader->payload = reader->buffer + reader->start;
    reader->start += reader->size;
    return true;
}

bool copy_parse_entry(const struct copy_reader *reader, struct copy_entry *entry,
                      struct error *error)
{
    const uint8_t *payload = reader->payload;
    if (reader->size <= AT_NAME || payload[reader->size - 1])
        return copy_malformed("an entry is cut short", error);
    *entry = (struct copy_entry){
        .attributes = {agent_number_load(payload + AT_MODE), time_load(payload + AT_ACCESSED),
                       time_load(payload + AT_MODIFIED)},
        .number = agent_number_load(payload + AT_NUMBER),
        .name = (const char *)payload + AT_NAME,
    };
    size_t name_size = strlen(entry->name) + 1;
    if (name_size == 1 || name_size > COPY_NAME_LIMIT || strchr(entry->name, '/') ||
        !strcmp(entry->name, ".."))
        return copy_malformed("a name is not that of a file in a folder", error);
    if (entry->attributes.accessed.nanoseconds >= NS_PER_SECOND ||
        entry->attributes.modified.nanoseconds >= NS_PER_SECOND)
        return copy_malformed("a time is out of range", error);
    if (AT_NAME + name_size < reader->size)
        entry->target = entry->name + name_size;
    if (reader->type == COPY_SYMLINK && !entry->target)
        return copy_malformed("a symbolic link has no target", error);
    return true;
}

bool copy_parse_hole(const struct copy_reader *reader, uint64_t *size, struct error *error)
{
    if (reader->size < 8)
        return copy_malformed("a hole has no size", error);
    *size = agent_wide_load(reader->payload);
    return true;
}
