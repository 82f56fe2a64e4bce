/* One JSON object on the worker's channel, behind its length. */
#pragma once

#include <jansson.h>

#include "host/channel.h"

bool worker_message_send(uv_file connection, const json_t *message, const struct host_files *files,
                         struct error *error);

/* Reads no byte past the message, as a stream may follow. ERR_CHANNEL_SILENT means that no message
 * began within `timeout_ms`, and the caller may wait again. */
json_t *worker_message_receive(uv_file connection, struct host_files *files, unsigned timeout_ms,
                               struct error *error);
