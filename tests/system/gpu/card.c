/* A Vulkan driver that passes lavapipe off as a discrete card, and loses the device on request:
 * once the file BERTH_TEST_CARD_FUSE exists, a submission is taken but never runs, and what follows
 * fails. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

static _Atomic VkDevice lost;
static _Atomic VkDevice newest;

// clang-format off
#define HOOKS(X) \
    X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
    X(CreateDevice) X(DestroyDevice) X(QueueSubmit) X(WaitForFences) X(GetFenceStatus) \
    X(WaitSemaphores) X(GetSemaphoreCounterValue) X(DeviceWaitIdle)
// clang-format on
#define DECLARE(name) static PFN_vk##name real_##name;
HOOKS(DECLARE)

static void *lavapipe(const char *name)
{
    return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), name);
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
