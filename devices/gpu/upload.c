#include "devices/gpu/upload.h"

#include "devices/bytes.h"

/* A thread reads and checks about 3 GB/s, and the bus takes 25 to 50. */
enum { MAX_THREADS = 12, JOBS_FOR_A_THREAD = 8 };

struct upload {
    const struct gpu_piece_job *jobs;
    size_t count;
    atomic_size_t next;
    struct gpu_device *device;
    struct gpu_budget budget; /* of its own, so that a VM at its limit can be restored */
    uv_mutex_t lock;          /* stands in for the `work` lock among the threads */
    atomic_bool failed;
    struct error *error;
};

struct uploader {
    struct upload *upload;
    uv_thread_t thread;
    struct gpu_allocation *stage; /* two pieces: one is filled while the other is copied */
    uint64_t stage_offset;
};

static bool stage_create(struct uploader *uploader, struct error *error)
{
    struct upload *upload = uploader->upload;
    uv_mutex_lock(&upload->lock);
    VkResult result = gpu_allocation_create_mapped(upload->device, &upload->budget,
                                                   VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                                                   2 * GPU_PIECE, &uploader->stage);
    uv_mutex_unlock(&upload->lock);
    return result == VK_SUCCESS || gpu_copy_failed(error, "the driver is out of memory");
}

/* gpu_chore_begin() waits for the previous copy, so the stage's other half is then free to be
 * filled. */
static bool job_run(struct uploader *uploader, const struct gpu_piece_job *job, struct error *error)
{
    struct gpu_device *device = uploader->upload->device;
    if (gpu_is_cached(job->allocation))
        return state_bulk_read(&job->place, (uint8_t *)job->allocation->view.bytes + job->offset,
                               error);
    if (!uploader->stage && !stage_create(uploader, error))
        return false;
    VkBufferCopy range = {uploader->stage_offset ^= GPU_PIECE, job->offset, job->place.size};
    if (!state_bulk_read(&job->place, (uint8_t *)uploader->stage->view.bytes + range.srcOffset,
                         error))
        return false;
    uv_mutex_lock(&uploader->upload->lock);
    device->vk->CmdCopyBuffer(gpu_chore_begin(device), uploader->stage->whole,
                              job->allocation->whole, 1, &range);
    gpu_chore_submit(device);
    uv_mutex_unlock(&uploader->upload->lock);
    return true;
}

static void uploader_run(void *argument)
{
    struct uploader *uploader = argument;
    struct upload *upload = uploader->upload;
    struct error error;
    for (size_t index; !upload->failed && (index = upload->next++) < upload->count;)
        if (!job_run(uploader, &upload->jobs[index], &error) &&
            !atomic_exchange(&upload->failed, true))
            *upload->error = error;
}

bool gpu_upload(const struct gpu_piece_job *jobs, size_t count, struct error *error)
{
    struct gpu_device *device = jobs->allocation->device;
    struct upload upload = {
        .jobs = jobs, .count = count, .device = device, .budget.limit = UINT64_MAX, .error = error};
    struct uploader uploaders[MAX_THREADS];
    unsigned wanted =
        min_u64(min_u64(MAX_THREADS, uv_available_parallelism()), 1 + count / JOBS_FOR_A_THREAD);
    uv_mutex_init(&upload.lock);
    for (unsigned i = 0; i < MAX_THREADS; i++)
        uploaders[i] = (struct uploader){.upload = &upload};
    unsigned running = 1; /* the caller is the first */
    while (running < wanted &&
           gpu_thread_start(&uploaders[running].thread, uploader_run, &uploaders[running]))
        running++;
    uploader_run(&uploaders[0]);
    for (unsigned i = 1; i < running; i++)
        uv_thread_join(&uploaders[i].thread);
    gpu_device_wait(device, device->submitted, UINT64_MAX);
    for (unsigned i = 0; i < running; i++)
        if (uploaders[i].stage)
            gpu_allocation_release(uploaders[i].stage);
    uv_mutex_destroy(&upload.lock);
    return !upload.failed &&
           (!device->lost || gpu_copy_failed(error, "the driver lost the device"));
}
