/* Measures the first write to a page that nothing has touched. It needs 64 MiB. */
#include "tests/guests/runtime/guest.h"

enum { FIRST = 32 << 20, PAGE = 4096, PAGES = 4096 };

static struct kvmclock clock;

static void touch(void)
{
    for (uint64_t page = 0; page < PAGES; page++)
        *(volatile uint8_t *)(FIRST + page * PAGE) = 1;
}

void guest_main(void)
{
    kvmclock_start(&clock);
    uint64_t start = kvmclock_ns(&clock);
    guest_call_user(touch);
    print("first_touch_ns %u\n", (kvmclock_ns(&clock) - start + PAGES - 1) / PAGES);
}
