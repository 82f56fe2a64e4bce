/* A guest's Vulkan program that checks its own results. It prints its device, runs one job, and
 * then:
 *
 *     compute map COUNT    maps that many odd-sized allocations at once, and frees them, twice
 *     compute exhaust      allocates until it is refused, frees it all, and runs another job
 *     compute serve        runs a job for each line of its input
 *
 * The shader is compute.spv in the current folder. */
#include "program.h"

enum { NUMBERS = 1 << 18, GROUP = 64, BIG = 16 << 20, MOST = 16384 };

static uint32_t *numbers, expected[NUMBERS];

static VkDescriptorSet numbers_bind(VkDescriptorSetLayout *layout)
{
    const VkDescriptorType type = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    VK(vkCreateBuffer(device,
                      INFO(BufferCreateInfo, BUFFER_CREATE_INFO, .size = sizeof expected,
                           .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT),
                      NULL, &buffer));
    VK(memory_map(sizeof expected, NULL, &memory, &numbers));
    VK(vkBindBufferMemory(device, buffer, memory, 0));
    VkDescriptorSetLayoutBinding binding = {0, type, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VK(vkCreateDescriptorSetLayout(device,
                                   INFO(DescriptorSetLayoutCreateInfo,
                                        DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1,
                                        .pBindings = &binding),
                                   NULL, layout));
    VkDescriptorPoolSize size = {type, 1};
    VK(vkCreateDescriptorPool(device,
                              INFO(DescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size),
                              NULL, &pool));
    VK(vkAllocateDescriptorSets(device,
                                INFO(DescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO,
                                     .descriptorPool = pool, .descriptorSetCount = 1,
                                     .pSetLayouts = layout),
                                &set));
    VkDescriptorBufferInfo whole = {buffer, 0, VK_WHOLE_SIZE};
    vkUpdateDescriptorSets(device, 1,
                           INFO(WriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set,
                                .descriptorCount = 1, .descriptorType = type,
                                .pBufferInfo = &whole),
                           0, NULL);
    return set;
}

static void job_record(void)
{
    VkDescriptorSetLayout set_layout;
    VkDescriptorSet set = numbers_bind(&set_layout);
    VkPipelineLayout layout;
    VK(vkCreatePipelineLayout(device,
                              INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO,
                                   .setLayoutCount = 1, .pSetLayouts = &set_layout),
                              NULL, &layout));
    VkPipeline pipeline = pipeline_create("compute.spv", layout, NULL);

    VK(vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(commands, NUMBERS / GROUP, 1, 1);
    vkCmdPipelineBarrier(
        commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
        INFO(MemoryBarrier, MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
             .dstAccessMask = VK_ACCESS_HOST_READ_BIT),
        0, NULL, 0, NULL);
    VK(vkEndCommandBuffer(commands));
    for (uint32_t i = 0; i < NUMBERS; i++)
        numbers[i] = expected[i] = i * 2654435761U;
}

/* Each job builds on the results of the one before. */
static void job_run(void)
{
    VK(vkQueueSubmit(
        queue, 1,
        INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands),
        fence));
    VK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
    VK(vkResetFences(device, 1, &fence));
    for (uint32_t i = 0; i < NUMBERS; i++)
        expected[i] = expected[i] * 3 + i;
    REQUIRE(memcmp(numbers, expected, sizeof expected) == 0);
    puts("correct");
}

static size_t odd_size(unsigned index)
{
    return 1 + index * 7919 % 20011;
}

static void many_map(unsigned count)
{
    static VkDeviceMemory memories[MOST];
    static uint8_t *bytes[MOST];
    static uint8_t wanted[20011];
    REQUIRE(count <= MOST);
    memset(wanted, 0, sizeof wanted);
    for (unsigned i = 0; i < count; i++) {
        VK(memory_map(odd_size(i), NULL, &memories[i], &bytes[i]));
        require(memcmp(bytes[i], wanted, odd_size(i)) == 0, "new memory is zero", NULL);
        memset(bytes[i], 1 + (int)i % 255, odd_size(i));
    }
    for (unsigned step = 0; step < 2 * count; step += 2) { /* the even ones first */
        unsigned i = step < count ? step : (step - count) | 1;
        memset(wanted, 1 + (int)i % 255, odd_size(i));
        require(memcmp(bytes[i], wanted, odd_size(i)) == 0, "memory keeps its bytes", NULL);
        vkFreeMemory(device, memories[i], NULL);
    }
    printf("mapped %u\n", count);
}

static void exhaust(void)
{
    static VkDeviceMemory memories[MOST];
    unsigned count = 0;
    for (void *bytes; (result = memory_map(BIG, NULL, &memories[count], &bytes)) == VK_SUCCESS;)
        REQUIRE(++count < MOST);
    printf("refused after %u MiB: %d\n", count * (BIG >> 20), result);
    for (unsigned i = 0; i <= count; i++)
        vkFreeMemory(device, memories[i], NULL);
    VK(memory_map(BIG, NULL, &memories[0], &(void *){0}));
    job_run();
}

int main(int count, char **arguments)
{
    const char *mode = count > 1 ? arguments[1] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);
    device_open(VK_API_VERSION_1_2, NULL, NULL);
    job_record();
    job_run();
    for (unsigned round = 0; count > 2 && strcmp(mode, "map") == 0 && round < 2; round++)
        many_map(strtoul(arguments[2], NULL, 10));
    if (strcmp(mode, "exhaust") == 0)
        exhaust();
    for (char line[64]; strcmp(mode, "serve") == 0 && fgets(line, sizeof line, stdin);)
        job_run();
    return 0;
}
