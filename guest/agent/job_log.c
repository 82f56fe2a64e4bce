#include "guest/agent/job.h"

#include <stdlib.h>
#include <string.h>

bool job_log_open(struct job_log *log, size_t capacity)
{
    *log = (struct job_log){.bytes = malloc(capacity), .capacity = capacity};
    return log->bytes;
}

void job_log_close(struct job_log *log)
{
    free(log->bytes);
    log->bytes = NULL;
}

static size_t run_length(const struct job_log *log, uint64_t position, size_t size)
{
    size_t to_end = log->capacity - position % log->capacity;
    return size < to_end ? size : to_end;
}

static void bytes_get(const struct job_log *log, uint64_t position, uint8_t *bytes, size_t size)
{
    size_t first = run_length(log, position, size);
    memcpy(bytes, log->bytes + position % log->capacity, first);
    memcpy(bytes + first, log->bytes, size - first);
}

static void bytes_add(struct job_log *log, const uint8_t *bytes, size_t size)
{
    size_t first = run_length(log, log->end, size);
    memcpy(log->bytes + log->end % log->capacity, bytes, first);
    memcpy(log->bytes, bytes + first, size - first);
    log->end += size;
}

static uint64_t frame_end(const struct job_log *log, uint64_t position)
{
    uint8_t header[AGENT_HEADER_SIZE];
    bytes_get(log, position, header, sizeof header);
    return position + sizeof header + agent_header_size(header);
}

void job_log_append(struct job_log *log, enum agent_frame_type type, const void *data, size_t size)
{
    uint8_t header[AGENT_HEADER_SIZE];
    while (log->end + sizeof header + size - log->start > log->capacity)
        log->start = frame_end(log, log->start);
    agent_header_store(header, type, (uint32_t)size);
    bytes_add(log, header, sizeof header);
    bytes_add(log, data, size);
}

uint64_t job_log_seek(const struct job_log *log, uint64_t position)
{
    uint64_t found = log->start;
    while (found < position && found < log->end)
        found = frame_end(log, found);
    return found;
}

size_t job_log_read(const struct job_log *log, uint64_t position, uint8_t *frames, size_t room)
{
    uint64_t end = position;
    while (end < log->end && frame_end(log, end) - position <= room)
        end = frame_end(log, end);
    bytes_get(log, position, frames, end - position);
    return end - position;
}
