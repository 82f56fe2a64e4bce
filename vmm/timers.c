#include "vmm/timers.h"

#include <assert.h>
#include <stdatomic.h>

#include "host/event.h"

uint64_t timers_now(struct timers *timers)
{
    uint64_t frozen_at = timers->frozen_at;
    return frozen_at == BOARD_NEVER ? uv_hrtime() - timers->origin : frozen_at;
}

void timers_freeze_clock(struct timers *timers, uint64_t now_ns)
{
    timers->frozen_at = now_ns;
}

void timers_run_clock(struct timers *timers)
{
    timers->origin = uv_hrtime() - timers->frozen_at;
    timers->frozen_at = BOARD_NEVER;
}

static void run_due(struct timers *timers)
{
    uint64_t now = timers_now(timers);
    for (unsigned i = 0; i < timers->count; i++) {
        struct board_timer *timer = &timers->list[i];
        uint64_t deadline = timer->deadline;
        if (deadline <= now &&
            atomic_compare_exchange_strong(&timer->deadline, &deadline, BOARD_NEVER))
            timer->expired(timer->device);
    }
}

/* A deadline set behind the scan finds `wake_at` at never, or at the result, and signals. */
static uint64_t plan_wake(struct timers *timers)
{
    uint64_t first = BOARD_NEVER;
    timers->wake_at = BOARD_NEVER;
    for (unsigned i = 0; i < timers->count; i++) {
        uint64_t deadline = timers->list[i].deadline;
        first = deadline < first ? deadline : first;
    }
    timers->wake_at = first;
    uint64_t now = timers_now(timers), host_now = uv_hrtime();
    uint64_t delay = first > now ? first - now : 0;
    return delay > INT64_MAX / 2 ? HOST_NEVER : host_now + delay;
}

static void timers_thread(void *argument)
{
    struct timers *timers = argument;
    host_thread_want_precise_timers();
    uv_mutex_lock(&timers->lock);
    while (!timers->ending) {
        uint64_t wake = HOST_NEVER;
        timers->wake_at = 0;
        if (timers->enabled) {
            run_due(timers);
            wake = plan_wake(timers);
        }
        uv_mutex_unlock(&timers->lock);
        host_event_wait(timers->wake, wake);
        uv_mutex_lock(&timers->lock);
    }
    uv_mutex_unlock(&timers->lock);
}

bool timers_start(struct timers *timers, struct error *error)
{
    timers->wake = host_event_create();
    if (timers->wake && uv_mutex_init(&timers->lock) == 0) {
        if (uv_thread_create(&timers->thread, timers_thread, timers) == 0)
            return true;
        uv_mutex_destroy(&timers->lock);
    }
    host_event_destroy(timers->wake);
    timers->wake = NULL;
    return error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start the timer thread");
}

void timers_stop(struct timers *timers)
{
    if (!timers->wake)
        return;
    uv_mutex_lock(&timers->lock);
    timers->ending = true;
    uv_mutex_unlock(&timers->lock);
    host_event_signal(timers->wake);
    uv_thread_join(&timers->thread);
    uv_mutex_destroy(&timers->lock);
    host_event_destroy(timers->wake);
    timers->wake = NULL;
}

void timers_enable(struct timers *timers, bool enabled)
{
    uv_mutex_lock(&timers->lock);
    timers->enabled = enabled;
    uv_mutex_unlock(&timers->lock);
    host_event_signal(timers->wake);
}

struct board_timer *timers_add(struct timers *timers, void (*expired)(void *device), void *device)
{
    assert(timers->count < TIMERS_MAX);
    struct board_timer *timer = &timers->list[timers->count++];
    *timer = (struct board_timer){BOARD_NEVER, timers, expired, device};
    return timer;
}

void timers_set(struct board_timer *timer, uint64_t deadline_ns)
{
    timer->deadline = deadline_ns;
    if (deadline_ns < timer->timers->wake_at)
        host_event_signal(timer->timers->wake);
}
