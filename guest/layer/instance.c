/* The layer's place in the loader's chain of calls. */
#include <stdlib.h>
#include <string.h>

#include "guest/layer/layer.h"

#define MATRIX_SHAPES "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"

static struct entry *instances;

struct instance *instance_of(const void *instance_or_physical_device)
{
    return entry_find(&instances, dispatch_key(instance_or_physical_device));
}

/* A program that asks for Vulkan 1.0 has the later queries only by their extension's names. */
static PFN_vkVoidFunction next_function(const struct instance *instance, const char *name,
                                        const char *older_name)
{
    return instance->GetInstanceProcAddr(instance->handle, older_name)
               ?: instance->GetInstanceProcAddr(instance->handle, name);
}

static bool has_engine(const VkApplicationInfo *program, const char *name)
{
    return program && program->pEngineName && strcmp(program->pEngineName, name) == 0;
}

static void program_recognise(struct instance *instance, const VkApplicationInfo *program)
{
    /* wgpu skips a device that has no graphics queue, even for compute. Programs that really draw
     * must still skip this one, so only wgpu is shown such a queue. */
    instance->wants_graphics_bit = has_engine(program, "wgpu-hal");
    /* This is FFmpeg 7.1's library; see host_pointers.c. */
    instance->wants_host_pointers = has_engine(program, "libavutil") &&
                                    program->engineVersion >= VK_MAKE_VERSION(59, 39, 0) &&
                                    program->engineVersion < VK_MAKE_VERSION(60, 0, 0);
}

VkResult layer_CreateInstance(const VkInstanceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkInstance *handle)
{
    VkLayerInstanceCreateInfo *link =
        chain_find(info, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    while (link && link->function != VK_LAYER_LINK_INFO)
        link = chain_find(link->pNext, link->sType);
    struct instance *instance = link ? calloc(1, sizeof *instance) : NULL;
    if (!instance)
        return VK_ERROR_INITIALIZATION_FAILED;
    instance->GetInstanceProcAddr = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    instance->GetPhysicalDeviceProcAddr = link->u.pLayerInfo->pfnNextGetPhysicalDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    PFN_vkCreateInstance create =
        (PFN_vkCreateInstance)instance->GetInstanceProcAddr(NULL, "vkCreateInstance");
    VkResult result = create(info, allocator, handle);
    if (result != VK_SUCCESS) {
        free(instance);
        return result;
    }
    instance->handle = *handle;
    program_recognise(instance, info->pApplicationInfo);
#define LOAD(name)                                                                                 \
    instance->name = (PFN_vk##name)next_function(instance, "vk" #name, "vk" #name "KHR");
    INSTANCE_HOOKS(LOAD)
    LOAD(GetPhysicalDeviceSparseImageFormatProperties2)
    entry_add(&instances, &instance->entry, dispatch_key(*handle));
    return VK_SUCCESS;
}

void layer_DestroyInstance(VkInstance handle, const VkAllocationCallbacks *allocator)
{
    if (!handle)
        return;
    struct instance *instance = instance_of(handle);
    entry_remove(&instances, &instance->entry);
    instance->DestroyInstance(handle, allocator);
    cards_forget(instance);
    free(instance);
}

static bool is_named(const char *name, const char *ours)
{
    size_t length = strlen(ours);
    return strncmp(name, ours, length) == 0 && (!name[length] || !strcmp(name + length, "KHR"));
}

/* Only a loader that is older than the extension asks here. */
static PFN_vkVoidFunction layer_GetPhysicalDeviceProcAddr(VkInstance handle, const char *name)
{
    const struct instance *instance = instance_of(handle);
    if (strcmp(name, MATRIX_SHAPES) == 0)
        return (PFN_vkVoidFunction)
            layer_GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV;
    return instance->GetPhysicalDeviceProcAddr ? instance->GetPhysicalDeviceProcAddr(handle, name)
                                               : NULL;
}

static PFN_vkVoidFunction layer_GetInstanceProcAddr(VkInstance handle, const char *name)
{
#define HOOK(hook)                                                                                 \
    if (is_named(name, "vk" #hook))                                                                \
        return (PFN_vkVoidFunction)layer_##hook;
    HOOK(GetInstanceProcAddr)
    HOOK(CreateInstance)
    HOOK(CreateDevice)
    HOOK(GetDeviceProcAddr)
    HOOK(GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV)
    if (strcmp(name, "vk_layerGetPhysicalDeviceProcAddr") == 0)
        return (PFN_vkVoidFunction)layer_GetPhysicalDeviceProcAddr;
    PFN_vkVoidFunction next =
        handle ? instance_of(handle)->GetInstanceProcAddr(handle, name) : NULL;
    if (next) {
        INSTANCE_HOOKS(HOOK)
    }
    return next;
}

__attribute__((visibility("default"))) VkResult
vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *pVersionStruct)
{
    if (pVersionStruct->loaderLayerInterfaceVersion < 2)
        return VK_ERROR_INITIALIZATION_FAILED;
    pVersionStruct->loaderLayerInterfaceVersion = 2;
    pVersionStruct->pfnGetInstanceProcAddr = layer_GetInstanceProcAddr;
    pVersionStruct->pfnGetDeviceProcAddr = layer_GetDeviceProcAddr;
    pVersionStruct->pfnGetPhysicalDeviceProcAddr = layer_GetPhysicalDeviceProcAddr;
    return VK_SUCCESS;
}
