#pragma once

/* How to let other machines reach a listener on that address or name. NULL for loopback, and on a
 * host that lets them unless it was told otherwise. */
const char *host_firewall_advice(const char *address);
