#include "devices/gpu/driver.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/memory_types.h"
#include "host/vulkan.h"

enum { MAX_FAMILIES = 32 };

const char *gpu_kind_name(enum gpu_kind kind)
{
    static const char *const names[] = {"discrete", "integrated", "virtual", "other", "software"};
    return names[kind];
}

static enum gpu_kind kind_of(VkPhysicalDeviceType type)
{
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return GPU_DISCRETE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return GPU_INTEGRATED;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: return GPU_VIRTUAL;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return GPU_SOFTWARE;
    default: return GPU_OTHER;
    }
}

VkExtensionProperties *gpu_driver_extensions(const struct gpu_driver *vk, VkPhysicalDevice physical)
{
    uint32_t count = 0;
    vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *list = calloc(count + 1, sizeof *list);
    if (list && vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, list) >= 0)
        return list;
    free(list);
    return NULL;
}

uint32_t gpu_extension_version(const VkExtensionProperties *list, const char *name)
{
    while (*list->extensionName && strcmp(list->extensionName, name) != 0)
        list++;
    return list->specVersion;
}

/* One without graphics, if there is one, keeps long jobs out of the desktop's way. */
uint32_t gpu_driver_family(const struct gpu_driver *vk, VkPhysicalDevice physical,
                           VkQueueFamilyProperties *properties)
{
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES, best = UINT32_MAX;
    vk->GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT))
            continue;
        if (best == UINT32_MAX ||
            families[best].queueFlags & ~families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) {
            best = i;
            *properties = families[i];
        }
    }
    return best;
}

