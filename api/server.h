/* The HTTP server on the state folder's socket. It lasts as long as the process. */
#pragma once

#include "daemon/service.h"

struct server {
    struct service *service;
    struct path socket;
    struct MHD_Daemon *http;
    struct host_listener *listener;
    uv_thread_t acceptor;
};

bool server_start(struct server *server, struct service *service, struct error *error);
