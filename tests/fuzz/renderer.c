/* The handlers of Vulkan's commands, on lavapipe. An input is a run of steps in the unit tests'
 * scene: a command, the running of what was recorded, or a move into a fork that shares memory.
 * A refusal would end a guest's context; here the next step follows, to reach more in one run. */
#include <string.h>
#include <unistd.h>

#include "devices/state_codec.h"
#include "tests/fuzz/support/venus_arguments.h"
#include "tests/unit/support/venus_guest.h"

enum { STEP_RUN = 1008, STEP_FORK = 1016, STEPS = 1024, MAX_FORKS = 2 };
enum { WEIGHTS_MEMORY = SPARE, WEIGHTS, WEIGHTS_SIZE = 128 << 10 };

struct run {
    struct venus_guest guest;
    bool has_refusals;
    unsigned forks;
    struct gpu_shares lent; /* what the siblings of the latest fork would see */
    uint8_t seen[2 * WEIGHTS_SIZE];
    ssize_t seen_size;
};

static PFN_vkCmdDispatch real_dispatch;

/* A guest may keep its GPU busy for as long as it likes, but the fuzzer has to go on. */
static void dispatch_briefly(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z)
{
    real_dispatch(commands, min_u64(x, 4), min_u64(y, 2), min_u64(z, 2));
}

static void dispatch_from_base(VkCommandBuffer commands, uint32_t base_x, uint32_t base_y,
                               uint32_t base_z, uint32_t x, uint32_t y, uint32_t z)
{
    (void)base_x, (void)base_y, (void)base_z;
    dispatch_briefly(commands, x, y, z);
}

static void dispatch_indirectly(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset)
{
    (void)buffer, (void)offset;
    dispatch_briefly(commands, 1, 1, 1);
}

static struct gpu_renderer *renderer_create(void)
{
    struct gpu_renderer *renderer = venus_renderer(SCENE_MEMORY_LIMIT);
    struct gpu_driver *vk = &renderer->adapter.vk;
    real_dispatch = vk->CmdDispatch;
    vk->CmdDispatch = dispatch_briefly;
    vk->CmdDispatchBase = dispatch_from_base;
    vk->CmdDispatchIndirect = dispatch_indirectly;
    return renderer;
}

static void weights_create(struct venus_guest *guest)
{
    POST(guest, allocate_memory, 0, ID(DEVICE),
         INFO(MemoryAllocateInfo, .allocationSize = WEIGHTS_SIZE), NULL, ID(WEIGHTS_MEMORY));
    POST(guest, create_buffer, 0, ID(DEVICE),
         INFO(BufferCreateInfo, .size = WEIGHTS_SIZE,
              .usage =
                  VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT),
         NULL, ID(WEIGHTS));
    POST(guest, bind_buffer_memory2, 0, ID(DEVICE), 1,
         INFO(BindBufferMemoryInfo, .buffer = ID(WEIGHTS), .memory = ID(WEIGHTS_MEMORY)));
}

static struct gpu_context *context_of(const struct run *run)
{
    return gpu_table_find(&run->guest.renderer->contexts, run->guest.context);
}

static void command_try(struct run *run)
{
    run->has_refusals |= !venus_guest_try(&run->guest);
}

#define STEP(run, ...) (WIRE_REQUEST(&(run)->guest.command, __VA_ARGS__), command_try(run))

static void recording_begin(struct run *run)
{
    STEP(run, begin_command_buffer, 0, ID(COMMANDS), INFO(CommandBufferBeginInfo, 0));
    STEP(run, cmd_bind_pipeline, ID(COMMANDS), VK_PIPELINE_BIND_POINT_COMPUTE, ID(PIPELINE));
    STEP(run, cmd_bind_descriptor_sets, ID(COMMANDS), VK_PIPELINE_BIND_POINT_COMPUTE, ID(LAYOUT), 0,
         1, (VkDescriptorSet[]){ID(SET)}, 1, &(uint32_t){0});
    STEP(run, cmd_push_constants, ID(COMMANDS), ID(LAYOUT), 0, 0, 4, &(uint32_t){1});
}

static void recording_run(struct run *run)
{
    STEP(run, end_command_buffer, 0, ID(COMMANDS));
    STEP(run, queue_submit, 0, ID(QUEUE), 1,
         INFO(SubmitInfo, .commandBufferCount = 1,
              .pCommandBuffers = (VkCommandBuffer[]){ID(COMMANDS)}),
         NULL);
}

static void fields(void *renderer, struct state *state)
{
    gpu_renderer_state(renderer, state);
}

/* Lavapipe shares a file of memory, so the fuzzer can read what a sibling would. */
static ssize_t lent_read(const struct run *run, uint8_t bytes[sizeof run->seen])
{
    const struct gpu_share *share = gpu_share_find(&run->lent, run->guest.context, WEIGHTS_MEMORY);
    return share ? pread(share->file, bytes, sizeof run->seen, 0) : 0;
}

/* The renderer that lent the memory is gone by now, and all its work with it. */
static void lent_check(struct run *run)
{
    static uint8_t now[sizeof run->seen];
    require(lent_read(run, now) == run->seen_size && !memcmp(now, run->seen, run->seen_size),
            "a write has reached shared memory");
    while (run->lent.count)
        close(run->lent.items[--run->lent.count].file);
}

static void fork_enter(struct run *run)
{
    static const struct gpu_shares none;
    struct venus_guest *guest = &run->guest;
    struct gpu_renderer *next = renderer_create();
    size_t size;
    require(gpu_adapter_start_sharing(&next->adapter, &guest->error), guest->error.message);
    next->borrowed = &none;
    gpu_renderer_pause(guest->renderer);
    uint8_t *state = state_save(fields, guest->renderer, &size, &guest->error);
    bool has_moved = state && state_load(fields, next, state, size, &guest->error);
    free(state);
    require(has_moved || run->has_refusals, guest->error.message);
    gpu_renderer_destroy(has_moved ? guest->renderer : next);
    if (has_moved) {
        lent_check(run);
        gpu_renderer_lend(guest->renderer = next, &run->lent);
        run->seen_size = lent_read(run, run->seen);
    }
    gpu_renderer_resume(guest->renderer);
}

static void step_take(struct run *run, struct input *input)
{
    uint32_t number = input_number(input, 2) % STEPS;
    if (number >= STEP_FORK) {
        if (run->forks++ < MAX_FORKS)
            fork_enter(run);
    } else if (number >= STEP_RUN) {
        recording_run(run);
        recording_begin(run);
    } else {
        struct input values = input_piece(input, 1);
        if (number < VENUS_COMMAND_LIMIT && venus_commands[number] &&
            venus_command_invent(&run->guest.command, number, context_of(run), &values))
            command_try(run);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static struct run run;
    struct input input = {bytes, size};
    struct venus_guest *guest = &run.guest;
    setenv("LP_NUM_THREADS", "0", true);
    setenv("VK_LOADER_DRIVERS_SELECT", "*lvp*", true); /* the others only slow each start */
    memset(&run, 0, sizeof run);
    struct gpu_renderer *renderer = renderer_create();
    gpu_renderer_resume(renderer);
    venus_guest_open(guest, renderer, 1);
    venus_scene_create(guest);
    weights_create(guest);
    recording_begin(&run);
    while (input.size)
        step_take(&run, &input);
    recording_run(&run);
    venus_guest_close(guest);
    require(!guest->renderer->memory.used && !guest->renderer->overhead.used,
            "memory outlives its context");
    gpu_renderer_destroy(guest->renderer);
    lent_check(&run);
    return 0;
}
