/* Requests on real files, many at once, in each cache mode and on each back end. */
#include <seccomp.h>

#include "devices/block/disk.h"
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "host/pages.h"
#include "tests/unit/support/images.h"

/* Each job has a stripe of its own, so neighbours share clusters and host blocks but no sector. */
enum { JOBS = 32, STRIPE = 45 * 512, SIZE = JOBS * STRIPE, ROOM = 32 << 10 };

struct job {
    struct block_request request;
    uv_buf_t buffers[2];
};

static void finished(void *semaphore, struct block_request *list)
{
    for (struct block_request *next; list; list = next) {
        next = list->next;
        uv_sem_post(semaphore);
    }
}

/* Returns how many finished at once. */
static unsigned run(struct block *block, struct job *jobs, unsigned count)
{
    uv_sem_t semaphore;
    unsigned at_once = 0;
    uv_sem_init(&semaphore, 0);
    for (unsigned i = 0; i < count; i++) {
        jobs[i].request.finished = finished;
        jobs[i].request.owner = &semaphore;
        at_once += block_submit(block, &jobs[i].request);
    }
    block_drain(block);
    for (unsigned i = at_once; i < count; i++)
        assert_int_equal(uv_sem_trywait(&semaphore), 0);
    assert_int_not_equal(uv_sem_trywait(&semaphore), 0);
    uv_sem_destroy(&semaphore);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(jobs[i].request.status, BLOCK_DONE);
    return at_once;
}

static void prepare(struct job *job, enum block_operation operation, struct block_range range,
                    char *memory, size_t split)
{
    job->buffers[0] = uv_buf_init(memory, split);
    job->buffers[1] = uv_buf_init(memory + split, range.size - split);
    job->request = (struct block_request){
        .operation = operation, .range = range, .buffers = job->buffers, .buffer_count = 2};
}

static void scribble(struct block *block, uint8_t *expected, unsigned seed)
{
    static const enum block_operation mix[] = {BLOCK_READ,  BLOCK_READ,  BLOCK_READ,
                                               BLOCK_WRITE, BLOCK_WRITE, BLOCK_WRITE_ZEROS};
    char *memory = host_pages_allocate(JOBS * ROOM);
    struct job jobs[JOBS];
    for (int round = 0; round < 30; round++) {
        for (unsigned i = 0; i < JOBS; i++) {
            size_t start = rand_r(&seed) % (STRIPE / 512) * 512;
            struct block_range range = {i * STRIPE + start,
                                        (1 + rand_r(&seed) % ((STRIPE - start) / 512)) * 512};
            bool odd = rand_r(&seed) % 4 == 0;
            char *bytes = memory + i * ROOM + (odd ? 6 : 0);
            enum block_operation operation = mix[rand_r(&seed) % 6];
            prepare(&jobs[i], operation, range, bytes, odd ? 10 : align_down(range.size / 2, 512));
            memset(bytes, operation == BLOCK_WRITE_ZEROS ? 0 : rand_r(&seed), range.size);
            if (operation != BLOCK_READ)
                memcpy(expected + range.offset, bytes, range.size);
            jobs[i].request.write_through = round % 10 == 0 && i == 5;
        }
        run(block, jobs, JOBS);
        for (unsigned i = 0; i < JOBS; i++) {
            struct block_range range = jobs[i].request.range;
            assert_true(memcmp(jobs[i].buffers[0].base, expected + range.offset, range.size) == 0);
        }
    }
    host_pages_free(memory, JOBS * ROOM);
}

static struct block *open_disk(struct block_config config, const struct block_layer *layers,
                               unsigned count)
{
    struct error error;
    config.layers = layers;
    config.layer_count = count;
    config.serial = "disk0";
    struct block *block = block_open(&config, &error);
    assert_done(block, error);
    return block;
}

