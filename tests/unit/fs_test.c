/* virtio-fs, with the test as the guest's kernel. Its folder holds two shares, "rw" and "ro", and
 * a file "secret" beside them. */
#include <stdlib.h>
#include <string.h>

#include "devices/fs/fuse.h"
#include "devices/virtio/fs.h"
#include "host/files.h"
#include "host/shared_file.h"
#include "tests/unit/support/virtio_driver.h"

enum { REQUESTS = 1, LINUX_EPERM = 1, LINUX_ENOENT = 2, LINUX_EAGAIN = 11 };
enum { LINUX_EXDEV = 18, LINUX_EINVAL = 22, LINUX_EROFS = 30, LINUX_ESTALE = 116 };

struct rig {
    struct virtio_driver driver;
    struct path folder;
    struct fs_share shares[2];
    uint64_t writable, read_only; /* the shares' nodes */
    uint32_t user, thread;
    uint64_t unique;
    const void *reply;
    size_t reply_size;
};

/* `names` are separated by '|'. */
static void send_request(struct rig *rig, uint32_t operation, uint64_t node, const void *arguments,
                         size_t size, const char *names)
{
    struct fuse_request_header header = {.operation = operation,
                                         .unique = ++rig->unique,
                                         .node = node,
                                         .user = rig->user,
                                         .process = rig->thread};
    char *request = memcpy(driver_next_buffer(&rig->driver, REQUESTS), &header, sizeof header);
    char *end = memcpy(request + sizeof header, arguments, size) + size;
    for (size_t i = 0; *names && i <= strlen(names); i++)
        *end++ = names[i] == '|' ? 0 : names[i];
    driver_offer(&rig->driver, REQUESTS, NULL, (size_t)(end - request), 8192);
    driver_kick(&rig->driver, REQUESTS);
}

/* Returns Linux's error number. */
static int await_reply(struct rig *rig)
{
    uint32_t written;
    const struct fuse_reply_header *reply = (void *)driver_await(&rig->driver, REQUESTS, &written);
    rig->reply = reply + 1;
    rig->reply_size = written - sizeof *reply;
    return written ? -reply->error : 0;
}

static int ask(struct rig *rig, uint32_t operation, uint64_t node, const void *arguments,
               size_t size, const char *names)
{
    send_request(rig, operation, node, arguments, size, names);
    return await_reply(rig);
}

static uint64_t look_up(struct rig *rig, uint64_t folder, const char *name)
{
    assert_int_equal(ask(rig, FUSE_LOOKUP, folder, "", 0, name), 0);
    return ((const struct fuse_entry *)rig->reply)->node;
}

static uint64_t open_node(struct rig *rig, uint32_t operation, uint64_t node, uint32_t flags)
{
    assert_int_equal(ask(rig, operation, node, &(struct fuse_open){flags, 0}, 8, ""), 0);
    return ((const struct fuse_opened *)rig->reply)->handle;
}

static int transfer(struct rig *rig, uint32_t operation, uint64_t node, uint64_t handle,
                    uint64_t offset, const char *text)
{
    struct fuse_transfer transfer = {handle, offset, .size = *text ? strlen(text) : 4096};
    return ask(rig, operation, node, &transfer, sizeof transfer, text);
}

static void host_write(struct rig *rig, const char *name, const char *text)
{
    assert_true(file_replace(path_join(rig->folder.text, name).text, text, strlen(text),
                             &(struct error){0}));
}

static void assert_host_has(struct rig *rig, const char *name, const char *text)
{
    char *found =
        file_load(path_join(rig->folder.text, name).text, 100, &(size_t){0}, &(struct error){0});
    assert_non_null(found);
    assert_string_equal(found, text);
    free(found);
}

static void on_news(void *context)
{
    (void)context;
}

static void device_create(struct rig *rig)
{
    rig->driver.card.device =
        virtio_fs_create(rig->driver.card.board, rig->driver.card.bus, PCI_CARD_SLOT, 1, "tag",
                         on_news, NULL, &(struct error){0});
    virtio_fs_set_shares(rig->driver.card.device, rig->shares, 2);
}

