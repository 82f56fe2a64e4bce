/* A Vulkan driver that passes lavapipe off as a discrete card, and loses the device on request:
 * once the file BERTH_TEST_CARD_FUSE exists, a submission is taken but never runs, and what follows
 * fails.
 *
 * With a VkDriverId in BERTH_TEST_CARD_DRIVER it also has the memory types of a discrete card.
 * BERTH_TEST_CARD_LACKS may then name "import", and "ram" or "vram", whose pointers fault. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

static _Atomic VkDevice lost;
static _Atomic VkDevice newest;

// clang-format off
#define HOOKS(X) \
    X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
    X(CreateDevice) X(DestroyDevice) X(QueueSubmit) X(WaitForFences) X(GetFenceStatus) \
    X(WaitSemaphores) X(GetSemaphoreCounterValue) X(DeviceWaitIdle) \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceMemoryProperties2) \
    X(EnumerateDeviceExtensionProperties) X(GetBufferMemoryRequirements) \
    X(GetMemoryHostPointerPropertiesEXT) X(AllocateMemory) X(MapMemory)
// clang-format on
#define DECLARE(name) static PFN_vk##name real_##name;
HOOKS(DECLARE)

static void *lavapipe(const char *name)
{
    return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), name);
}

static const char *driver(void)
{
    return getenv("BERTH_TEST_CARD_DRIVER");
}

static bool lacks(const char *word)
{
    const char *words = getenv("BERTH_TEST_CARD_LACKS") ?: "";
    const char *found = strstr(words, word);
    return found && (found == words || found[-1] == ' ');
}

static void disguise(VkPhysicalDeviceProperties *properties)
{
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    memcpy(properties->deviceName, "Test Card", sizeof "Test Card");
}

static void our_GetPhysicalDeviceProperties(VkPhysicalDevice card,
                                            VkPhysicalDeviceProperties *properties)
{
    real_GetPhysicalDeviceProperties(card, properties);
    disguise(properties);
}

static void our_GetPhysicalDeviceProperties2(VkPhysicalDevice card,
                                             VkPhysicalDeviceProperties2 *properties)
{
    real_GetPhysicalDeviceProperties2(card, properties);
    disguise(&properties->properties);
    /* Guests' Mesa 25.0 keeps some questions from a driver that it knows for lavapipe. */
    VkDriverId id = driver() ? atoi(driver()) : VK_DRIVER_ID_GOOGLE_SWIFTSHADER;
    for (VkBaseOutStructure *next = properties->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
            ((VkPhysicalDeviceDriverProperties *)next)->driverID = id;
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
            ((VkPhysicalDeviceVulkan12Properties *)next)->driverID = id;
    }
}

enum { VRAM, UNCACHED_RAM, MAPPABLE_VRAM, CACHED_RAM, TYPES };

static void types_disguise(VkPhysicalDeviceMemoryProperties *memory)
{
    enum {
        LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
        MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    };
    const VkMemoryType types[TYPES] = {
        {LOCAL}, {MAPPABLE}, {LOCAL | MAPPABLE}, {MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT}};
    if (!driver())
        return;
    memory->memoryTypeCount = TYPES;
    memcpy(memory->memoryTypes, types, sizeof types);
}

static void our_GetPhysicalDeviceMemoryProperties(VkPhysicalDevice card,
                                                  VkPhysicalDeviceMemoryProperties *memory)
{
    real_GetPhysicalDeviceMemoryProperties(card, memory);
    types_disguise(memory);
}

static void our_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice card,
                                                   VkPhysicalDeviceMemoryProperties2 *memory)
{
    real_GetPhysicalDeviceMemoryProperties2(card, memory);
    types_disguise(&memory->memoryProperties);
}

static VkResult our_EnumerateDeviceExtensionProperties(VkPhysicalDevice card, const char *layer,
                                                       uint32_t *count, VkExtensionProperties *list)
{
    VkResult result = real_EnumerateDeviceExtensionProperties(card, layer, count, list);
    for (uint32_t i = 0; list && lacks("import") && i < *count; i++)
        if (strcmp(list[i].extensionName, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME) == 0)
            list[i].extensionName[0] = '?';
    return result;
}

