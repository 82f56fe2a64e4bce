#include "guest/agent/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The outbox holds one frame of output, and the small frames before and after it. */
#define OUTBOX_SIZE (JOB_FRAME_MAX + 2 * AGENT_STATUS_MAX)

bool job_client_open(struct job_client *client, int stream, const struct join *join,
                     const struct job_log *log, const struct job_process *process)
{
    uint8_t *outbox = malloc(OUTBOX_SIZE);
    if (!outbox)
        return false;
    /* A position before the log's start must stay so, for the client to get AGENT_SKIPPED. */
    uint64_t position = join->position < log->start ? 0 : job_log_seek(log, join->position);
    *client = (struct job_client){
        .stream = stream,
        .flags = join->flags,
        .position = position,
        .last_position = join->flags & AGENT_JOIN_WAIT ? UINT64_MAX : log->end,
        .input_reported = process->input_taken,
        .outbox = outbox,
    };
    return true;
}

void job_client_close(struct job_client *client)
{
    close(client->stream);
    free(client->outbox);
    *client = (struct job_client){.stream = -1};
}

void job_client_queue(struct job_client *client, enum agent_frame_type type, const void *payload,
                      size_t size)
{
    uint8_t *frame = client->outbox + client->outbox_end;
    agent_header_store(frame, type, (uint32_t)size);
    memcpy(frame + AGENT_HEADER_SIZE, payload, size);
    client->outbox_end += AGENT_HEADER_SIZE + size;
}

static void numbers_queue(struct job_client *client, enum agent_frame_type type,
                          const uint32_t *numbers, size_t count)
{
    uint8_t payload[3][4];
    for (size_t i = 0; i < count; i++)
        agent_number_store(payload[i], numbers[i]);
    job_client_queue(client, type, payload, 4 * count);
}

static bool has_unsent_output(const struct job_client *client, const struct job_log *log)
{
    return client->flags & AGENT_JOIN_OUTPUT && client->position < log->end &&
           client->position < client->last_position;
}

static void outbox_fill(struct job_client *client, const struct job_log *log,
                        const struct job_process *process)
{
    uint32_t taken = (uint32_t)(process->input_taken - client->input_reported);
    client->input_reported = process->input_taken;
    if (taken && client->flags & AGENT_JOIN_INPUT)
        numbers_queue(client, AGENT_TAKEN, &taken, 1);

    if (has_unsent_output(client, log) && client->position < log->start) {
        numbers_queue(client, AGENT_SKIPPED, (uint32_t[]){log->start >> 32, (uint32_t)log->start},
                      2);
        client->position = log->start;
    }
    if (has_unsent_output(client, log)) {
        size_t size =
            job_log_read(log, client->position, client->outbox + client->outbox_end, JOB_FRAME_MAX);
        client->position += size;
        client->outbox_end += size;
    }

    bool waits = client->flags & AGENT_JOIN_WAIT;
    if (has_unsent_output(client, log) || (waits && process->stage != PROCESS_ENDED))
        return;
    uint32_t outcome[3] = {0};
    if (waits)
        job_process_outcome(process, outcome);
    numbers_queue(client, AGENT_EXIT, outcome, 3);
    client->has_last_frame = true;
}

bool job_client_is_blocked(const struct job_client *client)
{
    return client->outbox_start < client->outbox_end;
}

bool job_client_send(struct job_client *client, const struct job_log *log,
                     const struct job_process *process)
{
    for (;;) {
        if (!job_client_is_blocked(client)) {
            client->outbox_start = client->outbox_end = 0;
            if (!client->has_last_frame)
                outbox_fill(client, log, process);
            if (!client->outbox_end)
                return true;
        }
        ssize_t sent = send(client->stream, client->outbox + client->outbox_start,
                            client->outbox_end - client->outbox_start, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN;
        client->outbox_start += (size_t)sent;
    }
}
