/* Unpacks layers in a VM that has the draft's disk and nothing else of the host's. The VM has no
 * record, and ends with the daemon. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/streams/agent_client.h"
#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/images/decompress.h"
#include "daemon/service/worker_process.h"
#include "daemon/store/chain.h"
#include "daemon/trial/engines.h"
#include "host/disk.h"
#include "host/relay.h"
#include "vmm/worker/worker.h"

#define KERNEL_OPTIONS "console=ttyS0 quiet cryptomgr.notests rcupdate.rcu_expedited=1"

enum { MEMORY = 768 << 20, CHUNK = 256 << 10, OUTPUT_LIMIT = 400 };
enum { STALL_LIMIT_MS = 10 * 60 * 1000, BOOT_POLL_MS = 10, KILL_WAIT_MS = 5000 };
enum { REPORT_INTERVAL_MS = 200, VMS_MAX = 4, QUEUE_POLL_MS = 50 };

struct unpacker {
    struct agent_client agent; /* first, for its callbacks */
    struct image_draft *draft;
    struct path folder, socket; /* the worker's */
    struct worker_process process;
    uv_file disk, tether;
    uint64_t size; /* of the layers so far */
    unsigned stalled_ms;
    char output[OUTPUT_LIMIT]; /* of the latest command, on one line */
    char chunk[CHUNK];
};

bool container_check_size(const struct service *service, uint64_t size, struct error *error)
{
    uint64_t limit = (uint64_t)member_number(service->configuration, "container_limit");
    return size <= limit ||
           error_set(error, ERR_TOO_LARGE,
                     "the image holds over %llu MiB, which is the service's container_limit",
                     (unsigned long long)limit >> 20);
}

