/* What a guest sends is checked before lavapipe, which trusts it, gets it. */
#include "tests/unit/support/venus_guest.h"

#include <setjmp.h>
#include <spirv/spirv.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "devices/bytes.h"
#include "devices/gpu/spirv.h"

#define REFUSED(why, ...)                                                                          \
    do {                                                                                           \
        assert_false(TRY(guest, __VA_ARGS__));                                                     \
        if (!strstr(guest->error.message, why))                                                    \
            fail_msg("%s, not %s", guest->error.message, why);                                     \
    } while (0)

#define COLOR VK_IMAGE_ASPECT_COLOR_BIT
#define COMPUTE VK_PIPELINE_BIND_POINT_COMPUTE
#define GENERAL VK_IMAGE_LAYOUT_GENERAL
#define WRITE(type, ...)                                                                           \
    update_descriptor_sets, ID(DEVICE), 1,                                                         \
        INFO(WriteDescriptorSet, .dstSet = ID(SET), .descriptorType = VK_DESCRIPTOR_TYPE_##type,   \
             __VA_ARGS__),                                                                         \
        0, NULL
#define RUN(...)                                                                                   \
    queue_submit, 0, ID(QUEUE), 1,                                                                 \
        INFO(SubmitInfo, .commandBufferCount = sizeof(void *[]){__VA_ARGS__} / sizeof(void *),     \
             .pCommandBuffers = (VkCommandBuffer[]){__VA_ARGS__}),                                 \
        NULL

static void ids_must_be_live_and_of_their_type_and_device(void **state)
{
    struct venus_guest *guest = *state;
    REFUSED("no such object", set_event, 0, ID(DEVICE), ID(SPARE));
    REFUSED("no such object", set_event, 0, ID(DEVICE), ID(BUFFER));
    REFUSED("0 or taken", create_event, 0, ID(DEVICE), INFO(EventCreateInfo, 0), NULL, ID(BUFFER));
    REFUSED("0 or taken", create_event, 0, ID(DEVICE), INFO(EventCreateInfo, 0), NULL, ID(0));
    POST(guest, create_device, 0, ID(PHYSICAL), INFO(DeviceCreateInfo, 0), NULL, ID(SPARE));
    REFUSED("another device", set_event, 0, ID(SPARE), ID(EVENT));
    REFUSED("device is null", destroy_event, NULL, ID(EVENT), NULL);
    POST(guest, destroy_shader_module, ID(DEVICE), ID(SHADER), NULL);
    REFUSED("no such object", destroy_shader_module, ID(DEVICE), ID(SHADER), NULL);
    REFUSED("named twice", free_command_buffers, ID(DEVICE), ID(COMMAND_POOL), 2,
            (VkCommandBuffer[]){ID(COMMANDS), ID(COMMANDS)});
    POST(guest, destroy_instance, ID(INSTANCE), NULL);
    REFUSED("no such object", set_event, 0, ID(DEVICE), ID(EVENT));
}

