#include "host/firewall.h"

#include <stddef.h>

const char *host_firewall_advice(const char *address)
{
    (void)address;
    return NULL;
}
