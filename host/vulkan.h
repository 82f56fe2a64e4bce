#pragma once

#include "common/error.h"

/* The file name of the system's Vulkan loader, for uv_dlopen(). */
const char *host_vulkan_loader(void);

/* False if the host has a card that this process cannot open. Drivers skip those silently. */
bool host_vulkan_reaches_cards(struct error *why_not);