static void descriptors_and_bindings_stay_in_range(void **state)
{
    struct venus_guest *guest = *state;
    const VkDescriptorBufferInfo whole = {ID(BUFFER), 0, VK_WHOLE_SIZE}, two[] = {whole, whole};
    const VkDescriptorBufferInfo outside[] = {{ID(BUFFER), 0, SCENE_BYTES + 1},
                                              {ID(BUFFER), 1, 4},
                                              {ID(BUFFER), SCENE_BYTES, VK_WHOLE_SIZE},
                                              {ID(BUFFER), 2 * SCENE_BYTES, VK_WHOLE_SIZE},
                                              {ID(BUFFER), 256, UINT64_MAX - 1}};
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++)
        REFUSED("does not fit",
                WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 1, .pBufferInfo = &outside[i]));
    REFUSED("no such descriptor",
            WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 2, .pBufferInfo = two));
    REFUSED("no such descriptor", WRITE(UNIFORM_BUFFER, .descriptorCount = 1, .pBufferInfo = two));
    REFUSED("no such binding", WRITE(STORAGE_BUFFER, .dstBinding = 2, .descriptorCount = 1));
    REFUSED("is null", WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 1));
    REFUSED("no such descriptor", update_descriptor_sets, ID(DEVICE), 0, NULL, 1,
            INFO(CopyDescriptorSet, .srcSet = ID(SET), .dstSet = ID(SET), .dstBinding = 1,
                 .descriptorCount = 1));

    assert_int_equal(CALL(guest, create_buffer, 0, ID(DEVICE),
                          INFO(BufferCreateInfo, .size = 256,
                               .usage = VK_BUFFER_USAGE_RESOURCE_DESCRIPTOR_BUFFER_BIT_EXT),
                          NULL, ID(SPARE)),
                     VK_ERROR_FEATURE_NOT_PRESENT);
    POST(guest, create_buffer, 0, ID(DEVICE), INFO(BufferCreateInfo, .size = 256), NULL, ID(SPARE));
    REFUSED("no memory", WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 1,
                               .pBufferInfo = INFO(DescriptorBufferInfo, ID(SPARE), 0, 4)));
    REFUSED("does not fit", bind_buffer_memory2, 0, ID(DEVICE), 1,
            INFO(BindBufferMemoryInfo, 0, NULL, ID(SPARE), ID(MEMORY), SCENE_BYTES));
    REFUSED("bound already", bind_buffer_memory2, 0, ID(DEVICE), 1,
            INFO(BindBufferMemoryInfo, 0, NULL, ID(BUFFER), ID(MEMORY), 0));
    REFUSED(
        "does not fit", create_buffer_view, 0, ID(DEVICE),
        INFO(BufferViewCreateInfo, 0, NULL, 0, ID(BUFFER), VK_FORMAT_R32_UINT, 256, SCENE_BYTES),
        NULL, ID(SPARE + 1));
}

static void recorded_commands_stay_in_range(void **state)
{
    struct venus_guest *guest = *state;
    VkCommandBuffer commands = ID(COMMANDS);
    VkBuffer buffer = ID(BUFFER);
    VkImage image = ID(IMAGE);
    REFUSED("not being recorded", cmd_dispatch, commands, 1, 1, 1);
    POST(guest, begin_command_buffer, 0, commands, INFO(CommandBufferBeginInfo, 0));
    REFUSED("no pipeline", cmd_dispatch, commands, 1, 1, 1);
    POST(guest, cmd_bind_pipeline, commands, COMPUTE, ID(PIPELINE));
    REFUSED("not bound", cmd_dispatch, commands, 1, 1, 1);
    REFUSED("dynamic offset", cmd_bind_descriptor_sets, commands, COMPUTE, ID(LAYOUT), 0, 1,
            (VkDescriptorSet[]){ID(SET)}, 1, &(uint32_t){256});
    REFUSED("no such sets", cmd_bind_descriptor_sets, commands, COMPUTE, ID(LAYOUT), 1, 1,
            (VkDescriptorSet[]){ID(SET)}, 0, NULL);
    venus_scene_begin(guest);
    REFUSED("out of range", cmd_dispatch, commands, 1, UINT32_MAX, 1);
    REFUSED("no workgroup counts", cmd_dispatch_indirect, commands, buffer, SCENE_BYTES - 8);
    REFUSED("do not fit", cmd_push_constants, commands, ID(LAYOUT), 0, 4, 4, "four");
    REFUSED("does not fit", cmd_fill_buffer, commands, buffer, 2 * SCENE_BYTES, VK_WHOLE_SIZE, 0);
    REFUSED("does not fit", cmd_update_buffer, commands, buffer, SCENE_BYTES, 4, "four");
    REFUSED("does not fit", cmd_copy_buffer, commands, buffer, buffer, 1,
            INFO(BufferCopy, 8, UINT64_MAX, 2));
    const VkBufferImageCopy regions[] = {
        {SCENE_BYTES - 252, 0, 0, {COLOR, 0, 0, 1}, {0}, {8, 8, 1}},
        {0, 1024, 0, {COLOR, 0, 0, 1}, {0}, {8, 2, 1}},
        {0, 0, 0, {COLOR, 1, 0, 1}, {0}, {8, 1, 1}},
        {0, 0, 0, {COLOR, 0, 0, 1}, {-1, 0, 0}, {1, 1, 1}},
    };
    for (size_t i = 0; i < sizeof regions / sizeof *regions; i++) {
        REFUSED("does not fit", cmd_copy_buffer_to_image, commands, buffer, image, GENERAL, 1,
                &regions[i]);
        REFUSED("does not fit", cmd_copy_image_to_buffer, commands, image, GENERAL, buffer, 1,
                &regions[i]);
    }
    REFUSED("no such aspect", cmd_clear_color_image, commands, image, GENERAL,
            INFO(ClearColorValue, {0}), 1, INFO(ImageSubresourceRange, COLOR, 2, 1, 0, 1));
    REFUSED("no such queries", cmd_write_timestamp, commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
            ID(QUERIES), 4);
    REFUSED("do not fit", cmd_copy_query_pool_results, commands, ID(QUERIES), 0, 2, buffer, 0,
            SCENE_BYTES, 0);
    REFUSED("do not fit", get_query_pool_results, 0, ID(DEVICE), ID(QUERIES), 0, 4, 12,
            (char[12]){0}, 4, 0);
}

