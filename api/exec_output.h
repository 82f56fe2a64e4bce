/* What a command wrote, kept until it has ended and then sent as JSON. */
#pragma once

#include "api/http/request.h"

struct exec_stream {
    char *bytes;
    size_t size;
    bool is_truncated;
};

/* It starts zeroed. */
struct exec_output {
    struct exec_stream streams[2];
};

/* Truncates a stream at 16 MiB, or when the memory budget of the caller's token runs out. */
void exec_output_append(struct exec_output *output, struct request *request, bool is_stderr,
                        const void *data, size_t size);

/* Replies with `outcome`, which it consumes, and "truncated", "stdout" and "stderr". The route has
 * to be one that streams. */
bool exec_output_reply(const struct exec_output *output, struct request *request, json_t *outcome,
                       bool is_base64, struct error *error);

void exec_output_free(struct exec_output *output);
