/* Connects the listener for programs on this host to the server. */
#include "host/local.h"

#include <microhttpd.h>
#include <stdio.h>

#include "api/http/server.h"
#include "host/state_folder.h"

_Static_assert((int)TOKEN_SECRET_SIZE <= (int)HOST_TOKEN_SIZE, "a local token has to fit");

static void connection_adopt(void *context, uv_os_sock_t connection)
{
    const struct server *server = context;
    struct sockaddr local = {.sa_family = AF_UNIX};
    MHD_add_connection(server->local.http, connection, &local, sizeof local); /* closes it */
}

static bool loopback_listen(void *context, int *port, struct error *error)
{
    struct server *server = context;
    if (!server_listen_tcp(server, "127.0.0.1:0", false, port, error))
        return false;
    snprintf(server->local_address.text, PATH_LIMIT, "http://127.0.0.1:%d", *port);
    return true;
}

static bool token_issue(void *context, struct host_client *client, char token[HOST_TOKEN_SIZE],
                        struct error *error)
{
    struct server *server = context;
    struct principal principal = {client->is_admin ? ROLE_ADMIN : ROLE_OPERATOR,
                                  .identity = client->identity};
    snprintf(principal.name, sizeof principal.name, "%s", client->name);
    bool is_new = false, ok = token_issue_local(&server->tokens, &principal, token, &is_new, error);
    if (is_new)
        client->identity = NULL;
    return ok;
}

bool server_listen_local(struct server *server, struct error *error)
{
    const char *folder = server->service->folder.text;
    struct host_local_calls calls = {server, connection_adopt, loopback_listen, token_issue};
    server->local_address = server->socket = path_join(folder, BERTH_SOCKET_NAME);
    return host_local_serve(folder, &calls, error);
}
