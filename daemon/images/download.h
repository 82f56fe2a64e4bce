/* Files from HTTP and HTTPS servers. */
#pragma once

#include "daemon/service/service.h"

struct download_options {
    const char *proxy, *no_proxy; /* NULL leaves it to the daemon's environment */
    struct caller *caller;        /* gets the progress, and stops the download by leaving */
};

/* Completes `file`, which holds nothing or what an earlier call left. `version_path` is a small
 * file that remembers which version of the server's file that was. */
bool download_file(const char *url, uv_file file, const char *version_path,
                   const struct download_options *options, struct error *error);

/* Up to 1 MiB of text, for free(), or NULL. */
char *download_text(const char *url, const struct download_options *options, struct error *error);
