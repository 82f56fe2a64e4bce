/* virtio-fs, with the test as the guest's kernel. Its folder holds two shares, "rw" and "ro", and
 * a file "secret" beside them. */
#include <stdlib.h>
#include <string.h>

#include "devices/fs/fuse.h"
#include "devices/virtio/fs.h"
#include "host/files.h"
#include "host/folder.h"
#include "tests/unit/support/virtio_driver.h"

enum { REQUESTS = 1, LINUX_EPERM = 1, LINUX_ENOENT = 2, LINUX_EXDEV = 18, LINUX_EINVAL = 22 };
enum { LINUX_EROFS = 30, LINUX_ESTALE = 116 };

struct rig {
    struct virtio_driver driver;
    struct path folder;
    struct fs_share shares[2];
    uint64_t writable, read_only; /* the shares' nodes */
    const void *reply;
    size_t reply_size;
};

/* `names` are separated by '|'. Returns Linux's error number. */
static int ask(struct rig *rig, uint32_t operation, uint64_t node, const void *arguments,
               size_t size, const char *names)
{
    struct fuse_request_header header = {.operation = operation, .node = node, .user = 1000};
    char *request = memcpy(driver_next_buffer(&rig->driver, REQUESTS), &header, sizeof header);
    char *end = memcpy(request + sizeof header, arguments, size) + size;
    for (size_t i = 0; *names && i <= strlen(names); i++)
        *end++ = names[i] == '|' ? 0 : names[i];
    driver_offer(&rig->driver, REQUESTS, NULL, (size_t)(end - request), 8192);
    driver_kick(&rig->driver, REQUESTS);
    uint32_t written;
    const struct fuse_reply_header *reply = (void *)driver_await(&rig->driver, REQUESTS, &written);
    rig->reply = reply + 1;
    rig->reply_size = written - sizeof *reply;
    return written ? -reply->error : 0;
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
        virtio_fs_create(rig->driver.card.board, rig->driver.card.bus, PCI_CARD_SLOT, "tag",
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
    assert_int_equal(ask(rig, FUSE_FSYNC, node, &handle, 8, ""), 0);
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
    }
    assert_int_equal(offset, 62);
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
            [FUSE_RELEASEDIR] = 8, [FUSE_READDIRPLUS] = 40, [FUSE_BATCH_FORGET] = 40};
        uint64_t arguments[11];
        for (unsigned i = 0; i < 11; i++)
            arguments[i] = rand_r(&seed) % (i == 2 && operation == FUSE_READDIRPLUS ? 4096 : 10);
        if (operation == FUSE_MKDIR)
            arguments[0] = 0755;
        if (operation == FUSE_SETATTR) /* only root could go on in a folder that it has closed */
            arguments[8] |= 0700ull << 32;
        successes +=
            operation != FUSE_DESTROY && !ask(rig, operation, rand_r(&seed) % 10, arguments,
                                              sizes[operation], names[rand_r(&seed) % 6]);
        if (step % 50 == 0)
            look_up(rig, FUSE_ROOT, step % 100 ? "0000000000000001" : "0000000000000002");
        if (step % 2000 == 0)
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
        RIG_TEST(whatever_a_guest_reaches_restores_and_stays_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
