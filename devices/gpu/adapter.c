#include "devices/gpu/adapter.h"

#include <spirv/spirv.h>
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/memory_types.h"

void *gpu_chain_find(const void *chain, VkStructureType type)
{
    const VkBaseInStructure *member = chain;
    while (member && member->sType != type)
        member = member->pNext;
    return (void *)member;
}

bool gpu_adapter_has(const struct gpu_adapter *adapter, const char *extension)
{
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        if (strcmp(venus_extensions[i].name, extension) == 0)
            return adapter->extension_versions[i];
    return false;
}

const void *gpu_adapter_features(const struct gpu_adapter *adapter, VkStructureType type)
{
    return gpu_chain_find(&adapter->features, type);
}

static void *features_add(struct gpu_adapter *adapter, VkStructureType type, size_t size)
{
    VkBaseOutStructure *member = calloc(1, size);
    if (member) {
        *member = (VkBaseOutStructure){type, adapter->features.pNext};
        adapter->features.pNext = member;
    }
    return member;
}

static bool extensions_find(struct gpu_adapter *adapter)
{
    VkExtensionProperties *found = gpu_driver_extensions(&adapter->vk, adapter->physical);
    if (!found)
        return false;
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        adapter->extension_versions[i] = gpu_extension_version(found, venus_extensions[i].name);
    free(found);
    return true;
}

static bool extension_features_add(struct gpu_adapter *adapter, bool those_in_1_3)
{
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++) {
        const struct venus_extension *extension = &venus_extensions[i];
        if (adapter->extension_versions[i] && extension->features_size &&
            extension->is_in_1_3 == those_in_1_3 &&
            !features_add(adapter, extension->features_type, extension->features_size))
            return false;
    }
    return true;
}