static void our_GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                            VkMemoryRequirements *needs)
{
    real_GetBufferMemoryRequirements(device, buffer, needs);
    if (driver())
        needs->memoryTypeBits = (1 << TYPES) - 1;
}

static VkResult our_GetMemoryHostPointerPropertiesEXT(VkDevice device,
                                                      VkExternalMemoryHandleTypeFlagBits type,
                                                      const void *pointer,
                                                      VkMemoryHostPointerPropertiesEXT *found)
{
    VkResult result = real_GetMemoryHostPointerPropertiesEXT(device, type, pointer, found);
    if (driver())
        found->memoryTypeBits = 1 << CACHED_RAM;
    return result;
}

static _Thread_local VkMemoryAllocateInfo last_allocation; /* which Berth maps at once */

static VkResult our_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    VkMemoryAllocateInfo plain = last_allocation = *info;
    plain.memoryTypeIndex = 0;
    return real_AllocateMemory(device, &plain, allocator, memory);
}

static VkResult our_MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                              VkDeviceSize size, VkMemoryMapFlags flags, void **bytes)
{
    VkResult result = real_MapMemory(device, memory, offset, size, flags, bytes);
    if (lacks(last_allocation.memoryTypeIndex == MAPPABLE_VRAM ? "vram" : "ram"))
        *bytes = mmap(NULL, last_allocation.allocationSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
                      -1, 0);
    return result;
}

static VkResult our_CreateDevice(VkPhysicalDevice card, const VkDeviceCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkDevice *device)
{
    VkResult result = real_CreateDevice(card, info, allocator, device);
    newest = *device;
    return result;
}

static void our_DestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator)
{
    atomic_compare_exchange_strong(&lost, &(VkDevice){device}, VK_NULL_HANDLE);
    real_DestroyDevice(device, allocator);
}

static VkResult our_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *work,
                                VkFence fence)
{
    const char *fuse = getenv("BERTH_TEST_CARD_FUSE");
    if (!fuse || access(fuse, F_OK) != 0)
        return real_QueueSubmit(queue, count, work, fence);
    return atomic_exchange(&lost, newest) ? VK_ERROR_DEVICE_LOST : VK_SUCCESS;
}

#define UNLESS_LOST(name, ...) (device == lost ? VK_ERROR_DEVICE_LOST : real_##name(__VA_ARGS__))

static VkResult our_WaitForFences(VkDevice device, uint32_t count, const VkFence *fences,
                                  VkBool32 all, uint64_t timeout)
{
    return UNLESS_LOST(WaitForFences, device, count, fences, all, timeout);
}

static VkResult our_GetFenceStatus(VkDevice device, VkFence fence)
{
    return UNLESS_LOST(GetFenceStatus, device, fence);
}

static VkResult our_WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info,
                                   uint64_t timeout)
{
    return UNLESS_LOST(WaitSemaphores, device, info, timeout);
}

static VkResult our_GetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore,
                                             uint64_t *value)
{
    return UNLESS_LOST(GetSemaphoreCounterValue, device, semaphore, value);
}

static VkResult our_DeviceWaitIdle(VkDevice device)
{
    return UNLESS_LOST(DeviceWaitIdle, device);
}

static PFN_vkVoidFunction hooked(const char *wanted, PFN_vkVoidFunction real);

static PFN_vkVoidFunction our_GetDeviceProcAddr(VkDevice device, const char *name)
{
    return hooked(name, real_GetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction hooked(const char *wanted, PFN_vkVoidFunction real)
{
#define HOOK(name)                                                                                 \
    if (real && strcmp(wanted, "vk" #name) == 0) {                                                 \
        real_##name = (PFN_vk##name)real;                                                          \
        return (PFN_vkVoidFunction)our_##name;                                                     \
    }
    HOOKS(HOOK)
    return real;
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name)
{
    return hooked(name, ((PFN_vkGetInstanceProcAddr)lavapipe(__func__))(instance, name));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version)
{
    *version = *version < 5 ? *version : 5; /* later ones would find lavapipe's functions by name */
    return ((VkResult(*)(uint32_t *))lavapipe(__func__))(version);
}
