/* The parts of a machine that follow from its profile or its UUID, unless they are given. */
#include <stdlib.h>
#include <xxhash.h>

#include "devices/bytes.h"
#include "vmm/config.h"

enum { MULTICAST = 1, LOCALLY_ADMINISTERED = 2 };

bool machine_has_local_time(const struct machine_config *config)
{
    return *config->rtc ? strcmp(config->rtc, "local") == 0
                        : profile_named(config->profile) == PROFILE_WINDOWS;
}

bool machine_has_e1000(const struct machine_config *config)
{
    return *config->nic ? strcmp(config->nic, "e1000") == 0
                        : profile_named(config->profile) != PROFILE_LINUX;
}

bool machine_mac_parse(const char *text, uint8_t mac[static MACHINE_MAC_SIZE])
{
    for (unsigned i = 0; i < MACHINE_MAC_SIZE; i++, text += 3) {
        if (strspn(text, "0123456789abcdefABCDEF") != 2 ||
            text[2] != (i + 1 < MACHINE_MAC_SIZE ? ':' : '\0'))
            return false;
        mac[i] = (uint8_t)strtoul(text, NULL, 16);
    }
    return !(mac[0] & MULTICAST) && !bytes_are_zero(mac, MACHINE_MAC_SIZE);
}

void machine_config_mac(const struct machine_config *config, uint8_t mac[static MACHINE_MAC_SIZE])
{
    if (machine_mac_parse(config->mac, mac))
        return;
    mac[0] = LOCALLY_ADMINISTERED;
    bytes_store(mac + 1, MACHINE_MAC_SIZE - 1, XXH64(config->uuid, strlen(config->uuid), 0));
}
