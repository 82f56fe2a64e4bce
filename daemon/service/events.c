#include "daemon/service/events.h"

#include <stdlib.h>
#include <uv.h>

#include "daemon/service/json_file.h"

struct events {
    uv_mutex_t lock;
    uv_cond_t published;
    uint64_t first, latest; /* `first` is the id before this daemon's first */
    json_t *ring[EVENTS_KEPT];
};

struct events *events_create(void)
{
    struct events *events = calloc(1, sizeof *events);
    uv_timeval64_t now;
    if (events && uv_gettimeofday(&now) == 0) {
        uv_mutex_init(&events->lock);
        uv_cond_init(&events->published);
        /* Ids start at the current time, so that they keep rising across restarts of the daemon. */
        events->first = events->latest = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_usec;
    }
    return events;
}

static json_t *event_create(const char *type)
{
    return json_pack("{ss so*}", "type", type, "time", time_text_at(wall_clock_now()));
}

void events_publish(struct events *events, const char *type, json_t *details)
{
    json_t *event = event_create(type);
    json_object_update_new(event, details);
    uv_mutex_lock(&events->lock);
    json_t **slot = &events->ring[++events->latest % EVENTS_KEPT];
    json_decref(*slot);
    *slot = event;
    uv_cond_broadcast(&events->published);
    uv_mutex_unlock(&events->lock);
}

uint64_t events_latest(struct events *events)
{
    uv_mutex_lock(&events->lock);
    uint64_t latest = events->latest;
    uv_mutex_unlock(&events->lock);
    return latest;
}

json_t *events_next(struct events *events, uint64_t *id, unsigned timeout_ms)
{
    uv_mutex_lock(&events->lock);
    if (*id == events->latest)
        (void)uv_cond_timedwait(&events->published, &events->lock, timeout_ms * UINT64_C(1000000));
    json_t *event = NULL;
    if (*id < events->first || *id > events->latest || events->latest - *id > EVENTS_KEPT) {
        event = event_create("gap");
        *id = events->latest;
    } else if (*id < events->latest) {
        event = json_incref(events->ring[++*id % EVENTS_KEPT]);
    }
    uv_mutex_unlock(&events->lock);
    return event;
}