static void work_that_would_hang_or_reach_freed_memory_is_not_submitted(void **state)
{
    struct venus_guest *guest = *state;
    REFUSED("not ready", RUN(ID(COMMANDS)));
    venus_scene_begin(guest);
    POST(guest, cmd_copy_query_pool_results, ID(COMMANDS), ID(QUERIES), 0, 1, ID(BUFFER), 0, 4,
         VK_QUERY_RESULT_WAIT_BIT);
    POST(guest, end_command_buffer, 0, ID(COMMANDS));
    REFUSED("never written", RUN(ID(COMMANDS)));

    venus_scene_record(guest, 1);
    REFUSED("not ready", RUN(ID(COMMANDS), ID(COMMANDS)));
    POST(guest, WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 1,
                      .pBufferInfo = INFO(DescriptorBufferInfo, ID(BUFFER), 0, 4)));
    POST(guest, WRITE(STORAGE_BUFFER_DYNAMIC, .descriptorCount = 1,
                      .pBufferInfo = INFO(DescriptorBufferInfo, ID(BUFFER), 0, SCENE_BYTES)));
    REFUSED("changed or gone", RUN(ID(COMMANDS)));

    venus_scene_record(guest, 1);
    POST(guest, RUN(ID(COMMANDS)));
    assert_true(TRY(guest, free_memory, ID(DEVICE), ID(MEMORY), NULL));
    assert_int_equal(venus_scene_words(guest)[SCENE_WORDS - 1], 1); /* freeing waited for the job */
    REFUSED("changed or gone", RUN(ID(COMMANDS)));
    venus_scene_begin(guest);
    REFUSED("stale", cmd_dispatch, ID(COMMANDS), 1, 1, 1);
}

static void a_command_buffer_that_names_itself_is_freed_once(void **state)
{
    struct venus_guest *guest = *state;
    venus_scene_begin(guest);
    REFUSED("only valid secondary", cmd_execute_commands, ID(COMMANDS), 1,
            (VkCommandBuffer[]){ID(COMMANDS)});
    assert_true(TRY(guest, destroy_command_pool, ID(DEVICE), ID(COMMAND_POOL), NULL));
}

static void sets_cannot_be_freed_from_a_pool_that_would_keep_them(void **state)
{
    struct venus_guest *guest = *state;
    const VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC, 1},
                                          {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1},
                                          {VK_DESCRIPTOR_TYPE_SAMPLER, 1}};
    POST(guest, create_descriptor_pool, 0, ID(DEVICE),
         INFO(DescriptorPoolCreateInfo, .maxSets = 1, .poolSizeCount = 3, .pPoolSizes = sizes),
         NULL, ID(SPARE));
    POST(guest, allocate_descriptor_sets, 0, ID(DEVICE),
         INFO(DescriptorSetAllocateInfo, .descriptorPool = ID(SPARE), .descriptorSetCount = 1,
              .pSetLayouts = (VkDescriptorSetLayout[]){ID(SET_LAYOUT)}),
         ID(SPARE + 1));
    REFUSED("does not let", free_descriptor_sets, 0, ID(DEVICE), ID(SPARE), 1,
            (VkDescriptorSet[]){ID(SPARE + 1)});
    assert_true(TRY(guest, free_descriptor_sets, 0, ID(DEVICE), ID(SET_POOL), 1,
                    (VkDescriptorSet[]){ID(SET)}));
}

