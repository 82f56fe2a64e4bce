/* Makes the folder "made" in the share whose id is 1, renames it, and finds it by its new name. */
#include "devices/fs/fuse.h"
#include "tests/guests/runtime/guest.h"
#include "tests/guests/runtime/polled_virtio.h"

static struct polled_queue queue;

/* Returns the node that the reply names, if it has one. */
static uint64_t ask(uint32_t operation, uint64_t node, const void *arguments, uint32_t size)
{
    static struct {
        struct fuse_request_header header;
        uint8_t arguments[64];
    } request;
    static volatile struct {
        struct fuse_reply_header header;
        struct fuse_entry entry;
    } reply;
    request.header.size = sizeof request.header + size;
    request.header.operation = operation;
    request.header.unique += 2;
    request.header.node = node;
    for (uint32_t i = 0; i < size; i++)
        request.arguments[i] = ((const uint8_t *)arguments)[i];
    polled_ask(&queue, &request, request.header.size, &reply, sizeof reply);
    guest_check(-reply.header.error, 0, "a call on the share gave Linux's error");
    return reply.entry.node;
}

static void use_share(void)
{
    static const struct fuse_init init = {FUSE_MAJOR, FUSE_MINOR, 0, 0};
    static const char share_name[] = "0000000000000001";
    static const struct {
        uint32_t mode, mask;
        char name[sizeof "made"];
    } __attribute__((packed)) folder = {0755, 0, "made"};
    ask(FUSE_INIT, 0, &init, sizeof init);
    uint64_t share = ask(FUSE_LOOKUP, FUSE_ROOT, share_name, sizeof share_name);
    uint64_t made = ask(FUSE_MKDIR, share, &folder, sizeof folder);
    const struct {
        uint64_t to;
        char names[sizeof "made\0moved"];
    } __attribute__((packed)) move = {share, "made\0moved"};
    ask(FUSE_RENAME, share, &move, sizeof move);
    check_equal(ask(FUSE_LOOKUP, share, "moved", sizeof "moved"), made);
}

void guest_main(void)
{
    enum { FILE_SYSTEM = 26, REQUEST_QUEUE = 1 };
    polled_start(&queue, FILE_SYSTEM, 0, REQUEST_QUEUE);
    guest_call_user(use_share);
}
