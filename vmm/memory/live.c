/* Each round copies what the guest wrote during the last. When the rounds stop shrinking, the vCPUs
 * are throttled, harder each time; when that is not enough, the pages go to the host's memory
 * instead of its disk. So the number of rounds is bounded, whatever the guest and the disk do. */
#include "vmm/memory/live.h"

enum { MAX_THROTTLE = 3, THROTTLE_PERIOD_NS = 10000000, SPARE_PAGES = 4 * MEMORY_LIVE_LAST_PAGES };

/* The limit of the staging buffer. Further pages go to the disk, which makes the pause
 * longer. */
enum { MAX_STAGE_PAGES = (2U << 30) / HOST_PAGE_SIZE };

/* The waits are limited, because a busy disk always has requests in flight. */
enum { MAX_DISK_WAITS = 3 };

static void throttle_thread(void *argument)
{
    struct memory_live *live = argument;
    host_thread_want_precise_timers();
    uint64_t run;
    do {
        run = THROTTLE_PERIOD_NS >> 2 * live->throttle;
        vcpus_hold(live->vcpus, THROTTLE_PERIOD_NS - run);
    } while (!host_event_wait(live->release, uv_hrtime() + run));
}

static bool throttle_harder(struct memory_live *live, struct error *error)
{
    if (live->throttle++ > 0)
        return true;
    live->release = host_event_create();
    if (live->release && uv_thread_create(&live->throttler, throttle_thread, live) == 0)
        return true;
    host_event_destroy(live->release);
    live->release = NULL;
    return error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start another thread");
}

void memory_live_end(struct memory_live *live)
{
    if (!live->release)
        return;
    host_event_signal(live->release);
    uv_thread_join(&live->throttler);
    host_event_destroy(live->release);
    live->release = NULL;
}

/* These reads race with devices' writes on purpose: the next round copies such pages again. A
 * suppression would not do, as ThreadSanitizer loses the stack of a thread that reads this much. */
static bool copy_while_written(struct memory_save *save, struct error *error)
{
#ifdef __SANITIZE_THREAD__
    void AnnotateIgnoreReadsBegin(const char *file, int line);
    void AnnotateIgnoreReadsEnd(const char *file, int line);
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
#endif
    bool ok = memory_save_copy(save, error);
#ifdef __SANITIZE_THREAD__
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
#endif
    return ok;
}

static bool copy_until_little_is_left(struct memory_live *live, struct error *error)
{
    struct memory_save *save = live->save;
    for (uint64_t before = UINT64_MAX;;) {
        if (!memory_history_collect(live->history, &save->wanted, error))
            return false;
        uint64_t count = page_set_count(&save->wanted);
        bool shrinks = count < before / 3 * 2;
        if (count <= MEMORY_LIVE_LAST_PAGES || (!shrinks && save->stage.in_use))
            return true;
        if (!shrinks && live->throttle < MAX_THROTTLE) {
            if (!throttle_harder(live, error))
                return false;
        } else if (!shrinks) {
            uint64_t room = count + count / 2 + SPARE_PAGES;
            if (!memory_save_reserve(save, room < MAX_STAGE_PAGES ? room : MAX_STAGE_PAGES, error))
                return false;
            save->stage.in_use = true;
            before = UINT64_MAX;
            continue;
        }
        before = count;
        live->pages_wanted += count;
        if (!copy_while_written(save, error))
            return false;
    }
}

/* The pause waits for the guest's disk requests, and a flush can spend seconds behind the copy's
 * own writes. So those are awaited first, while the guest runs. */
bool memory_live_copy(struct memory_live *live, struct error *error)
{
    struct memory_save *save = live->save;
    save->layer.needs_rehash = true;
    if (!memory_save_reserve(save, SPARE_PAGES, error))
        return false;
    unsigned waits = 0;
    do {
        if (!copy_until_little_is_left(live, error))
            return false;
    } while (waits++ < MAX_DISK_WAITS && disks_await_earlier(live->disks));
    save->stage.in_use = true;
    return true;
}