static bool disk_create(struct unpacker *unpacker, struct error *error)
{
    struct image_draft *draft = unpacker->draft;
    struct path blank = service_data_path(draft->service, "container/blank.qcow2");
    struct chain_source source = {.path = blank.text, .format = "qcow2", .is_own = true};
    struct chain chain = {0};
    unpacker->disk = file_open(path_join(draft->folder.text, IMAGE_DISK).text,
                               UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    bool ok = unpacker->disk >= 0 && chain_open_alone(&chain, &source, error);
    if (ok)
        ok = block_chain_convert(chain.layers, 1, (struct block_layer){unpacker->disk, BLOCK_RAW},
                                 error);
    chain_close(&chain);
    json_object_set_new(draft->record, "format", json_string(block_format_name(BLOCK_RAW)));
    return ok && file_check(host_disk_resize(unpacker->disk, CONTAINER_DISK_MAX), "grow",
                            "the image's disk", error);
}

static bool reply_take(json_t *reply)
{
    json_decref(reply);
    return reply;
}

static bool machine_start(struct unpacker *unpacker, struct machine_config *config,
                          struct error *error)
{
    const char *folder = unpacker->draft->folder.text;
    config->kernel = file_open(path_join(folder, IMAGE_KERNEL).text, UV_FS_O_RDONLY, error);
    config->initrd = file_open(path_join(folder, IMAGE_INITRD).text, UV_FS_O_RDONLY, error);
    bool ok = config->kernel >= 0 && config->initrd >= 0 &&
              reply_take(worker_start(unpacker->socket.text, config, error));
    file_close(config->kernel);
    file_close(config->initrd);
    return ok;
}

static bool vm_start(struct unpacker *unpacker, struct error *error)
{
    struct service *service = unpacker->draft->service;
    struct machine_config config;
    machine_config_init(&config);
    config.memory = MEMORY;
    config.stop_on_reboot = true;
    config.disk_count = 1;
    config.disks[0] = (struct machine_disk){"nvme", .cache = true, .layer_count = 1,
                                            .layers = {{unpacker->disk, "raw"}}};
    snprintf(config.append, sizeof config.append, KERNEL_OPTIONS " -- " CONTAINER_UNPACK_ARGUMENT);
    if (!engines_configure(service, NULL, &config, error))
        return false;
    if (!service_scratch(service, &unpacker->folder, error))
        return false;
    unpacker->socket = path_join(unpacker->folder.text, "worker.sock");
    snprintf(unpacker->process.role, sizeof unpacker->process.role, "unpack");
    if (!worker_process_start(service, &unpacker->process, unpacker->socket.text, false,
                              worker_relaxations(service), error))
        return false;
    if (!reply_take(worker_open_stream(unpacker->socket.text, "tether", NULL, NULL,
                                       &unpacker->tether, error)))
        return false;
    return machine_start(unpacker, &config, error);
}

static void vm_end(struct unpacker *unpacker)
{
    struct host_exit exit;
    if (unpacker->process.handle) {
        host_worker_kill(unpacker->process.handle);
        host_worker_wait(unpacker->process.handle, KILL_WAIT_MS, &exit);
    }
    file_close(unpacker->agent.stream);
    file_close(unpacker->tether);
    if (!*unpacker->folder.text)
        return;
    worker_process_forget(unpacker->draft->service, &unpacker->process, unpacker->socket.text);
    service_scratch_drop(unpacker->folder.text);
}

/* Fails if the caller has gone, or the VM is stuck or has stopped. */
static bool vm_check(struct unpacker *unpacker, unsigned waited_ms, struct error *error)
{
    struct caller *caller = unpacker->draft->caller;
    if (caller->is_gone(caller))
        return error_caller_gone(error);
    if ((unpacker->stalled_ms += waited_ms) > STALL_LIMIT_MS)
        return error_set(error, ERR_TIMED_OUT, "the VM that unpacks it is stuck");
    json_t *status = worker_call(unpacker->socket.text, "status", NULL, NULL, error);
    if (!status)
        return error_prefix(error, "the VM that unpacks it");
    const char *reason = text_member(status, "reason", "");
    bool is_running = !strcmp(text_member(status, "state", ""), "running");
    if (!is_running)
        error_set(error, strcmp(reason, "host_failure") ? ERR_DAMAGED_IMAGE : ERR_NO_SPACE,
                  "the VM that unpacks it has stopped: %s", text_member(status, "detail", reason));
    json_decref(status);
    return is_running;
}

static bool stall_check(struct agent_client *agent, struct error *error)
{
    return vm_check((struct unpacker *)agent, HOST_STALL_MS, error);
}

static bool output_keep(void *context, uint8_t type, const void *data, size_t size,
                        struct error *error)
{
    (void)type, (void)error;
    char *line = ((struct unpacker *)context)->output;
    for (size_t i = 0, used = strlen(line); i < size && used < OUTPUT_LIMIT - 1; i++) {
        char letter = ((const char *)data)[i];
        if ((unsigned char)letter >= ' ')
            line[used++] = letter;
    }
    return true;
}

static bool agent_await(struct unpacker *unpacker, struct error *error)
{
    struct agent_client *agent = &unpacker->agent;
    for (unpacker->stalled_ms = 0;; uv_sleep(BOOT_POLL_MS)) {
        file_close(agent->stream);
        *agent = (struct agent_client){-1, output_keep, unpacker, .check = stall_check};
        if (!reply_take(worker_open_stream(unpacker->socket.text, "agent", NULL, NULL,
                                           &agent->stream, error)))
            return error_prefix(error, "the VM that unpacks it");
        if (agent_step(agent, error))
            return true;
        if (error->code != ERR_AGENT_LOST || !vm_check(unpacker, BOOT_POLL_MS, error))
            return false;
    }
}

static bool command_start(struct unpacker *unpacker, const char *verb, struct error *error)
{
    struct agent_request request = {(const char *[]){"/" CONTAINER_UNPACKER, verb, NULL},
                                    .program = AGENT_PROGRAM_SYSTEM};
    memset(unpacker->output, 0, sizeof unpacker->output);
    return agent_await(unpacker, error) && agent_start(&unpacker->agent, &request, error);
}

static bool command_check(const struct unpacker *unpacker, struct error *error)
{
    if (!unpacker->agent.exit_code)
        return true;
    if (*unpacker->output)
        return error_set(error, ERR_DAMAGED_IMAGE, "%s", unpacker->output);
    return error_set(error, ERR_DAMAGED_IMAGE, "unpacking it ended with status %u",
                     unpacker->agent.exit_code);
}

static bool command_finish(struct unpacker *unpacker, struct error *error)
{
    return agent_finish(&unpacker->agent, error) && command_check(unpacker, error);
}

/* The guest stops reading at the archive's last entry, but the checksum covers the padding too. */
static bool layer_send(struct unpacker *unpacker, struct decompressor *source,
                       struct hasher *hasher, const char *message, struct error *error)
{
    struct caller *caller = unpacker->draft->caller;
    uint64_t report_time = 0;
    int64_t count;
    while ((count = decompressor_read(source, unpacker->chunk, CHUNK, error)) > 0) {
        unpacker->size += (uint64_t)count;
        if (!container_check_size(unpacker->draft->service, unpacker->size, error))
            return false;
        hasher_add(hasher, unpacker->chunk, (size_t)count);
        unpacker->stalled_ms = 0;
        if (!agent_write(&unpacker->agent, unpacker->chunk, (size_t)count, error))
            return false;
        if (!command_check(unpacker, error))
            return false;
        if (uv_hrtime() < report_time)
            continue;
        report_time = uv_hrtime() + REPORT_INTERVAL_MS * NS_PER_MS;
        caller->progress(caller, decompressor_progress(source, message));
        if (caller->is_gone(caller))
            return error_caller_gone(error);
    }
    return count == 0;
}

static bool layer_unpack(struct unpacker *unpacker, const struct container_layer *layer,
                         const char *message, struct error *error)
{
    struct decompressor *source =
        decompressor_open(layer->file.text, layer->offset, layer->size, error);
    if (!source)
        return false;
    struct hasher hasher;
    struct error mismatch;
    hasher_begin(&hasher, &layer->contents);
    bool ok = command_start(unpacker, "layer", error) &&
              layer_send(unpacker, source, &hasher, message, error);
    decompressor_close(source);
    if (!hasher_finish(&hasher, &mismatch) && ok) {
        *error = mismatch;
        return error_prefix(error, "after decompression");
    }
    return ok && command_finish(unpacker, error);
}

static bool layers_unpack(struct unpacker *unpacker, const struct container_image *image,
                          struct error *error)
{
    for (size_t i = 0; i < image->layer_count; i++) {
        char message[80];
        snprintf(message, sizeof message, "Unpacking layer %zu of %zu", i + 1, image->layer_count);
        if (!layer_unpack(unpacker, &image->layers[i], message, error))
            return error_prefix(error, "layer %zu", i + 1);
    }
    return command_start(unpacker, "finish", error) && command_finish(unpacker, error);
}

/* Cuts the disk to the size of its file system, which the "finish" command has printed. */
static bool disk_trim(struct unpacker *unpacker, struct error *error)
{
    uint64_t size = strtoull(unpacker->output, NULL, 10);
    if (!size || size > CONTAINER_DISK_MAX || size % 4096)
        return error_set(error, ERR_DAMAGED_IMAGE, "unpacking it gave a disk of no usable size");
    return file_check(host_disk_resize(unpacker->disk, size), "trim", "the image's disk", error);
}

static bool draft_fill(struct image_draft *draft, const struct container_image *image,
                       struct error *error)
{
    struct unpacker *unpacker = calloc(1, sizeof *unpacker);
    if (!unpacker)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    unpacker->draft = draft;
    unpacker->disk = unpacker->tether = unpacker->agent.stream = -1;
    bool ok = initramfs_write(draft, NULL, error);
    ok = ok && disk_create(unpacker, error);
    ok = ok && vm_start(unpacker, error);
    ok = ok && layers_unpack(unpacker, image, error);
    vm_end(unpacker);
    ok = ok && disk_trim(unpacker, error);
    file_close(unpacker->disk);
    free(unpacker);
    json_object_set_new(draft->record, "append", json_string(KERNEL_OPTIONS));
    json_object_set(draft->record, "container", image->settings);
    return ok && initramfs_write(draft, image->settings, error);
}

/* These VMs do not count towards memory_limit, so only a few run at once. Each holds one of the
 * names "#0" to "#3", which no image can have, as its slot. */
bool container_unpack(struct image_draft *draft, const struct container_image *image,
                      struct error *error)
{
    struct caller *caller = draft->caller;
    for (unsigned attempt = 0; !caller->is_gone(caller); attempt++) {
        char name[] = {'#', (char)('0' + attempt % VMS_MAX), '\0'};
        if (image_try_claim_name(draft->service, name)) {
            bool ok = draft_fill(draft, image, error);
            image_release_name(draft->service, name);
            return ok;
        }
        if (attempt == VMS_MAX)
            caller->progress(caller, json_pack("{ss}", "message", "Waiting for other images"));
        if (attempt >= VMS_MAX)
            uv_sleep(QUEUE_POLL_MS);
    }
    return error_caller_gone(error);
}
