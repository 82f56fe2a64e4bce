/* Instances, the one physical device, devices and their queue. */
#include <spirv/spirv.h>
#include <stdio.h>

#include "devices/bytes.h"
#include "devices/gpu/call.h"

/* An object that needs nothing from the driver. */
static bool token_create(struct venus_call *call, VkObjectType type, const void *handle,
                         void *parent)
{
    struct gpu_object *object = gpu_object_create(call, type, handle, parent, sizeof *object);
    return object && gpu_object_finish(call, object, VK_SUCCESS);
}

bool venus_enumerate_instance_version(struct venus_call *call,
                                      struct venus_enumerate_instance_version *args)
{
    *args->pApiVersion = call->adapter->properties.apiVersion;
    return true;
}

bool venus_create_instance(struct venus_call *call, struct venus_create_instance *args)
{
    return token_create(call, VK_OBJECT_TYPE_INSTANCE, args->pInstance, NULL);
}

bool venus_enumerate_physical_devices(struct venus_call *call,
                                      struct venus_enumerate_physical_devices *args)
{
    const struct gpu_object *known = gpu_object_of(args->instance)->children;
    *args->pPhysicalDeviceCount = 1;
    if (!args->pPhysicalDevices)
        return true;
    if (known)
        return gpu_need(call, load_le64(args->pPhysicalDevices) == known->entry.id,
                        "the physical device has another id");
    return token_create(call, VK_OBJECT_TYPE_PHYSICAL_DEVICE, args->pPhysicalDevices,
                        args->instance);
}

bool venus_enumerate_physical_device_groups(struct venus_call *call,
                                            struct venus_enumerate_physical_device_groups *args)
{
    const struct gpu_object *known = gpu_object_of(args->instance)->children;
    VkPhysicalDeviceGroupProperties *group = args->pPhysicalDeviceGroupProperties;
    *args->pPhysicalDeviceGroupCount = 1;
    if (group && known) {
        group->physicalDeviceCount = 1;
        store_le64(group->physicalDevices, known->entry.id);
    }
    return gpu_need(call, !group || known, "physical devices must be enumerated first");
}

static void extension_list(struct venus_enumerate_device_extension_properties *args,
                           uint32_t *count, const char *name, uint32_t version)
{
    if (args->pProperties && *count == *args->pPropertyCount) {
        args->result = VK_INCOMPLETE;
        return;
    }
    if (args->pProperties) {
        snprintf(args->pProperties[*count].extensionName, VK_MAX_EXTENSION_NAME_SIZE, "%s", name);
        args->pProperties[*count].specVersion = version;
    }
    ++*count;
}

