#include "devices/net/refusals.h"

#include <stdbool.h>
#include <string.h>
#include <uv.h>

#define RECENT_NS UINT64_C(10000000000)

static bool refusal_repeats(const struct refusal *one, const struct refusal *other)
{
    return one->port == other->port && !strcmp(one->protocol, other->protocol) &&
           !strcmp(one->address, other->address) && !strcmp(one->name, other->name);
}

void refusals_add(struct refusals *refusals, const struct refusal *refusal)
{
    if (strcmp(refusal->protocol, "dns") == 0)
        refusals->names++;
    else
        refusals->connections++;
    uint64_t now = uv_hrtime();
    struct refusal *oldest = &refusals->latest[refusals->listed % REFUSALS_LISTED];
    for (unsigned i = 0; i < REFUSALS_LISTED && i < refusals->listed; i++) {
        const struct refusal *earlier = &refusals->latest[i];
        bool is_recent = now - earlier->time_ns < RECENT_NS;
        if (is_recent && (earlier == oldest || refusal_repeats(earlier, refusal)))
            return;
    }
    *oldest = *refusal;
    oldest->time_ns = now;
    refusals->listed++;
    if (refusals->on_listed)
        refusals->on_listed(refusals->context);
}
