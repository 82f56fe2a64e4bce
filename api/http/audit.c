/* Counts each call for the metrics, and writes a line to the log for each change. */
#include <string.h>

#include "api/http/exchange.h"
#include "common/text.h"
#include "daemon/service/events.h"
#include "daemon/service/json_file.h"
#include "daemon/service/log.h"

enum { PATH_SHOWN = 256 };

static json_t *address_of(struct exchange *exchange)
{
    char text[INET6_ADDRSTRLEN];
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    if (!exchange->listener->needs_token || uv_ip_name(info->client_addr, text, sizeof text) != 0)
        return NULL;
    return json_string(text);
}

/* Only the name's value is logged, since commands, variables and user data may hold secrets. */
static json_t *change_describe(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    json_t *fields = NULL;
    if (exchange->route->checks_body && request->body && !exchange->failure) {
        fields = json_array();
        for (void *at = json_object_iter(request->body); at;
             at = json_object_iter_next(request->body, at))
            json_array_append_new(fields, json_string(json_object_iter_key(at)));
    }
    const char *name = text_member(request->body, "name", NULL);
    bool has_made_many = exchange->route->makes_many && !exchange->failure;
    json_t *names = has_made_many ? json_object_get(request->body, "names") : NULL;
    return json_pack("{so ss so so* sO* so* si ss*}", "by", text_from(request->principal.name),
                     "method", exchange->route->method, "path",
                     text_from_bytes(exchange->path, strnlen(exchange->path, PATH_SHOWN)), "name",
                     name ? text_from_bytes(name, strnlen(name, NAME_LIMIT)) : NULL, "names", names,
                     "fields", fields, "status", (int)exchange->status, "error", exchange->failure);
}

static void change_log(struct exchange *exchange, json_t *change)
{
    struct server *server = exchange->request.server;
    json_t *line = json_pack("{so* so*}", "time", time_text_at(wall_clock_now()), "from",
                             address_of(exchange));
    json_object_update(line, change);
    uv_mutex_lock(&server->change_log_lock);
    log_append(server->service, SERVER_CHANGE_LOG, line);
    uv_mutex_unlock(&server->change_log_lock);
    json_decref(line);
}

void exchange_audit(struct exchange *exchange)
{
    struct server *server = exchange->request.server;
    const struct route *route = exchange->route;
    if (!route) {
        server->refusals += exchange->status == MHD_HTTP_UNAUTHORIZED;
        return;
    }
    size_t index = (size_t)(route - server->routes), class = exchange->status / 100 - 1;
    if (index < SERVER_MAX_ROUTES && class < STATUS_CLASSES) {
        server->replies[index][class]++;
        server->microseconds[index] += (uv_hrtime() - exchange->start_time) / 1000;
    }
    if (route_role(route) == ROLE_READ_ONLY)
        return;
    json_t *change = change_describe(exchange);
    change_log(exchange, change);
    if (!exchange->failure && route_role(route) == ROLE_OPERATOR &&
        strcmp(route->method, "GET") != 0)
        events_publish(server->service->events, "change", json_incref(change));
    json_decref(change);
}
