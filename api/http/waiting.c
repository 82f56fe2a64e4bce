#include "api/http/waiting.h"

void waiting_init(struct waiting *waiting)
{
    uv_mutex_init(&waiting->lock);
    waiting->sockets = json_object();
}

void waiting_note(struct waiting *waiting, uv_os_sock_t socket, bool waits)
{
    const char *key = (const char *)&socket;
    uv_mutex_lock(&waiting->lock);
    if (waits)
        json_object_setn_new_nocheck(waiting->sockets, key, sizeof socket, json_true());
    else
        json_object_deln(waiting->sockets, key, sizeof socket);
    uv_mutex_unlock(&waiting->lock);
}

bool waiting_includes(struct waiting *waiting, uv_os_sock_t socket)
{
    uv_mutex_lock(&waiting->lock);
    bool waits = json_object_getn(waiting->sockets, (const char *)&socket, sizeof socket);
    uv_mutex_unlock(&waiting->lock);
    return waits;
}
