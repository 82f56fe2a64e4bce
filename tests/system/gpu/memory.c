/* A guest's Vulkan 1.3 program that reaches memory in each way there is. It answers each line of
 * its input, "ACTION AREA INDEX VALUE", with one. INDEX counts words, and may lie outside the area.
 *
 *     fill, copy, cpu     write the word by a transfer, or through a mapping
 *     free                frees the area, whose address goes stale
 *     hoard               allocates VALUE more bytes
 *     changes             lists the words of all areas that differ from their first values
 *     any other ACTION    runs ACTION.spv, a form of memory.comp, and prints its result
 *
 * Descriptors cover the first half of an area. Only the last two areas have device addresses. */
#include "program.h"

enum { AREAS = 6, FIRST_ADDRESSED = 4, WORDS = 1 << 16, BYTES = 4 * WORDS };

struct area {
    VkDeviceMemory memory;
    VkBuffer buffer;
    VkDescriptorSet set;
    VkDeviceAddress address;
    uint32_t *words;
};

struct push {
    VkDeviceAddress address;
    uint32_t index, value;
};

static struct area areas[AREAS], results;
static VkPipelineLayout layout;

static uint32_t first_value(unsigned area, uint32_t index)
{
    return 1000000 * (area + 1) + index;
}

static void area_create(struct area *area, bool is_addressed)
{
    VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                               VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    VK(vkCreateBuffer(device,
                      INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = BYTES, .usage = usage),
                      NULL, &area->buffer));
    VK(memory_map(BYTES,
                  INFO(MemoryAllocateFlagsInfo, MEMORY_ALLOCATE_FLAGS_INFO,
                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT),
                  &area->memory, &area->words));
    VK(vkBindBufferMemory(device, area->buffer, area->memory, 0));
    if (is_addressed)
        area->address = vkGetBufferDeviceAddress(
            device,
            INFO(BufferDeviceAddressInfo, BUFFER_DEVICE_ADDRESS_INFO, .buffer = area->buffer));
}

static void sets_create(void)
{
    const VkDescriptorType type = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    const VkShaderStageFlags stage = VK_SHADER_STAGE_COMPUTE_BIT;
    const VkDescriptorSetLayoutBinding bindings[] = {{0, type, 1, stage, NULL},
                                                     {1, type, 1, stage, NULL}};
    const VkDescriptorPoolSize size = {type, 2 * AREAS};
    const VkPushConstantRange push = {stage, 0, sizeof(struct push)};
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool pool;
    VK(vkCreateDescriptorSetLayout(device,
                                   INFO(DescriptorSetLayoutCreateInfo,
                                        DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 2,
                                        .pBindings = bindings),
                                   NULL, &set_layout));
    VK(vkCreatePipelineLayout(device,
                              INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO,
                                   .setLayoutCount = 1, .pSetLayouts = &set_layout,
                                   .pushConstantRangeCount = 1, .pPushConstantRanges = &push),
                              NULL, &layout));
    VK(vkCreateDescriptorPool(device,
                              INFO(DescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = AREAS, .poolSizeCount = 1, .pPoolSizes = &size),
                              NULL, &pool));
    for (struct area *area = areas; area < areas + AREAS; area++) {
        const VkDescriptorBufferInfo buffers[] = {{area->buffer, 0, BYTES / 2},
                                                  {results.buffer, 0, BYTES}};
        VK(vkAllocateDescriptorSets(device,
                                    INFO(DescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO,
                                         .descriptorPool = pool, .descriptorSetCount = 1,
                                         .pSetLayouts = &set_layout),
                                    &area->set));
        vkUpdateDescriptorSets(device, 1,
                               INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = area->set,
                                    .descriptorCount = 2, .descriptorType = type,
                                    .pBufferInfo = buffers),
                               0, NULL);
    }
}

