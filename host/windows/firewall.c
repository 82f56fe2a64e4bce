#include "host/firewall.h"

#include <string.h>

/* Windows asks the user about a program that listens, but never about a service. */
const char *host_firewall_advice(const char *address)
{
    if (strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0 ||
        strcasecmp(address, "localhost") == 0)
        return NULL;
    return "Windows' firewall keeps other machines out until an administrator runs: netsh "
           "advfirewall firewall add rule name=Berth dir=in action=allow "
           "program=\"C:\\Program Files\\Berth\\bin\\berthd.exe\"";
}
