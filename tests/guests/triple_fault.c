/* Takes an exception with no table of handlers. */
#include "tests/guests/runtime/guest.h"

void guest_main(void)
{
    static const uint8_t empty_table[10];
    print("faulting\n");
    __asm__ volatile("lidt %0; ud2" : : "m"(empty_table));
}