static void shaders_must_be_sound_and_match_their_layout(void **state)
{
    struct venus_guest *guest = *state;
    const struct {
        unsigned word;
        uint32_t value;
        const char *why;
    } faults[] = {
        {0, 0, "no header"},
        {1, 0x10700, "no header"},
        {3, 5, "beyond its bound"},
        {5, SpvOpCapability, "too short"},
        {5, 0xffff0000, "cut off"},
        {5, 0x2ffff, "unknown instruction"},
        {5, 2 << 16 | SpvOpCooperativeVectorStoreNV, "OpCooperativeVectorStoreNV is not offered"},
        {6, SpvCapabilityAddresses, "Addresses is not offered"},
        {8, SpvAddressingModelPhysical64, "physical addresses"},
        {13, 'x', "no compute entry point"},
        {18, 1 << 20, "workgroups are too large"},
        {52, 1, "binding 1 of set 0"},
        {52, 2, "binding 2 of set 0"},
        {48, 1, "binding 0 of set 1"},
    };
    uint32_t *words = malloc(scene_shader_size);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        memcpy(words, scene_shader, scene_shader_size);
        words[faults[i].word] = faults[i].value;
        WIRE_REQUEST(&guest->command, create_shader_module, 0, ID(DEVICE),
                     INFO(ShaderModuleCreateInfo, .codeSize = scene_shader_size, .pCode = words),
                     NULL, ID(100 + i));
        REFUSED(faults[i].why, create_compute_pipelines, 0, ID(DEVICE), NULL, 1,
                INFO(ComputePipelineCreateInfo, .layout = ID(LAYOUT),
                     .stage = {.stage = VK_SHADER_STAGE_COMPUTE_BIT,
                               .module = ID(100 + i),
                               .pName = "add"}),
                NULL, ID(200 + i));
    }
    unsigned seed = 3, passed = 0;
    for (unsigned round = 0; round < 20000; round++) {
        struct gpu_spirv_interface interface = {0};
        memcpy(words, scene_shader, scene_shader_size);
        for (unsigned i = 0; i <= round % 3; i++)
            ((uint16_t *)words)[rand_r(&seed) % (scene_shader_size / 2)] = rand_r(&seed) % 80;
        passed +=
            words[3] < 1000 &&
            gpu_spirv_check(&guest->renderer->adapter, words, scene_shader_size, &guest->error) &&
            gpu_spirv_inspect(&(struct gpu_spirv_source){words, scene_shader_size, "add", NULL},
                              &interface, &guest->error);
        wire_bytes_free(&interface.bindings);
    }
    assert_in_range(passed, 1000, 19000);
    free(words);
}

/* Only commands that are sound in themselves, so that changing one word probes one check. */
static void transfers_record(struct venus_guest *guest)
{
    VkCommandBuffer commands = ID(COMMANDS);
    VkBufferImageCopy region = {0, 0, 0, {COLOR, 0, 0, 1}, {0}, {8, 8, 1}};
    VkImageSubresourceRange all = {COLOR, 0, 2, 0, 1};
    venus_scene_begin(guest);
    POST(guest, cmd_fill_buffer, commands, ID(BUFFER), 16, 64, 1);
    POST(guest, cmd_copy_buffer_to_image, commands, ID(BUFFER), ID(IMAGE), GENERAL, 1, &region);
    POST(guest, cmd_pipeline_barrier, commands, 1, 1, 0, 0, NULL, 0, NULL, 1,
         INFO(ImageMemoryBarrier, .image = ID(IMAGE), .subresourceRange = all));
    POST(guest, cmd_clear_color_image, commands, ID(IMAGE), GENERAL, INFO(ClearColorValue, {0}), 1,
         &all);
    POST(guest, cmd_copy_image, commands, ID(IMAGE), GENERAL, ID(IMAGE), GENERAL, 1,
         INFO(ImageCopy, {COLOR, 0, 0, 1}, {0}, {COLOR, 1, 0, 1}, {0}, {4, 4, 1}));
    POST(guest, cmd_copy_image_to_buffer, commands, ID(IMAGE), GENERAL, ID(BUFFER), 1, &region);
    POST(guest, cmd_reset_query_pool, commands, ID(QUERIES), 0, 4);
    POST(guest, cmd_write_timestamp, commands, 1, ID(QUERIES), 1);
    POST(guest, cmd_copy_query_pool_results, commands, ID(QUERIES), 1, 1, ID(BUFFER), 8, 8, 3);
    POST(guest, cmd_set_event, commands, ID(EVENT), 1);
    POST(guest, end_command_buffer, 0, commands);
    venus_scene_run(guest);
}

