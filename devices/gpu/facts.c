/* The answers to Berth's layer in a guest; see common/gpu_facts.h. */
#include <stdio.h>

#include "common/gpu_facts.h"
#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/gpu/heaps.h"

static void fact_add(struct wire_bytes *facts, uint32_t kind, const void *bytes, size_t size)
{
    wire_bytes_add(facts, &(struct gpu_fact){kind, size}, sizeof(struct gpu_fact));
    wire_bytes_add(facts, bytes, size);
}

static void struct_add(struct wire_bytes *facts, const void *structure, size_t size)
{
    const VkBaseInStructure *head = structure;
    fact_add(facts, head->sType, head + 1, size - sizeof *head);
}

static void name_add(struct wire_bytes *facts, const char *name, uint32_t version)
{
    VkExtensionProperties extension = {.specVersion = version};
    snprintf(extension.extensionName, sizeof extension.extensionName, "%s", name);
    fact_add(facts, GPU_FACT_EXTENSION, &extension, sizeof extension);
}

static bool extension_add(struct venus_call *call, struct wire_bytes *facts, unsigned index)
{
    const struct venus_extension *extension = &venus_extensions[index];
    name_add(facts, extension->name, call->adapter->extension_versions[index]);
    if (extension->features_size)
        struct_add(facts, gpu_adapter_features(call->adapter, extension->features_type),
                   extension->features_size);
    if (!extension->properties_size)
        return true;
    VkBaseOutStructure *properties = wire_allocate(&call->decoder, extension->properties_size);
    if (!properties)
        return false;
    properties->sType = extension->properties_type;
    gpu_adapter_get_properties(call->adapter, properties);
    struct_add(facts, properties, extension->properties_size);
    return true;
}

static bool matrix_shapes_add(struct venus_call *call, struct wire_bytes *facts)
{
    uint32_t count = 0;
    if (!gpu_adapter_has(call->adapter, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME))
        return true;
    call->vk->GetFlexibleDimensions(call->adapter->physical, &count, NULL);
    VkCooperativeMatrixFlexibleDimensionsPropertiesNV *shapes =
        wire_allocate(&call->decoder, count * sizeof *shapes);
    if (!shapes)
        return false;
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = GPU_TYPE(COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV);
    call->vk->GetFlexibleDimensions(call->adapter->physical, &count, shapes);
    for (uint32_t i = 0; i < count; i++)
        struct_add(facts, &shapes[i], sizeof *shapes);
    return true;
}

static bool card_add(struct venus_call *call, struct wire_bytes *facts)
{
    const struct gpu_adapter *adapter = call->adapter;
    struct_add(facts, &adapter->driver, sizeof adapter->driver);
    fact_add(facts, GPU_FACT_DRIVER_VERSION, &adapter->properties.driverVersion, sizeof(uint32_t));
    /* The VM's own limits give it a budget on any driver. */
    if (!gpu_adapter_has(adapter, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME))
        name_add(facts, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, VK_EXT_MEMORY_BUDGET_SPEC_VERSION);
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        if (venus_extensions[i].is_for_layer && adapter->extension_versions[i] &&
            !extension_add(call, facts, i))
            return false;
    return matrix_shapes_add(call, facts);
}

static void answer_write(struct venus_get_physical_device_sparse_image_format_properties2 *args,
                         const struct wire_bytes *facts)
{
    const size_t unit = sizeof args->pProperties->properties;
    uint32_t count = (facts->size + unit - 1) / unit;
    *args->pPropertyCount = args->pProperties ? min_u64(*args->pPropertyCount, count) : count;
    for (size_t i = 0; args->pProperties && i < *args->pPropertyCount; i++)
        memcpy(&args->pProperties[i].properties, facts->bytes + i * unit,
               min_u64(unit, facts->size - i * unit));
}

/* Berth's layer asks its questions through this call. Sparse images are not offered, so any other
 * caller gets an empty list. */
bool venus_get_physical_device_sparse_image_format_properties2(
    struct venus_call *call, struct venus_get_physical_device_sparse_image_format_properties2 *args)
{
    const VkPhysicalDeviceSparseImageFormatInfo2 *asked = args->pFormatInfo;
    bool is_from_layer = asked->tiling == VK_IMAGE_TILING_LINEAR &&
                         asked->type == VK_IMAGE_TYPE_1D &&
                         asked->samples == VK_SAMPLE_COUNT_64_BIT;
    struct wire_bytes facts = {0};
    bool good = true;
    if (is_from_layer && asked->usage == GPU_ASK_CARD)
        good = card_add(call, &facts);
    if (is_from_layer && asked->usage == GPU_ASK_MEMORY) {
        VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = gpu_heaps_budget(call->context);
        struct_add(&facts, &budget, sizeof budget);
    }
    good = good && gpu_need(call, !facts.failed, "the host is out of memory");
    if (good)
        answer_write(args, &facts);
    wire_bytes_free(&facts);
    return good;
}
