#include "host/firewall.h"
#include "cli/command.h"
#include "common/text.h"

void firewall_warn(const struct invocation *invocation)
{
    if (client_is_remote(invocation->client))
        return;
    json_t *forwards = json_object_get(invocation->settings, "publish");
    const char *advice = NULL;
    for (size_t i = 0; !advice && i < json_array_size(forwards); i++) {
        const char *address = text_member(json_array_get(forwards, i), "host_address", "");
        advice = *address ? host_firewall_advice(address) : NULL;
    }
    if (advice)
        fprintf(stderr, "berth: note: %s\n", advice);
}
