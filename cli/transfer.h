/* A file on its way to or from the service, with its progress shown on a terminal. */
#pragma once

#include "host/files.h"

struct transfer {
    const char *name, *verb;
    uv_file file;
    bool has_holes; /* zeros are not written, and the owner sets the size at the end */
    int64_t done, shown;
};

/* A call's `receive` and `send`, with a transfer as the context. */
bool transfer_write(void *context, const char *data, size_t size, struct error *error);
int64_t transfer_read(void *context, char *data, size_t size, struct error *error);

void transfer_end(const struct transfer *transfer); /* clears the progress */
