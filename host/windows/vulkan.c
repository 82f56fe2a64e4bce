#include "host/vulkan.h"

const char *host_vulkan_loader(void)
{
    return "vulkan-1.dll";
}

/* Windows lets every account open a card. */
bool host_vulkan_reaches_cards(struct error *why_not)
{
    (void)why_not;
    return true;
}