static void every_mode_matches_raw(void **state)
{
    (void)state;
    for (unsigned mode = 0; mode < 8; mode++) {
        struct error error;
        bool overlay = mode & 4;
        uint8_t *expected = images_make_contents(SIZE, mode);
        images_store("base", expected, SIZE);
        images_store("top", "", 0);
        struct block_layer layers[] = {{images_open("top"), BLOCK_QCOW2},
                                       {images_open("base"), BLOCK_RAW}};
        assert_done(block_overlay_create(layers[0].file, SIZE, "base", BLOCK_RAW, &error), error);
        struct block_config config = {.host_cache = mode & 1, .thread_pool = mode & 2};
        struct block *block = open_disk(config, layers + !overlay, 1 + overlay);
        assert_true(!config.thread_pool || !block->ring);
        scribble(block, expected, mode);
        block_close(block);
        descriptor_close(layers[0].file);
        descriptor_close(layers[1].file);
        images_store("expected", expected, SIZE);
        images_run("qemu-img check -q top && qemu-img compare -q -F raw top expected");
        assert_int_equal(images_shell("cmp -s base expected"), overlay);
        free(expected);
    }
}

static void neighbours_in_one_4k_host_block_keep_their_sectors(void **state)
{
    (void)state;
    uint8_t *expected = images_make_contents(SIZE, 1);
    struct drive *drive = drive_create(expected, SIZE, 4096);
    struct block *block = drive_open_disk(drive, (struct block_config){0});
    scribble(block, expected, 1);
    block_close(block);
    assert_int_equal(drive->misaligned, 0);
    assert_true(drive->size == SIZE && memcmp(drive->bytes, expected, SIZE) == 0);
    drive_destroy(drive);
    free(expected);
}

static void writing_the_last_sector_leaves_the_size_alone(void **state)
{
    (void)state;
    char sector[512] = "last";
    struct job job;
    struct drive *drive = drive_create(NULL, 9 * 512, 4096);
    struct block *block = drive_open_disk(drive, (struct block_config){0});
    prepare(&job, BLOCK_WRITE, (struct block_range){8 * 512, 512}, sector, 0);
    run(block, &job, 1);
    assert_int_equal(drive->size, 9 * 512);
    assert_string_equal((char *)drive->bytes + 8 * 512, "last");
    block_close(block);
    drive_destroy(drive);
}

static void only_the_cache_policy_reads_on_the_callers_thread(void **state)
{
    (void)state;
    char *bytes = host_pages_allocate(ROOM);
    memset(bytes, 7, ROOM);
    images_store("disk", bytes, ROOM);
    struct block_layer layer = {images_open("disk"), BLOCK_RAW};
    if (host_disk_read_cached(layer.file, &(uv_buf_t){.base = bytes, .len = 1}, 1, 0) != 1) {
        descriptor_close(layer.file);
        print_message("the temporary folder's file system has no reads that never wait\n");
        skip();
    }
    for (int cache = 1; cache >= 0; cache--) {
        struct job job;
        struct block *block = open_disk((struct block_config){.host_cache = cache}, &layer, 1);
        memset(bytes, 0, ROOM);
        prepare(&job, BLOCK_READ, (struct block_range){0, ROOM}, bytes, 4096);
        assert_int_equal(run(block, &job, 1), cache);
        assert_int_equal(bytes[ROOM - 1], 7);
        block_close(block);
    }
    descriptor_close(layer.file);
    host_pages_free(bytes, ROOM);
}

/* Some of them are handed to the disk's thread, which each must come back from exactly once. */
static void large_cached_reads_arrive_whole_on_either_thread(void **state)
{
    (void)state;
    enum { DEPTH = 32, SIZE = 64 << 10, ROUNDS = 100 };
    uint8_t *contents = images_make_contents(DEPTH * SIZE, 1);
    char *bytes = host_pages_allocate(DEPTH * SIZE);
    images_store("disk", contents, DEPTH * SIZE);
    struct block_layer layer = {images_open("disk"), BLOCK_RAW};
    struct block *block = open_disk((struct block_config){.host_cache = true}, &layer, 1);
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct job jobs[DEPTH];
        memset(bytes, 0xa5, DEPTH * SIZE);
        for (size_t i = 0; i < DEPTH; i++)
            prepare(&jobs[i], BLOCK_READ, (struct block_range){i * SIZE, SIZE}, bytes + i * SIZE,
                    4096);
        run(block, jobs, DEPTH);
        assert_int_equal(memcmp(bytes, contents, DEPTH * SIZE), 0);
    }
    block_close(block);
    descriptor_close(layer.file);
    host_pages_free(bytes, DEPTH * SIZE);
    free(contents);
}

