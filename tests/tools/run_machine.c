/* Runs one machine in the foreground, without the daemon, with its serial port on stdin and stdout.
 * For the bare-metal guests, the nested rig, Wine, debuggers and profilers. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/block/format.h"
#include "host/descriptor.h"
#include "tests/tools/save_machine.h"
#include "vmm/machine.h"
#include "vmm/saved.h"

static const char usage[] =
    "run_machine --kernel FILE [--initrd FILE] [--append TEXT] [--engine NAME] [--cpus N]\n"
    "  [--firmware FILE [--variables FILE | --display-rom FILE]]    instead of a kernel\n"
    "  [--memory MIB] [--cpu-features NAME=on|off,...] [--reboot] [--counters] [--gpu]\n"
    "  [--disk FILE[,nvme|scsi|sata][,readonly][,cache][,cdrom][,snapshot]]...\n"
    "  [--timeout SECONDS] [--until TEXT]    end after that long, or once the guest prints TEXT\n"
    "  [--save PREFIX] [--restore PREFIX]    PREFIX.state and PREFIX.memory; saves at that end\n"
    "  [--new-generation]                    after --restore: tells the guest that it is a copy\n"
    "  [--cycle MS]                          saves and restores that often\n"
    "  [--cycles N]                          ends after that many, or only then looks for TEXT\n"
    "  [--live]                              a cycle has two live snapshots instead of a save\n"
    "Exit codes: 0 power-off, saved or TEXT seen; 1 error; 10 reboot; 11 panic; 12 triple fault;\n"
    "13 engine failure; 14 paused by a host failure or damage; 124 timeout\n";

struct run {
    uv_loop_t *loop;
    struct machine_config config;
    struct machine *machine;
    const char *until, *save;
    bool counters, live;
    unsigned timeout_ms, cycle_ms, cycles, last_cycle, snapshots;
    struct machine_saved chain; /* the latest cycle's state, a child of the one before */
    struct machine_saved newest;
    uv_timer_t timeout, cycle, seen;
    char tail[256]; /* the latest output */

    uv_async_t input_arrived;
    uv_sem_t input_taken;
    uint8_t input[256];
    _Atomic size_t input_size;
};

static void check(bool done, const struct error *error)
{
    if (!done) {
        fprintf(stderr, "run_machine: %s\n", error->message);
        exit(1);
    }
}

static uv_file open_file(const char *prefix, const char *suffix, int flags)
{
    char path[4096];
    snprintf(path, sizeof path, "%s%s", prefix, suffix);
    uv_fs_t request;
    /* A new file, as the old one may still be mapped. On Windows that would keep its name too. */
    if (flags & UV_FS_O_CREAT) {
        char old[sizeof path + 32];
        snprintf(old, sizeof old, "%s.%llu", path, (unsigned long long)uv_hrtime());
        uv_fs_rename(NULL, &request, path, old, NULL);
        uv_fs_req_cleanup(&request);
        uv_fs_unlink(NULL, &request, old, NULL);
        uv_fs_req_cleanup(&request);
    }
    uv_file file = uv_fs_open(NULL, &request, path, flags, 0600, NULL);
    uv_fs_req_cleanup(&request);
    struct error error;
    check(file >= 0 || error_set(&error, ERR_INTERNAL, "%s: %s", path, uv_strerror(file)), &error);
    return file;
}

/* A file that is gone when the program ends. */
static uv_file scratch_file(void)
{
    char path[4096];
    size_t size = sizeof path - 64;
    uv_os_tmpdir(path, &size);
    snprintf(path + size, 64, "/berth-%d-%llu", (int)uv_os_getpid(),
             (unsigned long long)uv_hrtime());
    uv_file file = open_file(path, "", UV_FS_O_RDWR | UV_FS_O_CREAT);
    uv_fs_t request;
    uv_fs_unlink(NULL, &request, path, NULL);
    uv_fs_req_cleanup(&request);
    return file;
}

static struct machine_saved open_saved(const char *prefix, int flags)
{
    return (struct machine_saved){.state = open_file(prefix, ".state", flags),
                                  .layer_count = 1,
                                  .layers = {open_file(prefix, ".memory", flags)}};
}

