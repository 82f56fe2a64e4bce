/* HTTP upgrades. libcurl makes them only for WebSocket, and would read ahead into the stream. */
#include <stdlib.h>
#include <string.h>

#include "cli/client.h"
#include "host/channel.h"

enum { HEAD_LIMIT = 4096, PROBLEM_LIMIT = 8192 };

static bool request_send(uv_file connection, const char *authorization, const char *path,
                         const char *protocol, struct error *error)
{
    json_t *request = json_sprintf("GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
                                   "Upgrade: %s\r\n%s%s\r\n",
                                   path, protocol, authorization, *authorization ? "\r\n" : "");
    bool ok = host_channel_send(connection, json_string_value(request), json_string_length(request),
                                NULL, error);
    json_decref(request);
    return ok;
}

static bool reply_receive(uv_file connection, struct error *error)
{
    char head[HEAD_LIMIT] = "";
    for (size_t size = 0; size < 4 || strcmp(head + size - 4, "\r\n\r\n") != 0; size++) {
        if (size == sizeof head - 1 || host_channel_read(connection, head + size, 1) != 1)
            return error_set(error, ERR_NO_SERVICE, "lost the connection to the service");
    }
    if (strncmp(head, "HTTP/1.1 101", strlen("HTTP/1.1 101")) == 0)
        return true;
    static const char length_header[] = "Content-Length:";
    const char *length = strstr(head, length_header);
    size_t size = length ? strtoul(length + strlen(length_header), NULL, 10) : 0;
    char body[PROBLEM_LIMIT];
    json_t *problem = NULL;
    if (size <= sizeof body && host_channel_receive(connection, body, size, NULL, 0, error))
        problem = json_loadb(body, size, 0, NULL);
    client_take_problem(problem, error);
    json_decref(problem);
    return false;
}

static uv_file tunnel_attempt(struct client *client, const char *path, const char *protocol,
                              struct error *error)
{
    uv_file connection = client_connect(client, error);
    if (connection >= 0 &&
        request_send(connection, client->remote.authorization, path, protocol, error) &&
        reply_receive(connection, error))
        return connection;
    file_close(connection);
    return -1;
}

/* Nothing has been asked of the guest yet, so it is safe to try again. */
uv_file client_open_tunnel(struct client *client, const char *path, const char *protocol,
                           struct error *error)
{
    struct outage outage = {0};
    uv_file tunnel;
    while ((tunnel = tunnel_attempt(client, path, protocol, error)) < 0 && client->retries &&
           client_await_service(client, &outage, error))
        continue;
    return tunnel;
}