static void restore(struct rig *rig)
{
    size_t size;
    uint8_t *saved = driver_save(&rig->driver, &size);
    device_create(rig);
    driver_load(&rig->driver, saved, size);
}

static int rig_create(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    struct error error;
    uv_fs_t request;
    rig->user = 1000;
    uv_os_tmpdir(rig->folder.text, &(size_t){PATH_LIMIT});
    uv_fs_mkdtemp(NULL, &request, path_join(rig->folder.text, "berth-fs-XXXXXX").text, NULL);
    rig->folder = path_of(request.path);
    uv_fs_req_cleanup(&request);
    for (unsigned i = 0; i < 2; i++) {
        struct path share = path_join(rig->folder.text, i ? "ro" : "rw");
        assert_true(folder_create(share.text, &error));
        rig->shares[i] = (struct fs_share){i + 1, host_folder_open(share.text, &error), i};
    }
    host_write(rig, "secret", "secret");
    host_write(rig, "ro/file", "fixed");
    driver_init(&rig->driver);
    device_create(rig);
    driver_start(&rig->driver, 0, 2);
    assert_int_equal(ask(rig, FUSE_INIT, 0, &(struct fuse_init){7, 40, 0, 0}, 16, ""), 0);
    rig->writable = look_up(rig, FUSE_ROOT, "0000000000000001");
    rig->read_only = look_up(rig, FUSE_ROOT, "0000000000000002");
    return 0;
}

static int rig_destroy(void **state)
{
    struct rig *rig = *state;
    driver_destroy(&rig->driver);
    file_close(rig->shares[0].folder);
    file_close(rig->shares[1].folder);
    file_remove(rig->folder.text, &(struct error){0});
    free(rig);
    return 0;
}

static void an_open_file_follows_a_rename_and_survives_a_restore(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(ask(rig, FUSE_MKDIR, rig->writable, (uint32_t[2]){0755}, 8, "a"), 0);
    uint64_t folder = ((const struct fuse_entry *)rig->reply)->node;
    assert_int_equal(
        ask(rig, FUSE_CREATE, folder, (uint32_t[4]){FUSE_OPEN_READ_WRITE, 06755}, 16, "f"), 0);
    const struct fuse_entry *entry = rig->reply;
    assert_int_equal(entry->attributes.mode & 06000, 0);
    assert_int_equal(entry->attributes.user, 1000);
    uint64_t node = entry->node, handle = ((const struct fuse_opened *)(entry + 1))->handle;
    assert_int_equal(transfer(rig, FUSE_WRITE, node, handle, 0, "before "), 0);
    assert_int_equal(ask(rig, FUSE_RENAME, rig->writable, &rig->writable, 8, "a|b"), 0);
    restore(rig);
    assert_int_equal(transfer(rig, FUSE_WRITE, node, handle, 7, "after"), 0);
    assert_int_equal(ask(rig, FUSE_FSYNC, node, &(struct fuse_sync){.handle = handle}, 16, ""), 0);
    assert_host_has(rig, "rw/b/f", "before after");
    assert_int_equal(transfer(rig, FUSE_READ, node, handle, 3, ""), 0);
    assert_int_equal(rig->reply_size, 9);
    assert_memory_equal(rig->reply, "ore after", 9);

    virtio_fs_set_shares(rig->driver.card.device, &rig->shares[1], 1);
    assert_int_equal(transfer(rig, FUSE_READ, node, handle, 0, ""), LINUX_ESTALE);
}