static void save(struct run *run)
{
    struct error error;
    struct machine_saved saved = open_saved(run->save, UV_FS_O_RDWR | UV_FS_O_CREAT);
    check(save_machine(run->machine, saved.state, saved.layers[0], &error), &error);
}

static void finish(struct run *run, int code)
{
    if (run->counters) {
        json_t *counters = machine_counters(run->machine);
        json_dumpf(counters, stderr, JSON_INDENT(1));
        fputc('\n', stderr);
        json_decref(counters);
    }
    if (run->cycle_ms)
        fprintf(stderr, "run_machine: restored %u times\n", run->cycles);
    machine_destroy(run->machine);
    exit(code);
}

static void on_end(uv_timer_t *timer)
{
    struct run *run = timer->data;
    if (run->save)
        save(run);
    finish(run, timer == &run->seen || (run->save && !run->until) ? 0 : 124);
}

static void on_output(void *context, const uint8_t *bytes, size_t size)
{
    struct run *run = context;
    struct error ignored;
    descriptor_write(1, bytes, size, DESCRIPTOR_POSITION, "the output", &ignored);
    size_t length = run->until && run->cycles >= run->last_cycle ? strlen(run->until) : 0;
    for (size_t i = 0; i < size && length > 0 && length <= sizeof run->tail; i++) {
        memmove(run->tail, run->tail + 1, length - 1);
        run->tail[length - 1] = (char)bytes[i];
        if (memcmp(run->tail, run->until, length) == 0)
            uv_timer_start(&run->seen, on_end, 0, 0);
    }
}

static void on_changed(void *context)
{
    static const int codes[] = {
        [MACHINE_HOST_FAILURE] = 14, [MACHINE_STATE_DAMAGED] = 14, [MACHINE_POWER_OFF] = 0,
        [MACHINE_REBOOT] = 10,       [MACHINE_PANIC] = 11,         [MACHINE_TRIPLE_FAULT] = 12,
        [MACHINE_FAILED] = 13,
    };
    struct run *run = context;
    const struct machine_status *status = machine_status(run->machine);
    if (status->reason < MACHINE_HOST_FAILURE)
        return;
    fprintf(stderr, "run_machine: %s %s\n", machine_reason_name(status->reason), status->detail);
    finish(run, codes[status->reason]);
}

static void input_offer(void *context)
{
    struct run *run = context;
    size_t size = run->input_size;
    if (size == 0)
        return;
    size_t taken = machine_serial_input(run->machine, run->input, size);
    memmove(run->input, run->input + taken, size - taken);
    run->input_size = size - taken;
    if (taken == size)
        uv_sem_post(&run->input_taken);
}

static void on_input(uv_async_t *arrived)
{
    input_offer(arrived->data);
}

/* A thread, as stdin may be a terminal, a pipe or a file. */
static void input_thread(void *argument)
{
    struct run *run = argument;
    for (;;) {
        uv_fs_t request;
        uv_buf_t buffer = uv_buf_init((char *)run->input, sizeof run->input);
        int size = uv_fs_read(NULL, &request, 0, &buffer, 1, -1, NULL);
        uv_fs_req_cleanup(&request);
        if (size <= 0)
            return;
        run->input_size = size;
        uv_async_send(&run->input_arrived);
        uv_sem_wait(&run->input_taken);
    }
}

static void start(struct run *run)
{
    struct error error;
    struct machine_observer observer = {{run, on_output, input_offer}, on_changed};
    run->machine = machine_create(run->loop, &run->config, &observer, &error);
    check(run->machine && machine_resume(run->machine, &error), &error);
    input_offer(run);
}

/* Layers that drop out stay open, as the machine may be checking them. */
static void chain_extend(struct machine_saved *chain, const struct machine_saved *newest)
{
    struct error error;
    struct saved_description needs;
    struct machine_saved old = *chain;
    check(saved_describe(newest->state, &needs, &error), &error);
    *chain = *newest;
    for (unsigned i = 0; i < old.layer_count; i++) {
        char id[SAVED_ID_TEXT];
        check(saved_layer_id(old.layers[i], id, &error), &error);
        for (unsigned j = 0; j < needs.layer_count; j++)
            if (strcmp(id, needs.layers[j].id) == 0)
                chain->layers[chain->layer_count++] = old.layers[i];
    }
    descriptor_close(old.state);
}

