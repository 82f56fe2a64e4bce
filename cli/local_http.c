#include "cli/local_http.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define UNTIL_END UINT64_MAX

struct reader {
    uv_file connection;
    size_t start, end; /* of the bytes that are not yet taken */
    char bytes[64 << 10];
};

/* Returns how many bytes were added, 0 at the end, or -1. */
static int64_t reader_fill(struct reader *reader)
{
    reader->end -= reader->start;
    memmove(reader->bytes, reader->bytes + reader->start, reader->end);
    reader->start = 0;
    size_t room = sizeof reader->bytes - reader->end;
    int64_t count =
        room ? host_channel_read(reader->connection, reader->bytes + reader->end, room) : -1;
    reader->end += count > 0 ? (size_t)count : 0;
    return count;
}

/* The next line without its ending, valid until the next read; or NULL. */
static const char *line_read(struct reader *reader)
{
    char *end;
    while (!(end = memchr(reader->bytes + reader->start, '\n', reader->end - reader->start)))
        if (reader_fill(reader) <= 0)
            return NULL;
    char *line = reader->bytes + reader->start;
    reader->start += (size_t)(end - line) + 1;
    *(end > line && end[-1] == '\r' ? end - 1 : end) = '\0';
    return line;
}

static bool bytes_deliver(struct reader *reader, uint64_t size, struct local_reply *reply)
{
    for (uint64_t left = size; left > 0;) {
        int64_t held = (int64_t)(reader->end - reader->start) ?: reader_fill(reader);
        if (held <= 0)
            return held == 0 && size == UNTIL_END;
        size_t count = (uint64_t)held < left ? (size_t)held : (size_t)left;
        if (!reply->receive(reply->context, reply->status, reader->bytes + reader->start, count))
            return false;
        reader->start += count;
        left -= count;
    }
    return true;
}

/* The service reports a failure in mid-stream by leaving out the last, empty chunk. */
static bool chunks_deliver(struct reader *reader, struct local_reply *reply)
{
    for (;;) {
        const char *line = line_read(reader);
        if (!line || !isxdigit((unsigned char)*line))
            return false;
        uint64_t size = strtoull(line, NULL, 16);
        if (size == 0)
            return true;
        if (!bytes_deliver(reader, size, reply))
            return false;
        line = line_read(reader);
        if (!line || *line)
            return false;
    }
}

/* What follows `prefix`, or NULL if the line does not start with it. */
static const char *line_after(const char *line, const char *prefix)
{
    return line && !strncasecmp(line, prefix, strlen(prefix)) ? line + strlen(prefix) : NULL;
}

static bool reply_read(struct reader *reader, struct local_reply *reply)
{
    const char *version = line_after(line_read(reader), "HTTP/1."), *line;
    const char *status = version ? strchr(version, ' ') : NULL;
    if (!status)
        return false;
    reply->status = strtol(status, NULL, 10);
    uint64_t size = reply->status == 204 ? 0 : UNTIL_END;
    bool is_chunked = false;
    while ((line = line_read(reader)) && *line) {
        const char *length = line_after(line, "Content-Length:");
        if (length)
            size = strtoull(length, NULL, 10);
        is_chunked |= line_after(line, "Transfer-Encoding:") != NULL;
    }
    if (!line)
        return false;
    return is_chunked ? chunks_deliver(reader, reply) : bytes_deliver(reader, size, reply);
}

bool local_http_exchange(uv_file connection, const char *request, size_t size,
                         struct local_reply *reply)
{
    /* A service that refuses a request may hang up before it has all of it, and still say why. */
    struct error cut_off;
    if (!host_channel_send(connection, request, size, NULL, &cut_off))
        host_channel_finish_sending(connection);
    struct reader reader = {.connection = connection};
    return reply_read(&reader, reply);
}
