#include "vmm/memory/check.h"

/* The check waits, so that it does not compete with the guest's first command after a
 * restore. */
enum { DELAY_NS = 500000000 };

static void check_thread(void *argument)
{
    struct memory_check *check = argument;
    host_event_wait(check->skip_delay, check->start_time);
    check->intact = memory_verify(check->memory, &check->cancel, &check->error);
    check->finished = true;
    uv_async_send(check->wake);
}

bool memory_check_start(struct memory_check *check, const struct memory *memory, unsigned later_ms,
                        uv_async_t *wake, struct error *error)
{
    *check =
        (struct memory_check){.memory = memory,
                              .wake = wake,
                              .start_time = uv_hrtime() + DELAY_NS + later_ms * UINT64_C(1000000),
                              .skip_delay = host_event_create()};
    if (check->skip_delay && uv_thread_create(&check->thread, check_thread, check) == 0)
        return true;
    host_event_destroy(check->skip_delay);
    check->memory = NULL;
    return error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start another thread");
}

void memory_check_skip_delay(struct memory_check *check)
{
    if (check->memory)
        host_event_signal(check->skip_delay);
}

bool memory_check_wait(struct memory_check *check, struct error *error)
{
    memory_check_skip_delay(check);
    if (check->memory) {
        uv_thread_join(&check->thread);
        host_event_destroy(check->skip_delay);
    }
    check->memory = NULL;
    *error = check->error;
    return check->intact;
}

void memory_check_cancel(struct memory_check *check)
{
    struct error ignored;
    check->cancel = true;
    memory_check_wait(check, &ignored);
}