static void no_name_or_link_leads_out_of_a_share(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(ask(rig, FUSE_LOOKUP, rig->writable, "", 0, ".."), LINUX_EINVAL);
    assert_int_equal(ask(rig, FUSE_LOOKUP, rig->writable, "", 0, "../secret"), LINUX_EINVAL);
    assert_int_equal(ask(rig, FUSE_LOOKUP, FUSE_ROOT, "", 0, "secret"), LINUX_ENOENT);
    assert_int_equal(ask(rig, FUSE_MKNOD, rig->writable, (uint32_t[4]){020666, 0x103}, 16, "null"),
                     LINUX_EPERM);
    assert_int_equal(ask(rig, FUSE_SYMLINK, rig->writable, "", 0, "up|.."), 0);
    uint64_t up = look_up(rig, rig->writable, "up");
    assert_int_equal(ask(rig, FUSE_SYMLINK, rig->writable, "", 0, "link|../secret"), 0);
    uint64_t link = look_up(rig, rig->writable, "link");
    uint32_t create[4] = {FUSE_OPEN_WRITE_ONLY | FUSE_OPEN_TRUNCATE, 0644};
    struct fuse_set_attributes empty = {.which = FUSE_SET_SIZE}, mode = {.which = FUSE_SET_MODE};
    assert_int_not_equal(ask(rig, FUSE_LOOKUP, up, "", 0, "secret"), 0);
    assert_int_not_equal(ask(rig, FUSE_UNLINK, up, "", 0, "secret"), 0);
    assert_int_not_equal(ask(rig, FUSE_RENAME, up, &rig->writable, 8, "secret|mine"), 0);
    assert_int_not_equal(ask(rig, FUSE_CREATE, up, create, 16, "secret"), 0);
    assert_int_not_equal(ask(rig, FUSE_CREATE, rig->writable, create, 16, "link"), 0);
    assert_int_not_equal(ask(rig, FUSE_OPEN, link, &(struct fuse_open){0}, 8, ""), 0);
    assert_int_not_equal(ask(rig, FUSE_SETATTR, link, &empty, sizeof empty, ""), 0);
    assert_int_not_equal(ask(rig, FUSE_SETATTR, link, &mode, sizeof mode, ""), 0);
    assert_int_not_equal(
        transfer(rig, FUSE_READDIRPLUS, up, open_node(rig, FUSE_OPENDIR, up, 0), 0, ""), 0);
    assert_host_has(rig, "secret", "secret");
}

static void a_read_only_share_cannot_be_changed(void **state)
{
    struct rig *rig = *state;
    uint64_t file = look_up(rig, rig->read_only, "file"),
             handle = open_node(rig, FUSE_OPEN, file, 0);
    struct fuse_set_attributes empty = {.which = FUSE_SET_SIZE};
    assert_int_equal(ask(rig, FUSE_OPEN, file, (uint32_t[2]){FUSE_OPEN_WRITE_ONLY}, 8, ""),
                     LINUX_EROFS);
    assert_int_equal(ask(rig, FUSE_SETATTR, file, &empty, sizeof empty, ""), LINUX_EROFS);
    assert_int_equal(ask(rig, FUSE_UNLINK, rig->read_only, "", 0, "file"), LINUX_EROFS);
    assert_int_equal(ask(rig, FUSE_LINK, rig->writable, &file, 8, "alias"), LINUX_EXDEV);
    assert_int_not_equal(transfer(rig, FUSE_WRITE, file, handle, 0, "x"), 0);
    empty =
        (struct fuse_set_attributes){.which = FUSE_SET_SIZE | FUSE_SET_HANDLE, .handle = handle};
    assert_int_not_equal(ask(rig, FUSE_SETATTR, rig->writable, &empty, sizeof empty, ""), 0);
    assert_host_has(rig, "ro/file", "fixed");
}

static void a_listing_goes_on_where_it_was_after_a_restore(void **state)
{
    struct rig *rig = *state;
    char name[16];
    for (unsigned i = 0; i < 60; i++) {
        snprintf(name, sizeof name, "%08u", i);
        assert_int_equal(ask(rig, FUSE_MKDIR, rig->writable, (uint32_t[2]){0755}, 8, name), 0);
    }
    uint64_t handle = open_node(rig, FUSE_OPENDIR, rig->writable, 0), offset = 2;
    for (; !transfer(rig, FUSE_READDIRPLUS, rig->writable, handle, offset, "") && rig->reply_size;
         restore(rig)) {
        for (size_t at = 0; at < rig->reply_size; at += sizeof(struct fuse_listed_entry) + 8) {
            const struct fuse_listed_entry *listed = (const void *)((const char *)rig->reply + at);
            snprintf(name, sizeof name, "%08u", (unsigned)offset - 2);
            assert_memory_equal(listed + 1, name, 8);
            offset = listed->next_offset;
        }
        assert_int_equal(ask(rig, FUSE_RMDIR, rig->writable, "", 0, name), 0);
    }
    assert_int_equal(offset, 62);
}

