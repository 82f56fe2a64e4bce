/* Resets the machine through the chipset. */
#include "tests/guests/runtime/guest.h"

void guest_main(void)
{
    print("rebooting\n");
    outb(0xcf9, 6);
    for (;;)
        halt();
}
