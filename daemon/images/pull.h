/* Downloads that are checked, and that resume after they broke off. */
#pragma once

#include "daemon/service/service.h"

struct pull_request {
    struct service *service;
    struct caller *caller;
    json_t *options; /* with proxy and no_proxy */
    /* Gets the whole file, which is deleted afterwards. */
    bool (*use)(void *context, const char *path, struct error *error);
    void *context;
    long *status; /* gets that of the server's last answer; may be NULL */
};

/* `checksum` is a sum, the URL of a list of sums, or NULL. */
bool pull_file(const struct pull_request *request, const char *url, const char *checksum,
               struct error *error);

bool text_is_url(const char *text);
