#include "tests/unit/support/fake_board.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void device_fields(void *object, struct state *state)
{
    struct device *device = object;
    device->ops->state(device, state);
}

static uint8_t *device_bytes(struct device *device, size_t *size)
{
    struct error error;
    uint8_t *bytes = state_save(device_fields, device, size, &error);
    if (!bytes)
        fail_msg("%s", error.message);
    return bytes;
}

uint8_t *fake_device_save(struct device *device, size_t *size)
{
    if (device->ops->pause)
        device->ops->pause(device);
    return device_bytes(device, size);
}

bool fake_device_load(struct device *device, const uint8_t *bytes, size_t size, struct error *error)
{
    if (!state_load(device_fields, device, bytes, size, error))
        return false;
    if (device->ops->resume)
        device->ops->resume(device);
    return true;
}

void fake_device_round_trip(struct device *from, struct device *to)
{
    size_t size, size_again;
    struct error error;
    uint8_t *bytes = fake_device_save(from, &size);
    if (!state_load(device_fields, to, bytes, size, &error))
        fail_msg("%s", error.message);
    uint8_t *again = device_bytes(to, &size_again);
    assert_int_equal(size_again, size);
    assert_memory_equal(again, bytes, size);
    free(again);
    free(bytes);
    if (to->ops->resume)
        to->ops->resume(to);
}