static struct gpu_card card_describe(const struct gpu_driver *vk, VkPhysicalDevice physical)
{
    VkPhysicalDeviceDriverProperties driver = {.sType =
                                                   GPU_TYPE(PHYSICAL_DEVICE_DRIVER_PROPERTIES)};
    VkPhysicalDeviceProperties2 all = {GPU_TYPE(PHYSICAL_DEVICE_PROPERTIES_2), &driver, {0}};
    VkPhysicalDeviceMemoryProperties memory;
    VkQueueFamilyProperties family;
    vk->GetPhysicalDeviceProperties(physical, &all.properties);
    vk->GetPhysicalDeviceMemoryProperties(physical, &memory);
    struct gpu_card card = {.kind = kind_of(all.properties.deviceType)};
    if (all.properties.apiVersion < VK_API_VERSION_1_2)
        card.unusable = "its driver is older than Vulkan 1.2";
    else if (gpu_driver_family(vk, physical, &family) == UINT32_MAX)
        card.unusable = "it cannot run compute work";
    else
        vk->GetPhysicalDeviceProperties2(physical, &all);
    snprintf(card.name, sizeof card.name, "%s", all.properties.deviceName);
    snprintf(card.driver, sizeof card.driver, "%s %s", driver.driverName, driver.driverInfo);
    for (uint32_t i = 0; i < memory.memoryHeapCount; i++)
        if (memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            card.memory = max_u64(card.memory, memory.memoryHeaps[i].size);
    if (!card.unusable)
        gpu_card_read_memory(&card, vk, physical, driver.driverID);
    return card;
}

/* Vulkan does not tell a card's speed, so among those of one kind its memory stands for it. */
static bool is_faster(const struct gpu_card *a, const struct gpu_card *b)
{
    return a->kind != b->kind ? a->kind < b->kind : a->memory > b->memory;
}

static bool cards_find(struct gpu_driver *vk, struct error *error)
{
    VkPhysicalDevice found[GPU_MAX_CARDS];
    uint32_t count = GPU_MAX_CARDS;
    if (vk->EnumeratePhysicalDevices(vk->instance, &count, found) < 0 || !count)
        return error_set(error, ERR_GPU_UNAVAILABLE,
                         "the host's Vulkan drivers find no GPU: install your card's driver, and "
                         "check that this user may use the card");
    for (uint32_t i = 0; i < count; i++) {
        struct gpu_card card = card_describe(vk, found[i]);
        unsigned at = vk->cards.count++;
        for (; at > 0 && is_faster(&card, &vk->cards.cards[at - 1]); at--) {
            vk->cards.cards[at] = vk->cards.cards[at - 1];
            vk->physicals[at] = vk->physicals[at - 1];
        }
        vk->cards.cards[at] = card;
        vk->physicals[at] = found[i];
    }
    return true;
}

static bool instance_create(struct gpu_driver *vk, PFN_vkGetInstanceProcAddr find,
                            struct error *error)
{
    VkApplicationInfo application = {.sType = GPU_TYPE(APPLICATION_INFO),
                                     .pApplicationName = "Berth",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = GPU_TYPE(INSTANCE_CREATE_INFO),
                                 .pApplicationInfo = &application};
    VkResult result =
        ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &vk->instance);
    if (result != VK_SUCCESS) {
        vk->instance = NULL;
        return error_set(error, ERR_GPU_UNAVAILABLE,
                         "the host has no working Vulkan driver (error %d): install your card's",
                         result);
    }
    bool complete = true;
#define LOAD(name) complete &= (vk->name = (PFN_vk##name)find(vk->instance, "vk" #name)) != NULL;
    GPU_DRIVER_FUNCTIONS(LOAD)
#define LOAD_OPTIONAL(member, name) vk->member = (PFN_vk##name)find(vk->instance, "vk" #name)
    LOAD_OPTIONAL(GetCooperativeMatrixProperties, GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
    LOAD_OPTIONAL(GetFlexibleDimensions,
                  GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV);
    LOAD_OPTIONAL(GetMemoryFd, GetMemoryFdKHR);
    LOAD_OPTIONAL(GetMemoryHostPointerProperties, GetMemoryHostPointerPropertiesEXT);
    return complete || error_set(error, ERR_GPU_UNAVAILABLE,
                                 "the host's Vulkan loader is older than Vulkan 1.2: update it");
}

bool gpu_driver_open(struct gpu_driver *vk, struct error *error)
{
    void *find;
    *vk = (struct gpu_driver){0};
    if (uv_dlopen(host_vulkan_loader(), &vk->library) ||
        uv_dlsym(&vk->library, "vkGetInstanceProcAddr", &find))
        error_set(error, ERR_GPU_UNAVAILABLE,
                  "cannot load Vulkan (%s): install your card's driver and the Vulkan loader",
                  uv_dlerror(&vk->library));
    else if (instance_create(vk, (PFN_vkGetInstanceProcAddr)find, error) && cards_find(vk, error))
        return true;
    gpu_driver_close(vk);
    return false;
}

void gpu_driver_close(struct gpu_driver *vk)
{
    if (vk->instance)
        vk->DestroyInstance(vk->instance, NULL);
    uv_dlclose(&vk->library);
}

bool gpu_cards_list(struct gpu_cards *cards, struct error *error)
{
    struct gpu_driver vk;
    if (!gpu_driver_open(&vk, error))
        return false;
    *cards = vk.cards;
    gpu_driver_close(&vk);
    return true;
}

static bool contains(const char *name, const char *part)
{
    for (; *name; name++) {
        size_t i = 0;
        while (part[i] && tolower((uint8_t)name[i]) == tolower((uint8_t)part[i]))
            i++;
        if (!part[i])
            return true;
    }
    return false;
}

static bool is_chosen(const struct gpu_cards *cards, unsigned index, const char *choice)
{
    size_t digits = strspn(choice, "0123456789");
    if (!*choice)
        return !cards->cards[index].unusable;
    /* A longer number, such as 4090, is part of a name. */
    if (digits <= 2 && !choice[digits])
        return strtoul(choice, NULL, 10) == index;
    return contains(cards->cards[index].name, choice);
}

bool gpu_cards_choose(const struct gpu_cards *cards, const char *choice, unsigned *index,
                      struct error *error)
{
    char names[sizeof error->message] = "";
    choice = choice ? choice : "";
    for (*index = 0; *index < cards->count; ++*index) {
        const struct gpu_card *card = &cards->cards[*index];
        if (is_chosen(cards, *index, choice))
            return !card->unusable || error_set(error, ERR_GPU_UNAVAILABLE, "cannot use %s: %s",
                                                card->name, card->unusable);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%u is %s%s%s", used ? "; " : "", *index,
                 card->name, card->unusable ? ", but " : "", card->unusable ? card->unusable : "");
    }
    if (!*choice)
        return error_set(error, ERR_GPU_UNAVAILABLE, "the host has no usable GPU: %s", names);
    return error_set(error, ERR_GPU_UNAVAILABLE, "no GPU matches \"%s\": %s", choice, names);
}
