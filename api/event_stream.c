/* GET /v1/events, as server-sent events. */
#include <stdlib.h>

#include "api/handlers.h"
#include "daemon/service/events.h"

enum { HANG_UP_CHECK_MS = 500, HEARTBEAT_CHECKS = 30 };

static bool text_send(struct request *request, json_t *text)
{
    bool ok = text && reply_write(request, json_string_value(text), json_string_length(text));
    json_decref(text);
    return ok;
}

static bool event_send(struct request *request, uint64_t id, json_t *event)
{
    char *data = json_dumps(event, JSON_COMPACT);
    json_decref(event);
    bool ok = data && text_send(request, json_sprintf("id: %llu\ndata: %s\n\n",
                                                      (unsigned long long)id, data));
    free(data);
    return ok;
}

bool handle_events(struct request *request, struct error *error)
{
    (void)error;
    struct events *events = request->service->events;
    const char *seen = request_header(request, "Last-Event-ID");
    uint64_t id = *seen ? strtoull(seen, NULL, 10) : events_latest(events);
    reply_begin(request, "text/event-stream");
    bool is_heard = text_send(request, json_string(": listening\n\n"));
    for (unsigned quiet = 0; is_heard && !request->caller.is_gone(&request->caller);) {
        json_t *event = events_next(events, &id, HANG_UP_CHECK_MS);
        if (event)
            is_heard = event_send(request, id, event);
        else if (++quiet % HEARTBEAT_CHECKS == 0) /* keeps proxies from closing it */
            is_heard = text_send(request, json_string(":\n\n"));
    }
    return true;
}