static bool is_listed(const struct gpu_adapter *adapter, unsigned index)
{
    const struct venus_extension *extension = &venus_extensions[index];
    bool is_emulated = adapter->emulates_matrices &&
                       !strcmp(extension->name, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    return adapter->extension_versions[index] && !extension->is_for_layer && !is_emulated;
}

bool venus_enumerate_device_extension_properties(
    struct venus_call *call, struct venus_enumerate_device_extension_properties *args)
{
    uint32_t count = 0;
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        if (is_listed(call->adapter, i))
            extension_list(args, &count, venus_extensions[i].name,
                           call->adapter->extension_versions[i]);
    extension_list(args, &count, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME, 1);
    *args->pPropertyCount = count;
    return true;
}

/* Mesa stays at Vulkan 1.2 unless semaphores can import sync files. It imports them only to
 * present images, and passes the extension on to programs only if they can be exported too. */
bool venus_get_physical_device_external_semaphore_properties(
    struct venus_call *call, struct venus_get_physical_device_external_semaphore_properties *args)
{
    (void)call;
    if (args->pExternalSemaphoreInfo->handleType == VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_SYNC_FD_BIT)
        args->pExternalSemaphoreProperties->externalSemaphoreFeatures =
            VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT;
    return true;
}

bool venus_get_physical_device_properties(struct venus_call *call,
                                          struct venus_get_physical_device_properties *args)
{
    *args->pProperties = call->adapter->properties;
    return true;
}

bool venus_get_physical_device_properties2(struct venus_call *call,
                                           struct venus_get_physical_device_properties2 *args)
{
    call->vk->GetPhysicalDeviceProperties2(call->adapter->physical, args->pProperties);
    args->pProperties->properties = call->adapter->properties;
    return true;
}

bool venus_get_physical_device_features2(struct venus_call *call,
                                         struct venus_get_physical_device_features2 *args)
{
    const struct wire_struct *head = call->decoder.command->args.fields[1].members;
    args->pFeatures->features = call->adapter->features.features;
    for (VkBaseOutStructure *asked = args->pFeatures->pNext; asked; asked = asked->pNext) {
        const VkBaseOutStructure *known = gpu_adapter_features(call->adapter, asked->sType);
        if (known)
            memcpy(asked + 1, known + 1,
                   wire_chain_member(head, asked->sType)->size - sizeof *asked);
    }
    return true;
}

bool venus_get_physical_device_queue_family_properties2(
    struct venus_call *call, struct venus_get_physical_device_queue_family_properties2 *args)
{
    *args->pQueueFamilyPropertyCount = 1;
    if (args->pQueueFamilyProperties)
        args->pQueueFamilyProperties->queueFamilyProperties = call->adapter->family_properties;
    return true;
}

bool venus_get_physical_device_format_properties2(
    struct venus_call *call, struct venus_get_physical_device_format_properties2 *args)
{
    args->pFormatProperties->formatProperties = gpu_adapter_format(call->adapter, args->format);
    VkFormatProperties3 *wide =
        gpu_chain_find(args->pFormatProperties, GPU_TYPE(FORMAT_PROPERTIES_3));
    if (wide) {
        void *next = wide->pNext;
        *wide = gpu_adapter_format3(call->adapter, args->format);
        wide->pNext = next;
    }
    return true;
}

bool venus_get_physical_device_image_format_properties2(
    struct venus_call *call, struct venus_get_physical_device_image_format_properties2 *args)
{
    const VkPhysicalDeviceImageFormatInfo2 *asked = args->pImageFormatInfo;
    VkImageCreateInfo info = {.flags = asked->flags,
                              .imageType = asked->type,
                              .format = asked->format,
                              .tiling = asked->tiling,
                              .usage = asked->usage};
    args->result = gpu_adapter_image_limits(call->adapter, &info,
                                            &args->pImageFormatProperties->imageFormatProperties);
    return true;
}

bool venus_get_physical_device_cooperative_matrix_properties(
    struct venus_call *call, struct venus_get_physical_device_cooperative_matrix_properties *args)
{
    if (gpu_adapter_allows(call->adapter, SpvCapabilityCooperativeMatrixKHR))
        args->result = call->vk->GetCooperativeMatrixProperties(
            call->adapter->physical, args->pPropertyCount, args->pProperties);
    else
        *args->pPropertyCount = 0;
    return true;
}

bool venus_create_device(struct venus_call *call, struct venus_create_device *args)
{
    struct gpu_context *context = call->context;
    struct gpu_object *object = gpu_object_create(call, VK_OBJECT_TYPE_DEVICE, args->pDevice,
                                                  args->physicalDevice, sizeof *object);
    if (!object)
        return false;
    unsigned slot = 0;
    while (slot < GPU_MAX_DEVICES && context->devices[slot])
        slot++;
    args->result = slot < GPU_MAX_DEVICES ? gpu_device_create(context->renderer, &object->device)
                                          : VK_ERROR_TOO_MANY_OBJECTS;
    if (args->result == VK_SUCCESS)
        context->devices[slot] = object->device;
    return gpu_object_finish(call, object, args->result);
}

bool venus_get_device_queue2(struct venus_call *call, struct venus_get_device_queue2 *args)
{
    const VkDeviceQueueInfo2 *info = args->pQueueInfo;
    if (!gpu_need(call, !info->queueFamilyIndex && !info->queueIndex && !call->device->guest_queue,
                  "a device has one queue") ||
        !token_create(call, VK_OBJECT_TYPE_QUEUE, args->pQueue, args->device))
        return false;
    call->device->guest_queue = gpu_table_find(&call->context->objects, load_le64(args->pQueue));
    return true;
}

/* What a guest hands in as cached pipelines is machine code, which no driver checks. So its caches
 * stay empty, and the driver's own cache does the work. */
bool venus_create_pipeline_cache(struct venus_call *call, struct venus_create_pipeline_cache *args)
{
    return token_create(call, VK_OBJECT_TYPE_PIPELINE_CACHE, args->pPipelineCache, args->device);
}

bool venus_get_pipeline_cache_data(struct venus_call *call,
                                   struct venus_get_pipeline_cache_data *args)
{
    (void)call;
    *args->pDataSize = 0;
    return true;
}

bool venus_merge_pipeline_caches(struct venus_call *call, struct venus_merge_pipeline_caches *args)
{
    (void)call, (void)args;
    return true;
}