static void on_cycle(uv_timer_t *timer);

static void on_restore_due(uv_timer_t *timer)
{
    struct run *run = timer->data;
    chain_extend(&run->chain, &run->newest);
    if (!run->live || ++run->snapshots % 2 == 0) {
        machine_destroy(run->machine);
        run->config.saved = run->chain;
        start(run);
        run->cycles++;
    }
    uv_update_time(run->loop);
    uv_timer_start(timer, on_cycle, run->cycle_ms, 0);
}

static void on_snapshot_done(void *context, uint64_t pause_ns, const struct error *error)
{
    struct run *run = context;
    if (error)
        fprintf(stderr, "run_machine: %s\n", error->message);
    else if (run->live)
        fprintf(stderr, "run_machine: paused for %.1f ms\n", (double)pause_ns / 1e6);
    if (error && error->code != ERR_WRONG_STATE)
        exit(1);
    if (!error)
        uv_timer_start(&run->cycle, on_restore_due, 0, 0);
}

static void on_cycle(uv_timer_t *timer)
{
    struct run *run = timer->data;
    if (run->last_cycle && run->cycles == run->last_cycle) {
        if (!run->until)
            finish(run, 0);
        return;
    }
    struct machine_snapshot snapshot;
    machine_snapshot_init(&snapshot);
    run->newest = (struct machine_saved){
        .state = scratch_file(), .layer_count = 1, .layers = {scratch_file()}};
    snapshot.state = run->newest.state;
    snapshot.memory = run->newest.layers[0];
    snapshot.parent = run->chain.state;
    snapshot.live = run->live;
    snapshot.suspend = !run->live;
    machine_take_snapshot(run->machine, &snapshot, on_snapshot_done, run);
}

/* Sends the disk's writes to a scratch file. */
static void overlay_add(struct machine_disk *disk, struct block_layer base)
{
    struct error error;
    struct block_description description;
    uv_file file = scratch_file();
    check(block_layer_describe(base, &description, &error) &&
              block_overlay_create(file, description.size, NULL, base.format, &error),
          &error);
    disk->layers[disk->layer_count++] = disk->layers[0];
    disk->layers[0] = (struct machine_disk_layer){file, "qcow2"};
}

static void disk_add(struct machine_config *config, char *text)
{
    struct error error;
    check(config->disk_count < MACHINE_MAX_DISKS ||
              error_set(&error, ERR_INTERNAL, "too many disks"),
          &error);
    struct machine_disk *disk = &config->disks[config->disk_count++];
    *disk = (struct machine_disk){.controller = "nvme", .layer_count = 1};
    const char *path = strtok(text, ",");
    bool snapshot = false;
    for (const char *word; (word = strtok(NULL, ","));) {
        bool *flag = strcmp(word, "readonly") == 0   ? &disk->read_only
                     : strcmp(word, "cache") == 0    ? &disk->cache
                     : strcmp(word, "cdrom") == 0    ? &disk->cdrom
                     : strcmp(word, "snapshot") == 0 ? &snapshot
                                                     : NULL;
        if (flag)
            *flag = true;
        else
            snprintf(disk->controller, sizeof disk->controller, "%s", word);
    }
    bool writable = !disk->read_only && !disk->cdrom && !snapshot;
    struct block_layer layer = {.file = open_file(path, "", writable ? UV_FS_O_RDWR : 0)};
    check(block_format_detect(layer.file, &layer.format, &error), &error);
    disk->layers[0].file = layer.file;
    snprintf(disk->layers[0].format, sizeof disk->layers[0].format, "%s",
             block_format_name(layer.format));
    if (snapshot)
        overlay_add(disk, layer);
}

