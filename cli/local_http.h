/* HTTP on the local socket, without libcurl, which takes longer to load than most calls take. */
#pragma once

#include "host/channel.h"

struct local_reply {
    /* Gets the body piece by piece. False ends the call. */
    bool (*receive)(void *context, long status, const char *data, size_t size);
    void *context;
    long status; /* 0 until a reply has begun */
};

/* Sends a whole request and reads its reply. False if that is cut off, malformed or not taken. */
bool local_http_exchange(uv_file connection, const char *request, size_t size,
                         struct local_reply *reply);
