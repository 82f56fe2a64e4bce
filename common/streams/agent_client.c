#include "common/streams/agent_client.h"

#include <string.h>

#include "host/channel.h"

enum { SILENCE_CHECK_MS = 200, MID_FRAME_PATIENCE_MS = 600000, INPUT_CHUNK = 65536 };

static bool lost(struct error *error)
{
    return error_set(error, ERR_AGENT_LOST,
                     "lost the guest's agent; the VM was stopped, saved or restarted meanwhile");
}

bool agent_send(uv_file stream, enum agent_frame_type type, const void *data, size_t size,
                struct error *error)
{
    uint8_t header[AGENT_HEADER_SIZE];
    if (size > AGENT_PAYLOAD_MAX)
        return error_set(error, ERR_TOO_LARGE, "an argument or variable may have at most %d KiB",
                         AGENT_PAYLOAD_MAX >> 10);
    agent_header_store(header, type, (uint32_t)size);
    return (host_channel_send(stream, header, sizeof header, NULL, error) &&
            (!size || host_channel_send(stream, data, size, NULL, error))) ||
           lost(error);
}

bool agent_send_numbers(uv_file stream, enum agent_frame_type type, uint32_t first, uint32_t second,
                        struct error *error)
{
    uint8_t payload[8];
    agent_number_store(payload, first);
    agent_number_store(payload + 4, second);
    return agent_send(stream, type, payload, type == AGENT_TERMINAL ? 8 : 4, error);
}

static bool texts_send(uv_file stream, enum agent_frame_type type, const char *const *texts,
                       struct error *error)
{
    for (; texts && *texts; texts++)
        if (!agent_send(stream, type, *texts, strlen(*texts), error))
            return false;
    return true;
}

bool agent_start(struct agent_client *client, const struct agent_request *request,
                 struct error *error)
{
    uv_file stream = client->stream;
    return texts_send(stream, AGENT_ARGUMENT, request->arguments, error) &&
           texts_send(stream, AGENT_VARIABLE, request->variables, error) &&
           texts_send(stream, AGENT_USER, (const char *[]){request->user, NULL}, error) &&
           texts_send(stream, AGENT_DIRECTORY, (const char *[]){request->directory, NULL}, error) &&
           (!request->timeout_s ||
            agent_send_numbers(stream, AGENT_TIMEOUT, request->timeout_s * 1000, 0, error)) &&
           (!request->rows ||
            agent_send_numbers(stream, AGENT_TERMINAL, request->rows, request->columns, error)) &&
           agent_send(stream, AGENT_START, NULL, 0, error);
}

static bool frame_receive(struct agent_client *client, struct error *error)
{
    uint8_t header[AGENT_HEADER_SIZE];
    /* One byte comes whole or not at all, so a timeout loses nothing. */
    while (!host_channel_receive(client->stream, header, 1, NULL,
                                 client->gives_up ? SILENCE_CHECK_MS : 0, error)) {
        if (!client->gives_up || error->code != ERR_CHANNEL_SILENT)
            return lost(error);
        if (client->gives_up(client->context))
            return error_set(error, ERR_TIMED_OUT, "gave up waiting for the guest's agent");
    }
    unsigned patience_ms = client->gives_up ? MID_FRAME_PATIENCE_MS : 0;
    if (!host_channel_receive(client->stream, header + 1, sizeof header - 1, NULL, patience_ms,
                              error))
        return lost(error);
    client->type = header[0];
    client->size = agent_header_size(header);
    if (client->size > AGENT_PAYLOAD_MAX)
        return error_set(error, ERR_AGENT_LOST, "the guest's agent sent a frame that is too large");
    memset(client->payload, 0, 12); /* numbers that a short frame lacks */
    client->payload[client->size] = 0;
    return host_channel_receive(client->stream, client->payload, client->size, NULL, patience_ms,
                                error) ||
           lost(error);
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
        /* After a failed send, what the guest said last is the better explanation. */
        if (client->input_in_flight + piece <= AGENT_INPUT_WINDOW &&
            agent_send(client->stream, AGENT_STDIN, (const char *)data + done, piece, error)) {
            client->input_in_flight += (uint32_t)piece;
            done += piece;
        } else if (!agent_step(client, error)) {
            return false;
        }
    }
    return true;
}

bool agent_finish(struct agent_client *client, struct error *error)
{
    agent_send(client->stream, AGENT_STDIN, NULL, 0, error);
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
