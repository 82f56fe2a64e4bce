/* Serves the API's routes. */
#pragma once

#include "api/http/server.h"

/* Listens locally, and where the configuration says. */
bool server_start(struct server *server, struct service *service, struct error *error);
