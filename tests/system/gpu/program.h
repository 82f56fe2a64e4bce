/* What the guest's Vulkan programs have in common. Any failure ends the program. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#define REQUIRE(condition) require(condition, #condition, 0)
#define VK(call) require((result = (call)) == VK_SUCCESS, #call, &result)
#define INFO(Type, TYPE, ...) (&(Vk##Type){.sType = VK_STRUCTURE_TYPE_##TYPE, __VA_ARGS__})

static VkResult result;
static VkDevice device;
static VkQueue queue;
static VkCommandBuffer commands;
static VkFence fence;
static uint32_t memory_type;

static void require(bool holds, const char *what, const VkResult *code)
{
    if (holds)
        return;
    printf("failed: %.*s: %d\n", (int)strcspn(what, "("), what, code ? *code : 0);
    exit(1);
}

/* `features` and `extension` may be NULL. */
static void device_open(uint32_t version, const void *features, const char *extension)
{
    VkInstance instance;
    VkPhysicalDevice card;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    const VkApplicationInfo *application =
        INFO(ApplicationInfo, APPLICATION_INFO, .apiVersion = version);
    VK(vkCreateInstance(
        INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo = application), NULL,
        &instance));
    VK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &card));
    vkGetPhysicalDeviceProperties(card, &properties);
    printf("device: %s\n", properties.deviceName);

    VkQueueFamilyProperties families[16];
    uint32_t count = 16, family = 0;
    vkGetPhysicalDeviceQueueFamilyProperties(card, &count, families);
    while (family < count && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        family++;
    const VkDeviceQueueCreateInfo *queues =
        INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
             .queueCount = 1, .pQueuePriorities = &(float){1});
    VK(vkCreateDevice(card,
                      INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .pNext = features,
                           .queueCreateInfoCount = 1, .pQueueCreateInfos = queues,
                           .enabledExtensionCount = extension != NULL,
                           .ppEnabledExtensionNames = &extension),
                      NULL, &device));
    vkGetDeviceQueue(device, family, 0, &queue);

    VkCommandPool pool;
    VK(vkCreateCommandPool(device,
                           INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO,
                                .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                .queueFamilyIndex = family),
                           NULL, &pool));
    VK(vkAllocateCommandBuffers(device,
                                INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
                                     .commandPool = pool, .commandBufferCount = 1),
                                &commands));
    VK(vkCreateFence(device, INFO(FenceCreateInfo, FENCE_CREATE_INFO), NULL, &fence));
    vkGetPhysicalDeviceMemoryProperties(card, &memory);
    while (!(memory.memoryTypes[memory_type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        REQUIRE(++memory_type < memory.memoryTypeCount);
}

static VkResult memory_map(VkDeviceSize size, const void *extra, VkDeviceMemory *memory,
                           void *bytes)
{
    *memory = VK_NULL_HANDLE;
    result = vkAllocateMemory(device,
                              INFO(MemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .pNext = extra,
                                   .allocationSize = size, .memoryTypeIndex = memory_type),
                              NULL, memory);
    return result ? result : vkMapMemory(device, *memory, 0, size, 0, bytes);
}

static VkPipeline pipeline_create(const char *path, VkPipelineLayout layout, const void *extra)
{
    static uint32_t code[4096];
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    size_t code_size = fread(code, 1, sizeof code, file);
    fclose(file);

    VkShaderModule module;
    VkPipeline pipeline;
    VK(vkCreateShaderModule(device,
                            INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO,
                                 .codeSize = code_size, .pCode = code),
                            NULL, &module));
    const VkPipelineShaderStageCreateInfo *stage =
        INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
             .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main");
    VK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1,
                                INFO(ComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO,
                                     .pNext = extra, .stage = *stage, .layout = layout),
                                NULL, &pipeline));
    vkDestroyShaderModule(device, module, NULL);
    return pipeline;
}
