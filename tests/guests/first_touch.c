/* Once it is a restored copy, writes to each page of 32 MiB that it has not touched before. */
#include "tests/guests/runtime/guest.h"

enum { FIRST = 32 << 20, END = 64 << 20, PAGE = 4096 };

static void touch(void)
{
    for (uint64_t address = FIRST; address < END; address += PAGE)
        *(volatile uint8_t *)address = 1;
}

void guest_main(void)
{
    guest_await_copy("waiting");
    guest_call_user(touch);
    print("touched\n");
    for (;;)
        halt();
}