static void host_rename(struct rig *rig, const char *from, const char *to)
{
    assert_true(file_rename(path_join(rig->folder.text, from).text,
                            path_join(rig->folder.text, to).text, &(struct error){0}));
}

static void host_make_folder(struct rig *rig, const char *name)
{
    assert_true(folder_create(path_join(rig->folder.text, name).text, &(struct error){0}));
}

static void a_moved_folder_is_found_on_the_second_try_and_never_outside(void **state)
{
    struct rig *rig = *state;
    host_make_folder(rig, "rw/a/work");
    host_make_folder(rig, "rw/far/away");
    host_write(rig, "rw/a/work/file", "old");
    uint64_t work = look_up(rig, look_up(rig, rig->writable, "a"), "work");
    restore(rig);
    host_rename(rig, "rw/a/work", "rw/far/away/moved");
    host_make_folder(rig, "rw/a/work");
    host_write(rig, "rw/a/work/file", "new");
    assert_int_equal(ask(rig, FUSE_UNLINK, work, "", 0, "file"), LINUX_ESTALE);
    assert_int_equal(ask(rig, FUSE_UNLINK, work, "", 0, "file"), 0);
    assert_false(file_exists(path_join(rig->folder.text, "rw/far/away/moved/file").text));
    assert_host_has(rig, "rw/a/work/file", "new");

    host_rename(rig, "rw/far/away/moved", "outside");
    host_write(rig, "outside/file", "kept");
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(ask(rig, FUSE_UNLINK, work, "", 0, "file"), LINUX_ESTALE);
    assert_host_has(rig, "outside/file", "kept");
}

static void a_file_has_one_node_and_a_new_one_has_another(void **state)
{
    struct rig *rig = *state;
    host_write(rig, "rw/first", "text");
    uint64_t node = look_up(rig, rig->writable, "first");
    assert_int_equal(ask(rig, FUSE_LINK, rig->writable, &node, 8, "second"), 0);
    restore(rig);
    assert_int_equal(look_up(rig, rig->writable, "second"), node);
    for (unsigned i = 0; i < 2; i++)
        file_remove(path_join(rig->folder.text, i ? "rw/first" : "rw/second").text,
                    &(struct error){0});
    host_write(rig, "rw/first", "text"); /* ext4 gives it the same inode */
    assert_int_not_equal(look_up(rig, rig->writable, "first"), node);
    assert_int_equal(ask(rig, FUSE_GETATTR, node, "", 0, ""), LINUX_ESTALE);
}

/* Guest time stands still meanwhile. */
static bool ticket_becomes_current(struct rig *rig, struct fs_ticket ticket)
{
    for (unsigned ms = 0; ms < 200; ms++, uv_sleep(1))
        if (virtio_fs_is_current(rig->driver.card.device, ticket))
            return true;
    return false;
}

static void a_ticket_waits_only_for_leases_that_are_wrong(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(ask(rig, FUSE_MKNOD, rig->writable, (uint32_t[4]){0100644}, 16, "own"), 0);
    assert_int_equal(((const struct fuse_entry *)rig->reply)->attributes_valid_s, 1);
    host_write(rig, "rw/unseen", "text");
    struct fs_ticket ticket = virtio_fs_take_ticket(rig->driver.card.device);
    for (unsigned tries = 0; !ticket_becomes_current(rig, ticket); tries++)
        assert_true(tries < 300);

    restore(rig);
    host_write(rig, "rw/own", "edited");
    ticket = virtio_fs_take_ticket(rig->driver.card.device);
    fake_board_advance(rig->driver.card.board, 1000000000);
    assert_false(ticket_becomes_current(rig, ticket));
    fake_board_advance(rig->driver.card.board, FS_CACHE_LIFE_NS - 1000000000);
    assert_true(virtio_fs_is_current(rig->driver.card.device, ticket));
}

