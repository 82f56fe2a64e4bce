#include "common/streams/agent_client.h"

#include <stdio.h>
#include <string.h>

#include "host/relay.h"

enum { INPUT_CHUNK = 65536 };

struct stalled_send {
    struct agent_client *client;
    struct error *error;
};

static bool stream_ended(struct error *error)
{
    return error_set(error, ERR_AGENT_LOST, "the connection to the guest's agent ended");
}

static bool keeps_waiting(struct agent_client *client, struct error *error)
{
    return !client->check || client->check(client, error);
}

static bool send_keeps_waiting(void *context)
{
    const struct stalled_send *send = context;
    return keeps_waiting(send->client, send->error);
}

static bool bytes_send(struct agent_client *client, const void *data, size_t size,
                       struct error *error)
{
    struct stalled_send send = {client, error};
    int result = host_channel_send_patiently(client->stream, data, size, send_keeps_waiting, &send);
    return result == UV_EPIPE ? stream_ended(error) : result == 0;
}

static bool bytes_receive(struct agent_client *client, uint8_t *data, size_t size,
                          struct error *error)
{
    for (size_t done = 0; done < size;) {
        int64_t count = host_channel_read_some(client->stream, data + done, size - done);
        if (count == 0)
            return stream_ended(error);
        if (count > 0)
            done += (size_t)count;
        else if (!keeps_waiting(client, error))
            return false;
    }
    return true;
}

bool agent_send(struct agent_client *client, enum agent_frame_type type, const void *data,
                size_t size, struct error *error)
{
    uint8_t header[AGENT_HEADER_SIZE];
    if (size > AGENT_PAYLOAD_MAX)
        return error_set(error, ERR_TOO_LARGE, "an argument or variable may have at most %d KiB",
                         AGENT_PAYLOAD_MAX >> 10);
    agent_header_store(header, type, (uint32_t)size);
    return bytes_send(client, header, sizeof header, error) &&
           bytes_send(client, data, size, error);
}

bool agent_send_numbers(struct agent_client *client, enum agent_frame_type type, uint32_t first,
                        uint32_t second, struct error *error)
{
    uint8_t payload[8];
    agent_number_store(payload, first);
    agent_number_store(payload + 4, second);
    return agent_send(client, type, payload, type == AGENT_TERMINAL ? 8 : 4, error);
}

static bool texts_send(struct agent_client *client, enum agent_frame_type type,
                       const char *const *texts, struct error *error)
{
    for (; texts && *texts; texts++)
        if (!agent_send(client, type, *texts, strlen(*texts), error))
            return false;
    return true;
}

void agent_request_use_shell(struct agent_request *request)
{
    static const char *const login[] = {"/bin/sh", "-c", "exec \"${SHELL:-/bin/sh}\" -l", NULL};
    request->arguments = login;
    request->program = AGENT_PROGRAM_SHELL;
}

void agent_request_use_entrypoint(struct agent_request *request)
{
    bool has_arguments = *request->arguments;
    if (!has_arguments)
        agent_request_use_shell(request);
    request->program = has_arguments ? AGENT_PROGRAM_ENTRYPOINT : AGENT_PROGRAM_MAIN;
}

struct job_id job_id_new(void)
{
    unsigned long long number = uv_hrtime();
    uv_random(NULL, NULL, &number, sizeof number, 0, NULL);
    struct job_id id;
    snprintf(id.text, sizeof id.text, "%012llx", number >> 16);
    return id;
}

/* Sends up to four numbers, and then a job's id. */
static bool job_send(struct agent_client *client, enum agent_frame_type type,
                     const uint32_t *numbers, size_t count, const char *job, struct error *error)
{
    uint8_t payload[4 * sizeof *numbers + AGENT_JOB_ID_LENGTH];
    size_t size = count * sizeof *numbers, length = strnlen(job, AGENT_JOB_ID_LENGTH);
    for (size_t i = 0; i < count; i++)
        agent_number_store(payload + i * sizeof *numbers, numbers[i]);
    memcpy(payload + size, job, length);
    return agent_send(client, type, payload, size + length, error);
}

bool agent_join(struct agent_client *client, const char *job, uint32_t flags, uint32_t signal,
                uint64_t position, struct error *error)
{
    uint32_t numbers[] = {flags, signal, (uint32_t)(position >> 32), (uint32_t)position};
    return job_send(client, AGENT_JOIN, numbers, 4, job, error) &&
           agent_send(client, AGENT_START, NULL, 0, error);
}

uint32_t agent_status_number(const struct agent_client *client, enum agent_status_field field)
{
    size_t offset = field * sizeof(uint32_t);
    return offset + sizeof(uint32_t) <= client->size ? agent_number_load(client->payload + offset)
                                                     : 0;
}

uint64_t agent_status_wide(const struct agent_client *client, enum agent_status_field field)
{
    return (uint64_t)agent_status_number(client, field) << 32 |
           agent_status_number(client, field + 1);
}

