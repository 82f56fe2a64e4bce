#include "vmm/worker/message.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_MESSAGE = 4 << 20, BODY_TIMEOUT_MS = 10000 };

bool worker_message_send(uv_file connection, const json_t *message, const struct host_files *files,
                         struct error *error)
{
    size_t size = json_dumpb(message, NULL, 0, JSON_COMPACT);
    if (size == 0 || size > MAX_MESSAGE)
        return error_set(error, ERR_CHANNEL_FAILED, "a message is empty or over 4 MiB");
    uint32_t length = size;
    char *frame = malloc(sizeof length + size);
    if (!frame)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    memcpy(frame, &length, sizeof length);
    json_dumpb(message, frame + sizeof length, size, JSON_COMPACT);
    bool sent = host_channel_send(connection, frame, sizeof length + size, files, error);
    free(frame);
    return sent;
}

json_t *worker_message_receive(uv_file connection, struct host_files *files, unsigned timeout_ms,
                               struct error *error)
{
    uint32_t length;
    if (!host_channel_receive(connection, &length, sizeof length, files, timeout_ms, error))
        return NULL;
    char *text = length <= MAX_MESSAGE ? malloc(length + 1) : NULL;
    if (!text) {
        error_set(error, ERR_CHANNEL_FAILED, "a message of %u bytes is too large", length);
        return NULL;
    }
    json_t *message = NULL;
    if (host_channel_receive(connection, text, length, files, BODY_TIMEOUT_MS, error)) {
        message = json_loadb(text, length, 0, NULL);
        if (!json_is_object(message)) {
            json_decref(message);
            message = NULL;
            error_set(error, ERR_CHANNEL_FAILED, "a message is not a JSON object");
        }
    } else if (error->code == ERR_CHANNEL_SILENT) {
        error_set(error, ERR_CHANNEL_FAILED, "a message broke off halfway");
    }
    free(text);
    return message;
}