static bool features_chain(struct gpu_adapter *adapter, bool has_1_3)
{
#define ADD(TYPE, Type)                                                                            \
    features_add(adapter, GPU_TYPE(PHYSICAL_DEVICE_VULKAN_##TYPE##_FEATURES),                      \
                 sizeof(VkPhysicalDeviceVulkan##Type##Features))
    adapter->features.sType = GPU_TYPE(PHYSICAL_DEVICE_FEATURES_2);
    if (!ADD(1_1, 11) || !ADD(1_2, 12) || (has_1_3 && !ADD(1_3, 13)) ||
        !extension_features_add(adapter, false))
        return false;
    void *without_repeats = adapter->features.pNext;
    if (!extension_features_add(adapter, true))
        return false;
    adapter->device_features = has_1_3 ? without_repeats : adapter->features.pNext;
    return true;
}

/* Hidden are graphics, and what cannot be checked: sparse memory, and descriptors that are indexed
 * freely or change after they are bound. */
static void features_narrow(VkPhysicalDeviceFeatures2 *all)
{
    VkPhysicalDeviceFeatures *base = &all->features;
    VkPhysicalDeviceVulkan11Features *v11 =
        gpu_chain_find(all, GPU_TYPE(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES));
    VkPhysicalDeviceVulkan12Features *v12 =
        gpu_chain_find(all, GPU_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES));
    VkPhysicalDeviceVulkan13Features *v13 =
        gpu_chain_find(all, GPU_TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES));
#define KEEP(from, name) .name = (from)->name
    *base = (VkPhysicalDeviceFeatures){
        KEEP(base, robustBufferAccess),
        KEEP(base, imageCubeArray),
        KEEP(base, samplerAnisotropy),
        KEEP(base, vertexPipelineStoresAndAtomics), /* FFmpeg asks for these two blindly */
        KEEP(base, fragmentStoresAndAtomics),
        KEEP(base, shaderImageGatherExtended),
        KEEP(base, shaderStorageImageExtendedFormats),
        KEEP(base, shaderStorageImageReadWithoutFormat),
        KEEP(base, shaderStorageImageWriteWithoutFormat),
        KEEP(base, shaderUniformBufferArrayDynamicIndexing),
        KEEP(base, shaderSampledImageArrayDynamicIndexing),
        KEEP(base, shaderStorageBufferArrayDynamicIndexing),
        KEEP(base, shaderStorageImageArrayDynamicIndexing),
        KEEP(base, shaderFloat64),
        KEEP(base, shaderInt64),
        KEEP(base, shaderInt16),
    };
    v11->protectedMemory = v11->samplerYcbcrConversion = VK_FALSE;
    v11->multiviewGeometryShader = v11->multiviewTessellationShader = VK_FALSE;
    *v12 = (VkPhysicalDeviceVulkan12Features){
        KEEP(v12, sType),
        KEEP(v12, pNext),
        KEEP(v12, samplerMirrorClampToEdge),
        KEEP(v12, storageBuffer8BitAccess),
        KEEP(v12, uniformAndStorageBuffer8BitAccess),
        KEEP(v12, storagePushConstant8),
        KEEP(v12, shaderBufferInt64Atomics),
        KEEP(v12, shaderSharedInt64Atomics),
        KEEP(v12, shaderFloat16),
        KEEP(v12, shaderInt8),
        KEEP(v12, scalarBlockLayout),
        KEEP(v12, uniformBufferStandardLayout),
        KEEP(v12, shaderSubgroupExtendedTypes),
        KEEP(v12, hostQueryReset),
        KEEP(v12, timelineSemaphore),
        .bufferDeviceAddress = v12->bufferDeviceAddress && base->shaderInt64, /* to look them up */
        KEEP(v12, vulkanMemoryModel),
        KEEP(v12, vulkanMemoryModelDeviceScope),
        KEEP(v12, vulkanMemoryModelAvailabilityVisibilityChains),
        KEEP(v12, subgroupBroadcastDynamicId),
    };
    if (v13) {
        v13->inlineUniformBlock = v13->descriptorBindingInlineUniformBlockUpdateAfterBind =
            VK_FALSE;
        v13->textureCompressionASTC_HDR = v13->dynamicRendering = VK_FALSE;
    }
}

void gpu_adapter_get_properties(const struct gpu_adapter *adapter, void *properties)
{
    VkPhysicalDeviceProperties2 all = {GPU_TYPE(PHYSICAL_DEVICE_PROPERTIES_2), properties, {0}};
    adapter->vk.GetPhysicalDeviceProperties2(adapter->physical, &all);
}

/* AMD's own drivers offer cooperative matrices on cards before RDNA 3 too, and emulate them slowly.
 * Programs detect that by the driver's id, but the guest's Mesa replaces the id. Accelerated dot
 * products of mixed signs also came with RDNA 3, so they tell the cards apart. */
static bool emulates_matrices(const struct gpu_adapter *adapter)
{
    VkPhysicalDeviceShaderIntegerDotProductProperties products = {
        .sType = GPU_TYPE(PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)};
    if (adapter->driver.driverID != VK_DRIVER_ID_AMD_PROPRIETARY &&
        adapter->driver.driverID != VK_DRIVER_ID_AMD_OPEN_SOURCE)
        return false;
    gpu_adapter_get_properties(adapter, &products);
    return !products.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}

static void properties_read(struct gpu_adapter *adapter, uint32_t version)
{
    VkPhysicalDeviceProperties2 all = {.sType = GPU_TYPE(PHYSICAL_DEVICE_PROPERTIES_2),
                                       .pNext = &adapter->properties11};
    adapter->properties11.sType = GPU_TYPE(PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    adapter->subgroups.sType = GPU_TYPE(PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    if (version >= VK_API_VERSION_1_3 ||
        gpu_adapter_has(adapter, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        adapter->properties11.pNext = &adapter->subgroups;
    adapter->vk.GetPhysicalDeviceProperties2(adapter->physical, &all);
    adapter->properties = all.properties;
    adapter->properties.apiVersion = version | VK_API_VERSION_PATCH(all.properties.apiVersion);

    adapter->driver.sType = GPU_TYPE(PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    gpu_adapter_get_properties(adapter, &adapter->driver);
    adapter->emulates_matrices = emulates_matrices(adapter);

    adapter->vk.GetPhysicalDeviceMemoryProperties(adapter->physical, &adapter->memory);
    for (uint32_t i = 0; i < adapter->memory.memoryTypeCount; i++) {
        /* Guests never report flushes, so only coherent memory can be mappable. */
        VkMemoryPropertyFlags *flags = &adapter->memory.memoryTypes[i].propertyFlags;
        if (!(*flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
            *flags &= ~(VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    }
    adapter->family =
        gpu_driver_family(&adapter->vk, adapter->physical, &adapter->family_properties);
    adapter->family_properties.queueFlags = VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT;
    adapter->family_properties.queueCount = 1;
}

static bool card_read(struct gpu_adapter *adapter, unsigned index, struct error *error)
{
    adapter->physical = adapter->vk.physicals[index];
    adapter->card = &adapter->vk.cards.cards[index];
    if (!gpu_card_suits(adapter->card, adapter->window_limits, error))
        return false;
    adapter->imports = gpu_card_imports(adapter->card, adapter->window_limits);
    adapter->vk.GetPhysicalDeviceProperties(adapter->physical, &adapter->properties);
    bool has_1_3 = adapter->properties.apiVersion >= VK_API_VERSION_1_3;
    if (!extensions_find(adapter) || !features_chain(adapter, has_1_3))
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    adapter->vk.GetPhysicalDeviceFeatures2(adapter->physical, &adapter->features);
    features_narrow(&adapter->features);
    adapter->has_addresses =
        gpu_adapter_allows(adapter, SpvCapabilityPhysicalStorageBufferAddresses);
    properties_read(adapter, has_1_3 ? VK_API_VERSION_1_3 : VK_API_VERSION_1_2);
    return true;
}

bool gpu_adapter_open(struct gpu_adapter *adapter, const char *choice, unsigned window_limits,
                      struct error *error)
{
    unsigned index;
    *adapter = (struct gpu_adapter){.window_limits = window_limits};
    if (!gpu_driver_open(&adapter->vk, error))
        return false;
    if (gpu_cards_choose(&adapter->vk.cards, choice, &index, error) &&
        card_read(adapter, index, error))
        return true;
    gpu_adapter_close(adapter);
    return false;
}

void gpu_adapter_close(struct gpu_adapter *adapter)
{
    for (VkBaseOutStructure *member = adapter->features.pNext, *next; member; member = next) {
        next = member->pNext;
        free(member);
    }
    gpu_driver_close(&adapter->vk);
}

bool gpu_adapter_start_sharing(struct gpu_adapter *adapter, struct error *error)
{
    VkExtensionProperties *found = gpu_driver_extensions(&adapter->vk, adapter->physical);
    adapter->shares =
        found && gpu_extension_version(found, VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
    free(found);
    return adapter->shares ||
           error_set(error, ERR_GPU_UNAVAILABLE,
                     "sharing GPU memory takes a Linux driver with VK_KHR_external_memory_fd, and "
                     "that of %s is none: fork without it",
                     adapter->card->name);
}

bool gpu_adapter_allows(const struct gpu_adapter *adapter, uint32_t spirv_capability)
{
    for (const struct venus_capability *way = venus_capabilities; way->capability != UINT32_MAX;
         way++) {
        if (way->capability != spirv_capability)
            continue;
        const uint8_t *features = gpu_adapter_features(adapter, way->features_type);
        if (!way->offset || (features && load_le32(features + way->offset)))
            return true;
    }
    return false;
}

VkFormatProperties gpu_adapter_format(const struct gpu_adapter *adapter, VkFormat format)
{
    const VkFormatFeatureFlags transfer =
        VK_FORMAT_FEATURE_TRANSFER_SRC_BIT | VK_FORMAT_FEATURE_TRANSFER_DST_BIT;
    const VkFormatFeatureFlags offered =
        transfer | VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT |
        VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT | VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT |
        VK_FORMAT_FEATURE_STORAGE_IMAGE_ATOMIC_BIT | VK_FORMAT_FEATURE_UNIFORM_TEXEL_BUFFER_BIT |
        VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT |
        VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_ATOMIC_BIT;
    VkFormatProperties has = {0};
    if ((uint32_t)format < VENUS_FORMAT_LIMIT && venus_texel_sizes[format])
        adapter->vk.GetPhysicalDeviceFormatProperties(adapter->physical, format, &has);
    return (VkFormatProperties){
        ~has.linearTilingFeatures & transfer ? 0 : has.linearTilingFeatures & offered,
        ~has.optimalTilingFeatures & transfer ? 0 : has.optimalTilingFeatures & offered,
        has.bufferFeatures & offered,
    };
}

static VkFormatFeatureFlags2 features_widen(VkFormatFeatureFlags offered,
                                            VkFormatFeatureFlags2 present)
{
    const VkFormatFeatureFlags storage =
        VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT | VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT;
    VkFormatFeatureFlags2 formatless = VK_FORMAT_FEATURE_2_STORAGE_READ_WITHOUT_FORMAT_BIT |
                                       VK_FORMAT_FEATURE_2_STORAGE_WRITE_WITHOUT_FORMAT_BIT;
    return offered | (offered & storage ? present & formatless : 0);
}

VkFormatProperties3 gpu_adapter_format3(const struct gpu_adapter *adapter, VkFormat format)
{
    VkFormatProperties offered = gpu_adapter_format(adapter, format);
    VkFormatProperties3 has = {.sType = GPU_TYPE(FORMAT_PROPERTIES_3)};
    VkFormatProperties2 all = {.sType = GPU_TYPE(FORMAT_PROPERTIES_2), .pNext = &has};
    if (!bytes_are_zero(&offered, sizeof offered))
        adapter->vk.GetPhysicalDeviceFormatProperties2(adapter->physical, format, &all);
    has.linearTilingFeatures =
        features_widen(offered.linearTilingFeatures, has.linearTilingFeatures);
    has.optimalTilingFeatures =
        features_widen(offered.optimalTilingFeatures, has.optimalTilingFeatures);
    has.bufferFeatures = features_widen(offered.bufferFeatures, has.bufferFeatures);
    return has;
}

VkResult gpu_adapter_image_limits(const struct gpu_adapter *adapter, const VkImageCreateInfo *info,
                                  VkImageFormatProperties *limits)
{
    const VkImageUsageFlags usages =
        GPU_IMAGE_TRANSFER | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT;
    const VkImageCreateFlags flags = VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT |
                                     VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT |
                                     VK_IMAGE_CREATE_ALIAS_BIT | VK_IMAGE_CREATE_EXTENDED_USAGE_BIT;
    VkFormatProperties format = gpu_adapter_format(adapter, info->format);
    *limits = (VkImageFormatProperties){0};
    if (info->usage & ~usages || info->flags & ~flags ||
        !(info->tiling == VK_IMAGE_TILING_LINEAR ? format.linearTilingFeatures
                                                 : format.optimalTilingFeatures))
        return VK_ERROR_FORMAT_NOT_SUPPORTED;
    VkResult result = adapter->vk.GetPhysicalDeviceImageFormatProperties(
        adapter->physical, info->format, info->imageType, info->tiling,
        info->usage | GPU_IMAGE_TRANSFER, info->flags, limits);
    limits->sampleCounts &= VK_SAMPLE_COUNT_1_BIT;
    return result;
}
