/* Reports a panic through pvpanic. */
#include "tests/guests/runtime/guest.h"

void guest_main(void)
{
    print("panicking\n");
    outb(0x505, 1);
    for (;;)
        halt();
}
