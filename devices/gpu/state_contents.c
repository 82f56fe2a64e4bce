/* What GPU memory holds, in pieces. Those that are all zero are left out, as new memory is. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/gpu/state.h"
#include "devices/gpu/upload.h"
#include "devices/state_codec.h"

/* A buffer that the host reads at full speed, for memory and images that it cannot. */
struct stage {
    struct state *state;
    struct gpu_budget budget; /* of its own, so that a VM at its limit can be saved */
    struct gpu_allocation *allocation;
    struct wire_bytes jobs; /* of struct gpu_piece_job: memory that is yet to be loaded */
};

/* Returns whether the state has that piece. */
static bool piece_state(struct state *state, uint32_t tag, uint32_t index, uint8_t *bytes,
                        size_t size)
{
    if ((!state_loading(state) && bytes_are_zero(bytes, size)) || !state_enter(state, tag, index))
        return false;
    state_bulk(state, 1, bytes, size);
    state_leave(state);
    return state_ok(state);
}

void gpu_pages_state(struct state *state, uint32_t tag, const struct gpu_blob *pages)
{
    for (uint64_t at = 0; at < pages->size && state_ok(state); at += GPU_PIECE)
        piece_state(state, tag, at / GPU_PIECE, (uint8_t *)pages->bytes + at,
                    min_u64(GPU_PIECE, pages->size - at));
}

static bool stage_fail(struct stage *stage, const char *cause)
{
    struct error error;
    gpu_copy_failed(&error, cause);
    state_fail(stage->state, &error);
    return false;
}

static bool stage_prepare(struct stage *stage, struct gpu_device *device)
{
    if (stage->allocation && stage->allocation->device != device) {
        gpu_allocation_release(stage->allocation);
        stage->allocation = NULL;
    }
    if (!stage->allocation)
        gpu_allocation_create_mapped(device, &stage->budget, VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                                     GPU_PIECE, &stage->allocation);
    return stage->allocation || stage_fail(stage, "the driver is out of memory");
}

/* Records a copy between the stage and a part of an object, in the state's direction. */
typedef void copier(const struct stage *stage, VkCommandBuffer chore, const void *object,
                    const void *part);

static bool copy(struct stage *stage, copier *record, const void *object, const void *part)
{
    struct gpu_device *device = stage->allocation->device;
    record(stage, gpu_chore_begin(device), object, part);
    return gpu_chore_finish(device) || stage_fail(stage, GPU_LOST_MESSAGE);
}

/* With `always`, zeros too are loaded. */
static bool staged_state(struct stage *stage, uint32_t index, size_t size, bool always,
                         copier *record, const void *object, const void *part)
{
    struct state *state = stage->state;
    uint8_t *bytes = stage->allocation->view.bytes;
    if (!state_loading(state) && !copy(stage, record, object, part))
        return false;
    bool present = piece_state(state, 1, index, bytes, size);
    if (state_loading(state) && (present || always)) {
        if (!present)
            memset(bytes, 0, size);
        copy(stage, record, object, part);
    }
    return state_ok(state);
}

static void range_copy(const struct stage *stage, VkCommandBuffer chore, const void *object,
                       const void *range)
{
    const struct gpu_allocation *allocation = object;
    allocation->device->vk->CmdCopyBuffer(chore, allocation->whole, stage->allocation->whole, 1,
                                          range);
}

static void memory_save(struct stage *stage, const struct gpu_allocation *allocation)
{
    const struct gpu_blob *view = &allocation->view;
    if (gpu_is_cached(allocation)) {
        gpu_pages_state(stage->state, 1, view);
        return;
    }
    bool good = stage_prepare(stage, allocation->device);
    for (uint64_t at = 0; good && at < view->size; at += GPU_PIECE) {
        VkBufferCopy range = {at, 0, min_u64(GPU_PIECE, view->size - at)};
        good =
            staged_state(stage, at / GPU_PIECE, range.size, false, range_copy, allocation, &range);
    }
}

static void jobs_run(struct stage *stage)
{
    struct error error;
    if (stage->jobs.failed)
        stage_fail(stage, "the host is out of memory");
    if (stage->jobs.size && state_ok(stage->state) &&
        !gpu_upload((struct gpu_piece_job *)stage->jobs.bytes,
                    stage->jobs.size / sizeof(struct gpu_piece_job), &error))
        state_fail(stage->state, &error);
    wire_bytes_free(&stage->jobs);
}