static void mutate(struct wire_bytes *command, unsigned *seed)
{
    const uint32_t edges[] = {0, 1, 255, 4092, 4096, 65536, 1u << 31, UINT32_MAX};
    uint32_t number = load_le32(command->bytes), dice = rand_r(seed);
    /* A compiler is not ours to check, and a huge dispatch is sound but slow. */
    if (number == VENUS_NUMBER(create_shader_module) || number == VENUS_NUMBER(cmd_dispatch))
        return;
    store_le32(command->bytes + 8 + rand_r(seed) % (command->size / 4 - 2) * 4,
               dice % 2 ? edges[dice / 2 % 8] : dice / 2 % (SPARE + 8));
}

static void *any_object(struct wire_decoder *decoder, uint64_t id, VkObjectType type)
{
    (void)id, (void)type;
    return decoder;
}

static void changed_streams_harm_nothing(void **state)
{
    struct venus_guest *model = *state, guest;
    const char *percent = getenv("BERTH_TEST_PERCENT"), *chosen = getenv("BERTH_TEST_SEED");
    unsigned seed = chosen ? strtoul(chosen, NULL, 10) : 1, outcomes[2] = {0};
    struct wire_decoder decoder = {.place = WIRE_VULKAN, .resolve = any_object};
    for (unsigned i = 0; i < 4; i++) {
        venus_scene_record(model, 1);
        venus_scene_run(model);
        transfers_record(model);
    }
    model->renderer->complaints = UINT_MAX / 2; /* keeps the log quiet */
    for (unsigned round = 0; round < (percent ? strtoul(percent, NULL, 10) : 100) / 2; round++) {
        venus_guest_open(&guest, model->renderer, 2);
        decoder.at = model->history.bytes;
        decoder.end = decoder.at + model->history.size;
        for (unsigned index = 0; decoder.at < decoder.end; index++) {
            const uint8_t *start = decoder.at;
            assert_non_null(wire_decode(&decoder));
            /* First changed, and then as it was, so that those after it have what they need. */
            for (unsigned left = index >= 4 && rand_r(&seed) % 4 == 0 ? 4 : 1; left--;) {
                wire_bytes_add(&guest.command, start, decoder.at - start);
                if (left)
                    mutate(&guest.command, &seed);
                outcomes[venus_guest_try(&guest)]++;
            }
        }
        venus_guest_close(&guest);
    }
    wire_decoder_free(&decoder);
    assert_true(outcomes[false] > 0 && outcomes[true] > outcomes[false] / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        VENUS_TEST(ids_must_be_live_and_of_their_type_and_device),
        VENUS_TEST(descriptors_and_bindings_stay_in_range),
        VENUS_TEST(recorded_commands_stay_in_range),
        VENUS_TEST(work_that_would_hang_or_reach_freed_memory_is_not_submitted),
        VENUS_TEST(a_command_buffer_that_names_itself_is_freed_once),
        VENUS_TEST(sets_cannot_be_freed_from_a_pool_that_would_keep_them),
        VENUS_TEST(shaders_must_be_sound_and_match_their_layout),
        VENUS_TEST(changed_streams_harm_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
