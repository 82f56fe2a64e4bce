/* Says whether it was promised an invariant TSC. */
#include "tests/guests/runtime/guest.h"

void guest_main(void)
{
    print("invariant TSC: %u\n", cpuid(0x80000007, 0).edx >> 8 & 1);
}
