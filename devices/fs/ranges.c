#include "devices/fs/ranges.h"

#include <stdlib.h>

#include "devices/bytes.h"

static void ranges_append(struct host_locks *locks, struct host_lock range)
{
    if (range.type == HOST_LOCK_NONE)
        return;
    struct host_lock *last = locks->count ? &locks->ranges[locks->count - 1] : NULL;
    if (last && last->type == range.type && last->last + 1 == range.first)
        last->last = range.last;
    else
        locks->ranges[locks->count++] = range;
}

bool ranges_apply(const struct host_locks *before, struct host_lock change,
                  struct host_locks *after)
{
    /* At most one range is cut in two. */
    *after = (struct host_locks){malloc((before->count + 2) * sizeof change), 0};
    if (!after->ranges)
        return false;
    for (unsigned i = 0; i < before->count && before->ranges[i].first < change.first; i++) {
        struct host_lock range = before->ranges[i];
        range.last = min_u64(range.last, change.first - 1);
        ranges_append(after, range);
    }
    ranges_append(after, change);
    for (unsigned i = 0; i < before->count; i++) {
        struct host_lock range = before->ranges[i];
        range.first = max_u64(range.first, change.last + 1);
        if (range.last > change.last)
            ranges_append(after, range);
    }
    return true;
}

bool ranges_are_valid(const struct host_locks *locks)
{
    for (unsigned i = 0; i < locks->count; i++) {
        const struct host_lock *range = &locks->ranges[i];
        if (range->type >= HOST_LOCK_NONE || range->first > range->last ||
            range->last > INT64_MAX || (i && range->first <= range[-1].last))
            return false;
    }
    return true;
}
