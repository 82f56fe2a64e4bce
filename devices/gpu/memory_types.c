#include "devices/gpu/memory_types.h"

#include "devices/gpu/device.h"
#include "devices/gpu/import.h"

enum {
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    ORDINARY = CACHED | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
};

uint32_t gpu_types_with(const VkPhysicalDeviceMemoryProperties *memory, VkMemoryPropertyFlags flags)
{
    uint32_t types = 0;
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++)
        if ((memory->memoryTypes[i].propertyFlags & flags) == flags)
            types |= 1u << i;
    return types;
}

/* These get their RAM from Linux's TTM, in blocks whose later pages have no reference count. */
static bool uses_ttm(VkDriverId driver)
{
    return driver == VK_DRIVER_ID_MESA_RADV || driver == VK_DRIVER_ID_AMD_OPEN_SOURCE ||
           driver == VK_DRIVER_ID_AMD_PROPRIETARY ||
           driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA || driver == VK_DRIVER_ID_MESA_NVK;
}

void gpu_card_read_memory(struct gpu_card *card, const struct gpu_driver *vk,
                          VkPhysicalDevice physical, VkDriverId driver)
{
    VkPhysicalDeviceMemoryProperties memory;
    vk->GetPhysicalDeviceMemoryProperties(physical, &memory);
    card->has_cached_memory = gpu_types_with(&memory, CACHED);
    card->has_uncounted_pages = uses_ttm(driver);
    /* NVIDIA's driver refuses an allocation in a full card, where others would take RAM. */
    card->never_evicts = driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY && card->kind == GPU_DISCRETE;
    card->import_limit = gpu_import_limit(vk, physical, driver);
}

static bool lacks_cached_memory(const struct gpu_card *card, unsigned window_limits)
{
    return window_limits & WINDOW_CACHES_RAM && !card->has_cached_memory;
}

/* Pages are imported only where the window needs that, because amdgpu looks up every imported page
 * at each submission. */
bool gpu_card_imports(const struct gpu_card *card, unsigned window_limits)
{
    return card->import_limit &&
           (window_limits & WINDOW_NEEDS_COUNTED_PAGES || lacks_cached_memory(card, window_limits));
}

bool gpu_card_suits(const struct gpu_card *card, unsigned window_limits, struct error *error)
{
    bool uncached = lacks_cached_memory(card, window_limits);
    bool uncounted = window_limits & WINDOW_NEEDS_COUNTED_PAGES && card->has_uncounted_pages;
    if (card->import_limit || (!uncached && !uncounted))
        return true;
    uv_utsname_t host = {0};
    uv_os_uname(&host);
    return error_set(error, ERR_GPU_UNAVAILABLE,
                     "the kvm engine cannot map the memory of %s on Linux %s, and its driver takes "
                     "none from Berth: use Linux %s or later, or --engine soft",
                     card->name, host.release, uncached ? "6.16" : "6.13");
}

static VkResult usable_find(struct gpu_device *device)
{
    const VkPhysicalDeviceMemoryProperties *memory = &device->renderer->adapter.memory;
    VkBufferCreateInfo info = {.sType = GPU_TYPE(BUFFER_CREATE_INFO),
                               .size = GPU_PAGE,
                               .usage = gpu_whole_usage(&device->renderer->adapter)};
    VkBuffer buffer;
    VkMemoryRequirements needs;
    VkResult result = device->vk->CreateBuffer(device->handle, &info, NULL, &buffer);
    if (result != VK_SUCCESS)
        return result;
    device->vk->GetBufferMemoryRequirements(device->handle, buffer, &needs);
    device->vk->DestroyBuffer(device->handle, buffer, NULL);
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++)
        if (!(memory->memoryTypes[i].propertyFlags & ~ORDINARY))
            device->types.usable |= needs.memoryTypeBits & 1u << i;
    return VK_SUCCESS;
}

/* The GPU snoops the CPU's caches for cached types, and for any that holds imported pages. Some
 * drivers would import into every type, which would pass RAM off as the card's memory. */
static void limits_apply(struct gpu_device *device)
{
    const struct gpu_adapter *adapter = &device->renderer->adapter;
    struct gpu_memory_types *types = &device->types;
    uint32_t mappable = types->usable & gpu_types_with(&adapter->memory, MAPPABLE);
    uint32_t cached = gpu_types_with(&adapter->memory, CACHED);
    uint32_t local = gpu_types_with(&adapter->memory, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    uint32_t in_card = adapter->card->never_evicts ? local & ~cached : 0;
    uint32_t in_ram = mappable & ~in_card;
    if (adapter->imports)
        in_ram &= gpu_import_types(device);
    if (in_ram & cached)
        in_ram &= cached;
    types->imported = adapter->imports ? in_ram : 0;
    types->withheld = mappable & ~in_ram & ~in_card;
    types->substitute = in_ram & -in_ram;
}

VkResult gpu_memory_types_find(struct gpu_device *device)
{
    VkResult result = usable_find(device);
    if (result != VK_SUCCESS || !device->renderer->adapter.window_limits)
        return result;
    limits_apply(device);
    return device->types.substitute ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED;
}

uint32_t gpu_memory_type_backing(const struct gpu_memory_types *types, uint32_t type)
{
    return types->withheld >> type & 1 ? (uint32_t)__builtin_ctz(types->substitute) : type;
}