static struct fuse_lock lock_of(uint64_t handle, uint64_t owner, uint32_t type, uint32_t flags)
{
    return (struct fuse_lock){handle, owner, {10, 19, type, (uint32_t)owner}, flags, 0};
}

static int lock(struct rig *rig, uint32_t operation, uint64_t node, struct fuse_lock wanted)
{
    return ask(rig, operation, node, &wanted, sizeof wanted, "");
}

static int host_lock(uv_file file, uint32_t type, uint32_t flags)
{
    struct host_lock range = {10, 19, type};
    struct host_locks held = {&range, 1}, none = {0};
    bool unlocks = type == HOST_LOCK_NONE;
    if (flags)
        return host_file_lock_whole(file, unlocks ? HOST_LOCK_EXCLUSIVE : HOST_LOCK_NONE, type);
    return host_file_lock_range(file, range, unlocks ? &held : &none, unlocks ? &none : &held);
}

static uv_file host_open(struct rig *rig, const char *path)
{
    struct host_status status;
    struct folder_call call = {
        {FOLDER_OPEN, .flags = FOLDER_READ | FOLDER_WRITE}, path, .answer = &status, sizeof status};
    assert_true(host_folder_call(rig->shares[0].folder, &call) > 0);
    return call.opened;
}

static void a_lock_has_one_holder_also_over_a_restore(void **state)
{
    struct rig *rig = *state;
    host_write(rig, "rw/file", "text");
    uv_file rival = host_open(rig, "file");
    uint64_t node = look_up(rig, rig->writable, "file");
    for (uint32_t flags = 0; flags <= FUSE_LOCK_WHOLE_FILE; flags++) {
        uint64_t handle = open_node(rig, FUSE_OPEN, node, FUSE_OPEN_READ_WRITE);
        struct fuse_lock wanted = lock_of(handle, 7, HOST_LOCK_EXCLUSIVE, flags);
        assert_int_equal(host_lock(rival, HOST_LOCK_EXCLUSIVE, flags), 0);
        assert_int_equal(lock(rig, FUSE_SETLK, node, wanted), LINUX_EAGAIN);
        send_request(rig, FUSE_SETLKW, node, &wanted, sizeof wanted, "");
        restore(rig);
        assert_null(driver_used(&rig->driver, REQUESTS, &(uint32_t){0}));
        assert_int_equal(host_lock(rival, HOST_LOCK_NONE, flags), 0);
        assert_int_equal(await_reply(rig), 0);
        restore(rig);
        assert_int_equal(transfer(rig, FUSE_READ, node, handle, 0, ""), 0);
        assert_int_equal(host_lock(rival, HOST_LOCK_EXCLUSIVE, flags), UV_EAGAIN);

        size_t size;
        uint8_t *saved = driver_save(&rig->driver, &size);
        assert_int_equal(host_lock(rival, HOST_LOCK_EXCLUSIVE, flags), 0);
        device_create(rig);
        driver_load(&rig->driver, saved, size);
        assert_int_equal(transfer(rig, FUSE_WRITE, node, handle, 0, "x"), LINUX_ESTALE);
        assert_int_equal(host_lock(rival, HOST_LOCK_NONE, flags), 0);
    }
    file_close(rival);
    assert_host_has(rig, "rw/file", "text");
}

static void ranges_belong_to_a_process_until_it_closes_the_file(void **state)
{
    struct rig *rig = *state;
    host_write(rig, "rw/file", "text");
    uint64_t node = look_up(rig, rig->writable, "file");
    uint64_t reading = open_node(rig, FUSE_OPEN, node, 0);
    uint64_t writing = open_node(rig, FUSE_OPEN, node, FUSE_OPEN_READ_WRITE);
    struct fuse_lock second = lock_of(writing, 2, HOST_LOCK_SHARED, 0);
    assert_int_equal(lock(rig, FUSE_SETLK, node, lock_of(reading, 1, HOST_LOCK_SHARED, 0)), 0);
    assert_int_equal(lock(rig, FUSE_SETLK, node, lock_of(writing, 1, HOST_LOCK_EXCLUSIVE, 0)), 0);
    assert_int_equal(lock(rig, FUSE_SETLK, node, second), LINUX_EAGAIN);
    assert_int_equal(lock(rig, FUSE_GETLK, node, second), 0);
    const struct fuse_range *holder = rig->reply;
    assert_int_equal(holder->type, HOST_LOCK_EXCLUSIVE);
    assert_int_equal(holder->process, 1);
    struct fuse_flush closing = {writing, .lock_owner = 1};
    assert_int_equal(ask(rig, FUSE_FLUSH, node, &closing, sizeof closing, ""), 0);
    assert_int_equal(lock(rig, FUSE_SETLK, node, second), 0);
}

