/* How programs on this host reach the service. On Linux it is a socket that only its owner can use.
 * On Windows it is loopback TCP, with a token that a named pipe gives to those whom it knows. */
#pragma once

#include "host/files.h"

enum { HOST_TOKEN_SIZE = 128 };

struct host_client {
    char name[256];
    bool is_admin;
    void *identity; /* for host_identity_assume(); may be NULL */
};

struct host_local_calls {
    void *context;

    /* Takes over a connection that needs no token. */
    void (*adopt)(void *context, uv_os_sock_t connection);

    /* Serves callers with tokens on a loopback port of its choice. */
    bool (*listen)(void *context, int *port, struct error *error);

    /* Sets the client's identity to NULL if it takes ownership of it. */
    bool (*issue_token)(void *context, struct host_client *client, char token[HOST_TOKEN_SIZE],
                        struct error *error);
};

/* Serves on a thread, for as long as the process lasts. */
bool host_local_serve(const char *state_folder, const struct host_local_calls *calls,
                      struct error *error);

/* Both are empty where the address is BERTH_SOCKET_NAME in the state folder. */
struct host_local_address {
    char url[32], token[HOST_TOKEN_SIZE];
};

/* Fails with ERR_NO_LISTENER if none answers and the caller may start a daemon there. */
bool host_local_find(const char *state_folder, struct host_local_address *address,
                     struct error *error);
