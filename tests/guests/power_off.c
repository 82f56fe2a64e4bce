/* Says one line and powers off. */
#include "tests/guests/runtime/guest.h"

void guest_main(void)
{
    print("powering off\n");
}