static void whatever_a_guest_reaches_restores_and_stays_inside(void **state)
{
    struct rig *rig = *state;
    static const char *const names[] = {"a|b", "b|a", "a|..", "file|a", "secret|b", "b|../secret"};
    unsigned seed = 1, successes = 0;
    for (unsigned step = 1; step <= 20000; step++) {
        uint32_t operation = 1 + rand_r(&seed) % FUSE_OPERATION_COUNT;
        static const uint8_t sizes[FUSE_OPERATION_COUNT + 1] = {
            [FUSE_FORGET] = 8,     [FUSE_SETATTR] = 88,     [FUSE_MKNOD] = 16,
            [FUSE_MKDIR] = 8,      [FUSE_RENAME] = 8,       [FUSE_LINK] = 8,
            [FUSE_OPEN] = 8,       [FUSE_READ] = 40,        [FUSE_WRITE] = 40,
            [FUSE_RELEASE] = 8,    [FUSE_CREATE] = 16,      [FUSE_RENAME2] = 16,
            [FUSE_RELEASEDIR] = 8, [FUSE_READDIRPLUS] = 40, [FUSE_BATCH_FORGET] = 40,
            [FUSE_GETXATTR] = 8,   [FUSE_SETXATTR] = 8,     [FUSE_LISTXATTR] = 8,
            [FUSE_FLUSH] = 24,     [FUSE_GETLK] = 48,       [FUSE_SETLK] = 48,
            [FUSE_FALLOCATE] = 32, [FUSE_LSEEK] = 24,       [FUSE_TMPFILE] = 16};
        uint64_t arguments[11];
        for (unsigned i = 0; i < 11; i++)
            arguments[i] = rand_r(&seed) % (i == 2 && operation == FUSE_READDIRPLUS ? 4096 : 10);
        if (operation == FUSE_MKDIR)
            arguments[0] = 0755;
        if (operation == FUSE_SETATTR) /* or the test could not clean up */
            arguments[8] |= 0700ull << 32;
        if (operation == FUSE_SETLK) /* which may wait for time to pass */
            fake_board_advance(rig->driver.card.board, FS_CACHE_LIFE_NS);
        rig->thread = rand_r(&seed) % 3;
        successes +=
            operation != FUSE_DESTROY && !ask(rig, operation, rand_r(&seed) % 10, arguments,
                                              sizes[operation], names[rand_r(&seed) % 6]);
        if (step % 50 == 0)
            look_up(rig, FUSE_ROOT, step % 100 ? "0000000000000001" : "0000000000000002");
        if (step % 2000 == 1000)
            restore(rig);
    }
    assert_true(successes > 1000);
    assert_host_has(rig, "secret", "secret");
    assert_host_has(rig, "ro/file", "fixed");
}

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_create, rig_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(an_open_file_follows_a_rename_and_survives_a_restore),
        RIG_TEST(no_name_or_link_leads_out_of_a_share),
        RIG_TEST(a_read_only_share_cannot_be_changed),
        RIG_TEST(a_listing_goes_on_where_it_was_after_a_restore),
        RIG_TEST(a_moved_folder_is_found_on_the_second_try_and_never_outside),
        RIG_TEST(a_file_has_one_node_and_a_new_one_has_another),
        RIG_TEST(a_ticket_waits_only_for_leases_that_are_wrong),
        RIG_TEST(a_lock_has_one_holder_also_over_a_restore),
        RIG_TEST(ranges_belong_to_a_process_until_it_closes_the_file),
        RIG_TEST(whatever_a_guest_reaches_restores_and_stays_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