static void discarding_frees_host_space(void **state)
{
    (void)state;
    for (enum block_format format = BLOCK_RAW; format <= BLOCK_QCOW2; format++) {
        const char *name = block_format_name(format);
        images_run("rm -f disk && qemu-img create -q -f %s disk 8M && "
                   "qemu-io -f %s -c 'write -q 0 8M' disk && test $(du -k disk | cut -f1) -ge 8192",
                   name, name);
        struct block_layer layer = {images_open("disk"), format};
        struct block *block = open_disk((struct block_config){0}, &layer, 1);
        struct block_range ranges[] = {{0, 3 << 20}, {4 << 20, 4 << 20}};
        struct job job = {
            .request = {.operation = BLOCK_DISCARD, .discards = ranges, .discard_count = 2}};
        run(block, &job, 1);
        block_close(block);
        descriptor_close(layer.file);
        images_run("test $(du -k disk | cut -f1) -lt 1500 && "
                   "qemu-io -f %s -c 'read -q -P 0xcd 3M 1M' disk",
                   name);
    }
}

struct rivals {
    struct block_file file;
    uv_thread_t second;
    _Atomic unsigned syncs;
    bool second_succeeded;
};

static void second_sync(void *context)
{
    struct rivals *rivals = context;
    rivals->second_succeeded = block_file_sync(&rivals->file, &(struct error){0});
}

static int fail_the_first_sync_slowly(void *storage)
{
    struct rivals *rivals = storage;
    if (rivals->syncs++)
        return 0;
    uv_thread_create(&rivals->second, second_sync, rivals);
    uv_sleep(50);
    return UV_EIO;
}

static void a_flush_beside_one_that_fails_fails_too(void **state)
{
    (void)state;
    static const struct block_storage_ops ops = {.sync = fail_the_first_sync_slowly};
    struct rivals rivals = {0};
    block_file_init(&rivals.file, &ops, &rivals, (struct host_disk_alignment){1, 1}, 0);
    assert_false(block_file_sync(&rivals.file, &(struct error){0}));
    uv_thread_join(&rivals.second);
    assert_false(rivals.second_succeeded);
    block_file_close(&rivals.file);
}

/* As in a container, on a plain file system. It lasts for the process, so this test comes last. */
static void a_host_without_io_uring_direct_io_or_holes_works(void **state)
{
    (void)state;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(fallocate), 0);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(fcntl), 2,
                     SCMP_A1(SCMP_CMP_EQ, F_SETFL, 0),
                     SCMP_A2(SCMP_CMP_MASKED_EQ, O_DIRECT, O_DIRECT));
    assert_int_equal(seccomp_load(filter), 0);
    seccomp_release(filter);

    uint8_t *expected = images_make_contents(SIZE, 9);
    images_store("disk", expected, SIZE);
    struct block_layer layer = {images_open("disk"), BLOCK_RAW};
    struct block *block = open_disk((struct block_config){0}, &layer, 1);
    assert_null(block->ring);
    assert_int_equal(block->image->file->alignment.offset, 1);
    scribble(block, expected, 9);
    block_close(block);
    descriptor_close(layer.file);
    images_store("expected", expected, SIZE);
    images_run("cmp disk expected");
    free(expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_matches_raw),
        cmocka_unit_test(neighbours_in_one_4k_host_block_keep_their_sectors),
        cmocka_unit_test(writing_the_last_sector_leaves_the_size_alone),
        cmocka_unit_test(only_the_cache_policy_reads_on_the_callers_thread),
        cmocka_unit_test(large_cached_reads_arrive_whole_on_either_thread),
        cmocka_unit_test(discarding_frees_host_space),
        cmocka_unit_test(a_flush_beside_one_that_fails_fails_too),
        cmocka_unit_test(a_host_without_io_uring_direct_io_or_holes_works),
    };
    return cmocka_run_group_tests(tests, images_set_up, images_tear_down);
}