static void job_begin(void)
{
    VK(vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
}

static void job_finish(void)
{
    const VkMemoryBarrier2 *all =
        INFO(MemoryBarrier2, MEMORY_BARRIER_2, .srcStageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
             .srcAccessMask = VK_ACCESS_2_MEMORY_WRITE_BIT,
             .dstStageMask = VK_PIPELINE_STAGE_2_HOST_BIT | VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
             .dstAccessMask = VK_ACCESS_2_MEMORY_READ_BIT | VK_ACCESS_2_MEMORY_WRITE_BIT);
    vkCmdPipelineBarrier2(commands, INFO(DependencyInfo, DEPENDENCY_INFO, .memoryBarrierCount = 1,
                                         .pMemoryBarriers = all));
    VK(vkEndCommandBuffer(commands));
    const VkCommandBufferSubmitInfo *job =
        INFO(CommandBufferSubmitInfo, COMMAND_BUFFER_SUBMIT_INFO, .commandBuffer = commands);
    VK(vkQueueSubmit2(
        queue, 1,
        INFO(SubmitInfo2, SUBMIT_INFO_2, .commandBufferInfoCount = 1, .pCommandBufferInfos = job),
        fence));
    VK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
    VK(vkResetFences(device, 1, &fence));
}

static void copy(const struct area *from, const struct area *to, uint64_t index, uint64_t size)
{
    const VkBufferCopy2 *region =
        INFO(BufferCopy2, BUFFER_COPY_2, .dstOffset = 4 * index, .size = size);
    job_begin();
    vkCmdCopyBuffer2(commands, INFO(CopyBufferInfo2, COPY_BUFFER_INFO_2, .srcBuffer = from->buffer,
                                    .dstBuffer = to->buffer, .regionCount = 1, .pRegions = region));
    job_finish();
}

/* The GPU reads them, as a touch by the CPU would end their sharing. */
static void changes_print(void)
{
    for (unsigned area = 0; area < AREAS; area++) {
        if (!areas[area].memory)
            continue;
        copy(&areas[area], &results, 0, BYTES);
        for (uint32_t i = 0; i < WORDS; i++)
            if (results.words[i] != first_value(area, i))
                printf("%u:%u=%u ", area, i, results.words[i]);
    }
}

/* A shader whose name starts with "unchecked" does without the driver's checks of ranges. */
static void shader_run(const char *name, const struct area *area, int64_t index, uint32_t value)
{
    const VkPipelineRobustnessCreateInfo *unchecked =
        INFO(PipelineRobustnessCreateInfo, PIPELINE_ROBUSTNESS_CREATE_INFO,
             .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED);
    struct push push = {area->address + 4 * index, index, value};
    char path[256];
    snprintf(path, sizeof path, "%s.spv", name);
    VkPipeline pipeline =
        pipeline_create(path, layout, strstr(name, "unchecked") == name ? unchecked : NULL);
    results.words[0] = 0;
    job_begin();
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1,
                            area->memory ? &area->set : &areas->set, 0, NULL);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push, &push);
    vkCmdDispatch(commands, 1, 1, 1);
    job_finish();
    vkDestroyPipeline(device, pipeline, NULL);
    printf("%u", results.words[0]);
}

static void act(const char *action, struct area *area, int64_t index, uint32_t value)
{
    if (strcmp(action, "fill") == 0) {
        job_begin();
        vkCmdFillBuffer(commands, area->buffer, 4 * index, 4, value);
        job_finish();
    } else if (strcmp(action, "copy") == 0) {
        results.words[0] = value;
        copy(&results, area, index, 4);
    } else if (strcmp(action, "cpu") == 0) {
        area->words[index] = value;
    } else if (strcmp(action, "free") == 0) {
        vkDestroyBuffer(device, area->buffer, NULL);
        vkFreeMemory(device, area->memory, NULL);
        area->memory = VK_NULL_HANDLE;
    } else if (strcmp(action, "hoard") == 0) {
        VK(memory_map(value, NULL, &(VkDeviceMemory){0}, &(void *){0}));
    } else if (strcmp(action, "changes") == 0) {
        changes_print();
    } else {
        shader_run(action, area, index, value);
    }
}

int main(void)
{
    void *features = INFO(PhysicalDeviceVulkan12Features, PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                          .bufferDeviceAddress = true);
    void *newer = INFO(PhysicalDeviceVulkan13Features, PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                       .pNext = features, .synchronization2 = true);
    setvbuf(stdout, NULL, _IOLBF, 0);
    device_open(VK_API_VERSION_1_3, newer, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME);
    area_create(&results, false);
    for (unsigned area = 0; area < AREAS; area++) {
        area_create(&areas[area], area >= FIRST_ADDRESSED);
        for (uint32_t i = 0; i < WORDS; i++)
            areas[area].words[i] = first_value(area, i);
    }
    sets_create();
    for (char line[128]; fgets(line, sizeof line, stdin); puts("")) {
        char *rest = line + strcspn(line, " \n");
        *rest++ = '\0';
        unsigned long area = strtoul(rest, &rest, 0);
        int64_t index = strtoll(rest, &rest, 0);
        REQUIRE(area < AREAS);
        act(line, &areas[area], index, strtoul(rest, NULL, 0));
    }
    return 0;
}