static bool request_send(struct agent_client *client, const struct agent_request *request,
                         struct error *error)
{
    if (!texts_send(client, AGENT_ARGUMENT, request->arguments, error))
        return false;
    if (!texts_send(client, AGENT_VARIABLE, request->variables, error))
        return false;
    if (!texts_send(client, AGENT_USER, (const char *[]){request->user, NULL}, error))
        return false;
    if (!texts_send(client, AGENT_DIRECTORY, (const char *[]){request->directory, NULL}, error))
        return false;
    if (!texts_send(client, AGENT_IDENTITY, (const char *[]){request->identity, NULL}, error))
        return false;
    if (!texts_send(client, AGENT_HAND_OVER, request->handed_over, error))
        return false;
    if (request->program && !agent_send_numbers(client, AGENT_PROGRAM, request->program, 0, error))
        return false;
    if (request->job &&
        !job_send(client, AGENT_JOB, &(uint32_t){request->mode}, 1, request->job, error))
        return false;
    if (request->is_copy && !agent_send(client, AGENT_COPY, NULL, 0, error))
        return false;
    if (request->timeout_s &&
        !agent_send_numbers(client, AGENT_TIMEOUT, request->timeout_s * 1000, 0, error))
        return false;
    if (request->rows &&
        !agent_send_numbers(client, AGENT_TERMINAL, request->rows, request->columns, error))
        return false;
    return agent_send(client, AGENT_START, NULL, 0, error);
}

bool agent_start(struct agent_client *client, const struct agent_request *request,
                 struct error *error)
{
    if (request_send(client, request, error))
        return true;
    /* The other end may have said why before it hung up. */
    if (error->code == ERR_AGENT_LOST)
        agent_step(client, error);
    return false;
}

static bool frame_receive(struct agent_client *client, struct error *error)
{
    uint8_t header[AGENT_HEADER_SIZE];
    if (!bytes_receive(client, header, sizeof header, error))
        return false;
    client->type = header[0];
    client->size = agent_header_size(header);
    if (client->size > AGENT_PAYLOAD_MAX)
        return error_set(error, ERR_AGENT_LOST, "the guest's agent sent a frame that is too large");
    memset(client->payload, 0, 12); /* numbers that a short frame lacks read as 0 */
    client->payload[client->size] = 0;
    return bytes_receive(client, client->payload, client->size, error);
}

bool agent_step(struct agent_client *client, struct error *error)
{
    if (!frame_receive(client, error))
        return false;
    uint32_t number = agent_number_load(client->payload);
    switch (client->type) {
    case AGENT_STDOUT:
    case AGENT_STDERR:
        return !client->output ||
               client->output(client->context, client->type, client->payload, client->size, error);
    case AGENT_TAKEN:
        client->input_in_flight -= number <= client->input_in_flight ? number : 0;
        return true;
    case AGENT_EXIT:
        client->has_ended = true;
        client->exit_code = number > 255 ? 255 : number;
        client->signal = agent_number_load(client->payload + 4) % 128;
        client->has_timed_out = agent_number_load(client->payload + 8);
        return true;
    case AGENT_ERROR:
        client->exit_code = number > 255 ? 255 : number;
        return error_set(error, ERR_EXEC_FAILED, "%s", client->payload + 4);
    default: return true;
    }
}

bool agent_write(struct agent_client *client, const void *data, size_t size, struct error *error)
{
    for (size_t done = 0; done < size && !client->has_ended;) {
        size_t piece = size - done < INPUT_CHUNK ? size - done : INPUT_CHUNK;
        bool has_room = client->input_in_flight + piece <= AGENT_INPUT_WINDOW;
        if (has_room && agent_send(client, AGENT_STDIN, (const char *)data + done, piece, error)) {
            client->input_in_flight += (uint32_t)piece;
            done += piece;
            continue;
        }
        /* After a hang-up, the frames that are left tell how the command ended. */
        if (has_room && error->code != ERR_AGENT_LOST)
            return false;
        if (!agent_step(client, error))
            return false;
    }
    return true;
}

bool agent_finish(struct agent_client *client, struct error *error)
{
    if (!agent_send(client, AGENT_STDIN, NULL, 0, error) && error->code != ERR_AGENT_LOST)
        return false;
    while (!client->has_ended)
        if (!agent_step(client, error))
            return false;
    return true;
}

bool agent_keep_complaint(void *complaint, uint8_t type, const void *data, size_t size,
                          struct error *error __attribute__((unused)))
{
    char *line = ((struct error *)complaint)->message;
    size_t used = strlen(line);
    for (size_t i = 0; type == AGENT_STDERR && i < size && used < 600; i++) {
        char letter = ((const char *)data)[i];
        line[used++] = (unsigned char)letter < ' ' ? ' ' : letter;
    }
    return true;
}