static void options_parse(struct run *run, int count, char **arguments)
{
    static const struct option options[] = {
        {"kernel", 1, 0, 'k'},
        {"initrd", 1, 0, 'i'},
        {"append", 1, 0, 'a'},
        {"engine", 1, 0, 'e'},
        {"cpus", 1, 0, 'c'},
        {"memory", 1, 0, 'm'},
        {"cpu-features", 1, 0, 'f'},
        {"reboot", 0, 0, 'b'},
        {"counters", 0, 0, 'n'},
        {"disk", 1, 0, 'd'},
        {"timeout", 1, 0, 't'},
        {"until", 1, 0, 'u'},
        {"save", 1, 0, 's'},
        {"restore", 1, 0, 'r'},
        {"new-generation", 0, 0, 'g'},
        {"cycle", 1, 0, 'y'},
        {"firmware", 1, 0, 'F'},
        {"variables", 1, 0, 'V'},
        {"display-rom", 1, 0, 'D'},
        {"cycles", 1, 0, 'Y'},
        {"live", 0, 0, 'L'},
        {"gpu", 0, 0, 'G'},
        {0},
    };
    struct machine_config *config = &run->config;
    for (int option; (option = getopt_long(count, arguments, "", options, NULL)) != -1;) {
        switch (option) {
        case 'k': config->kernel = open_file(optarg, "", UV_FS_O_RDONLY); break;
        case 'i': config->initrd = open_file(optarg, "", UV_FS_O_RDONLY); break;
        case 'F': config->firmware.code = open_file(optarg, "", UV_FS_O_RDONLY); break;
        case 'V': config->firmware.variables = open_file(optarg, "", UV_FS_O_RDWR); break;
        case 'D': config->firmware.display_rom = open_file(optarg, "", UV_FS_O_RDONLY); break;
        case 'a': snprintf(config->append, sizeof config->append, "%s", optarg); break;
        case 'e': snprintf(config->engine, sizeof config->engine, "%s", optarg); break;
        case 'c': config->cpus = strtoul(optarg, NULL, 10); break;
        case 'm': config->memory = strtoull(optarg, NULL, 10) << 20; break;
        case 'f': snprintf(config->cpu_features, sizeof config->cpu_features, "%s", optarg); break;
        case 'b': config->stop_on_reboot = false; break;
        case 'n': run->counters = true; break;
        case 'G': config->gpu.enabled = true; break;
        case 'd': disk_add(config, optarg); break;
        case 't': run->timeout_ms = (unsigned)(strtod(optarg, NULL) * 1000); break;
        case 'u': run->until = optarg; break;
        case 's': run->save = optarg; break;
        case 'r': config->saved = open_saved(optarg, UV_FS_O_RDONLY); break;
        case 'g': config->saved.new_generation = true; break;
        case 'y': run->cycle_ms = strtoul(optarg, NULL, 10); break;
        case 'Y': run->last_cycle = strtoul(optarg, NULL, 10); break;
        case 'L': run->live = true; break;
        default: fputs(usage, stderr); exit(1);
        }
    }
    config->firmware.enabled = config->firmware.code != MACHINE_NO_FILE;
    if (count == 1 || optind < count) {
        fputs(usage, stderr);
        exit(1);
    }
}

int main(int count, char **arguments)
{
    static struct run run;
    run.loop = uv_default_loop();
    machine_config_init(&run.config);
    run.config.stop_on_reboot = true;
    options_parse(&run, count, arguments);
    run.chain = run.config.saved;

    run.timeout.data = run.cycle.data = run.seen.data = run.input_arrived.data = &run;
    uv_timer_init(run.loop, &run.timeout);
    uv_timer_init(run.loop, &run.cycle);
    uv_timer_init(run.loop, &run.seen);
    uv_async_init(run.loop, &run.input_arrived, on_input);
    uv_sem_init(&run.input_taken, 0);
    start(&run);
    uv_thread_t reader;
    uv_thread_create(&reader, input_thread, &run);
    uv_update_time(run.loop);
    if (run.timeout_ms)
        uv_timer_start(&run.timeout, on_end, run.timeout_ms, 0);
    if (run.cycle_ms)
        uv_timer_start(&run.cycle, on_cycle, run.cycle_ms, 0);
    return uv_run(run.loop, UV_RUN_DEFAULT);
}
