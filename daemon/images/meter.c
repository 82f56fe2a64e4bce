#include "daemon/images/meter.h"

#include "common/text.h"

enum { REPORTS_PER_S = 5 };

bool meter_show(struct meter *meter, uint64_t done, struct error *error)
{
    if (uv_hrtime() < meter->next_time)
        return true;
    meter->next_time = uv_hrtime() + NS_PER_S / REPORTS_PER_S;
    done += meter->before;
    json_t *report = json_pack("{so sI sI}", "message", text_from(meter->message), "done",
                               (json_int_t)done, "total", (json_int_t)meter->total);
    return meter->caller->progress(meter->caller, report) || error_caller_gone(error);
}

static bool goes_on(struct block_watcher *watcher, uint64_t done, struct error *error)
{
    return meter_show((struct meter *)watcher, done, error);
}

struct meter meter_start(struct caller *caller, const char *message, uint64_t total)
{
    return (struct meter){{goes_on}, caller, message, .total = total};
}
