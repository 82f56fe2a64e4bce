#include "vmm/memory_check.h"

static void check_thread(void *argument)
{
    struct memory_check *check = argument;
    check->intact = memory_verify(check->memory, &check->cancel, &check->error);
    check->finished = true;
    uv_async_send(check->wake);
}

bool memory_check_start(struct memory_check *check, const struct memory *memory, uv_async_t *wake,
                        struct error *error)
{
    *check = (struct memory_check){.memory = memory, .wake = wake};
    if (uv_thread_create(&check->thread, check_thread, check) == 0)
        return true;
    check->memory = NULL;
    return error_set(error, "out_of_resources", "the host cannot start another thread");
}

bool memory_check_wait(struct memory_check *check, struct error *error)
{
    if (check->memory)
        uv_thread_join(&check->thread);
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