/* Borrowed memory holds its contents already. */
static void memory_locate(struct stage *stage, const struct gpu_allocation *allocation)
{
    struct state *state = stage->state;
    const struct gpu_piece_job *earlier = (struct gpu_piece_job *)stage->jobs.bytes;
    if (earlier && earlier->allocation->device != allocation->device)
        jobs_run(stage);
    for (uint64_t at = 0; at < allocation->view.size; at += GPU_PIECE) {
        struct gpu_piece_job job = {.allocation = allocation, .offset = at};
        if (!state_enter(state, 1, at / GPU_PIECE))
            continue;
        if (state_bulk_locate(state, 1, min_u64(GPU_PIECE, allocation->view.size - at),
                              &job.place) &&
            !allocation->is_borrowed)
            wire_bytes_add(&stage->jobs, &job, sizeof job);
        state_leave(state);
    }
}

static void rows_copy(const struct stage *stage, VkCommandBuffer chore, const void *image,
                      const void *rows)
{
    const struct gpu_driver *vk = stage->allocation->device->vk;
    VkBuffer buffer = stage->allocation->whole;
    if (state_loading(stage->state))
        vk->CmdCopyBufferToImage(chore, buffer, gpu_native(image), VK_IMAGE_LAYOUT_GENERAL, 1,
                                 rows);
    else
        vk->CmdCopyImageToBuffer(chore, gpu_native(image), VK_IMAGE_LAYOUT_GENERAL, buffer, 1,
                                 rows);
}

static bool level_state(struct stage *stage, const struct gpu_image *image, uint32_t level,
                        uint32_t *index)
{
    VkExtent3D size = gpu_image_extent(image, level);
    size_t row = (size_t)size.width * venus_texel_sizes[image->info.format];
    bool good = true;
    for (uint32_t slice = 0; slice < size.depth * image->info.arrayLayers; slice++) {
        for (uint32_t y = 0, rows; good && y < size.height; y += rows) {
            rows = min_u64(GPU_PIECE / row, size.height - y);
            VkBufferImageCopy part = {
                .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, level, slice / size.depth, 1},
                .imageOffset = {0, y, slice % size.depth},
                .imageExtent = {size.width, rows, 1}};
            good = staged_state(stage, (*index)++, rows * row, true, rows_copy, image, &part);
        }
    }
    return good;
}

/* Cards keep part of an optimal image outside its memory, such as how it is compressed. */
static void image_state(struct stage *stage, const struct gpu_image *image)
{
    struct gpu_device *device = image->bindable.object.device;
    uint32_t index = 0;
    bool good = stage_prepare(stage, device);
    if (good && state_loading(stage->state)) {
        gpu_image_initialize(image, gpu_chore_begin(device));
        gpu_chore_submit(device);
    }
    for (uint32_t level = 0; good && level < image->info.mipLevels; level++)
        good = level_state(stage, image, level, &index);
}

/* Objects are numbered in the order of their ids, which a rebuilt context shares. */
static void objects_state(struct stage *stage, struct gpu_object **objects, uint32_t tag,
                          VkObjectType type)
{
    for (uint32_t index = 0; *objects && state_check(stage->state, true, ""); objects++) {
        const struct gpu_image *image = (struct gpu_image *)*objects;
        if ((*objects)->type != type || !gpu_object_is_usable(*objects) ||
            (type == VK_OBJECT_TYPE_IMAGE && image->info.tiling == VK_IMAGE_TILING_LINEAR) ||
            !state_enter(stage->state, tag, index++))
            continue;
        if (type == VK_OBJECT_TYPE_IMAGE)
            image_state(stage, image);
        else if (state_loading(stage->state))
            memory_locate(stage, ((struct gpu_memory *)*objects)->allocation);
        else
            memory_save(stage, ((struct gpu_memory *)*objects)->allocation);
        state_leave(stage->state);
    }
}

void gpu_contents_state(struct gpu_context *context, struct state *state)
{
    struct stage stage = {.state = state, .budget.limit = GPU_PIECE};
    struct gpu_object **objects = (struct gpu_object **)gpu_table_list(&context->objects);
    if (!objects) {
        stage_fail(&stage, "the host is out of memory");
        return;
    }
    objects_state(&stage, objects, 1, VK_OBJECT_TYPE_DEVICE_MEMORY);
    jobs_run(&stage);
    objects_state(&stage, objects, 2, VK_OBJECT_TYPE_IMAGE);
    if (stage.allocation)
        gpu_allocation_release(stage.allocation);
    free(objects);
}
