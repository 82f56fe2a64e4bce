#include "api/server.h"

#include "api/handlers.h"
#include "common/text.h"

bool server_start(struct server *server, struct service *service, struct error *error)
{
    if (!server_open(server, service, api_routes, error))
        return false;
    const char *address = text_member(service->configuration, "listen", NULL);
    if (address && !server_listen_tcp(server, address, true, &(int){0}, error))
        return false;
    return server_listen_local(server, error);
}
