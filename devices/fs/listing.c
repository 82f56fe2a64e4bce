/* Reading folders. A handle keeps the names as they were at its first read, also over a save, so
 * that removing files meanwhile skips none. An offset is an index into them, in sorted order. */
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/fs/call.h"
#include "host/files.h"

#define LISTED_BYTES_MAX ((size_t)256 << 20) /* of all open folders together */

enum { DOT_ENTRIES = 2, BATCH_MAX = 128 };

struct collector {
    struct fs_server *server;
    struct listing *listing;
};

void listing_clear(struct fs_server *server, struct listing *listing)
{
    free(listing->text);
    free(listing->names);
    server->listed_bytes -= listing->capacity;
    *listing = (struct listing){0};
}

static bool listing_reserve(struct fs_server *server, struct listing *listing, size_t size)
{
    if (size <= listing->capacity)
        return true;
    size_t added = max_u64(size - listing->capacity, listing->capacity / 2);
    char *text = added <= LISTED_BYTES_MAX - server->listed_bytes
                     ? realloc(listing->text, listing->capacity + added)
                     : NULL;
    if (!text)
        return false;
    listing->text = text;
    listing->capacity += added;
    server->listed_bytes += added;
    return true;
}

static int listing_add(void *context, const struct host_entry *entry)
{
    const struct collector *collector = context;
    struct listing *listing = collector->listing;
    size_t size = strlen(entry->name) + 1;
    if (size > FUSE_NAME_MAX + 1) /* some hosts count letters rather than bytes */
        return 0;
    if (!listing_reserve(collector->server, listing, listing->size + size))
        return UV_ENOMEM;
    memcpy(listing->text + listing->size, entry->name, size);
    listing->size += size;
    return 0;
}

static int names_compare(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static int listing_index(struct listing *listing)
{
    size_t count = DOT_ENTRIES;
    for (size_t at = 0; at < listing->size; at++)
        count += !listing->text[at];
    listing->names = malloc(count * sizeof *listing->names);
    if (!listing->names)
        return UV_ENOMEM;
    listing->names[listing->count++] = ".";
    listing->names[listing->count++] = "..";
    for (size_t at = 0; listing->count < count; at += strlen(listing->text + at) + 1)
        listing->names[listing->count++] = listing->text + at;
    qsort(listing->names + DOT_ENTRIES, count - DOT_ENTRIES, sizeof *listing->names, names_compare);
    return 0;
}

void listing_state(struct fs_server *server, struct listing *listing, struct state *state)
{
    uint32_t size = (uint32_t)listing->size;
    state_u32(state, 1, &size);
    if (!state_check(state, listing_reserve(server, listing, size), "size of a folder's listing"))
        return;
    if (state_loading(state) && size)
        memset(listing->text, 0, listing->size = size);
    if (size)
        state_bytes(state, 2, listing->text, size);
    if (!state_loading(state) || !state_check(state, !listing_index(listing), "folder's listing"))
        return;
    for (size_t i = DOT_ENTRIES; i < listing->count; i++)
        state_check(state, !host_name_check(listing->names[i]), "name in a folder's listing");
}

static int shares_list(struct collector *collector)
{
    int failure = 0;
    for (unsigned i = 0; i < collector->server->share_count && !failure; i++) {
        char name[FS_SHARE_NAME_SIZE];
        share_name(&collector->server->shares[i], name);
        failure = listing_add(collector, &(struct host_entry){.name = name});
    }
    return failure;
}

static int folder_list(struct call *call, struct collector *collector)
{
    uv_file folder = node_open(call, call->node, FOLDER_READ);
    if (folder < 0)
        return folder;
    int failure = host_file_list(folder, listing_add, collector);
    file_close(folder);
    return failure;
}

static int listing_fill(struct call *call, struct listing *listing)
{
    struct collector collector = {call->server, listing};
    listing_clear(call->server, listing);
    int failure =
        call->node->id == FUSE_ROOT ? shares_list(&collector) : folder_list(call, &collector);
    failure = failure ?: listing_index(listing);
    if (failure)
        listing_clear(call->server, listing);
    return failure;
}

/* An open folder is followed wherever the host moves it, so a cached name is checked first: it may
 * by now mean another folder. */
int fs_opendir(struct call *call)
{
    struct node *node = call->node;
    struct host_status status;
    bool is_certain = call->now >= node->cache.name_until;
    int failure = is_certain ? 0 : node_status(call, node, &status);
    int id = failure ?: handle_create(call->server, node, -1, 0);
    if (id < 0)
        return id;
    call_end_retry(call);
    call_reply(call, &(struct fuse_opened){.handle = (uint64_t)id}, sizeof(struct fuse_opened));
    return 0;
}

int fs_fsyncdir(struct call *call)
{
    if (call->node->id == FUSE_ROOT || call->node->is_removed)
        return 0;
    uv_file folder = node_open(call, call->node, FOLDER_READ);
    if (folder < 0)
        return folder;
    int failure = host_file_sync(folder, false);
    file_close(folder);
    return failure;
}

static size_t entry_size(const char *name)
{
    return sizeof(struct fuse_listed_entry) + ((strlen(name) + 7) & ~(size_t)7);
}

static void entry_put(struct call *call, struct fuse_listed_entry *listed, const char *name)
{
    listed->name_size = (uint32_t)strlen(name);
    call_reply(call, listed, sizeof *listed);
    call_reply(call, name, listed->name_size);
    call_reply(call, &(uint64_t){0}, -listed->name_size % 8);
}

/* An entry that cannot be looked up is still listed, with no node and no type. */
static void name_put(struct call *call, const char *name, uint64_t index,
                     const struct host_status *status)
{
    struct fuse_listed_entry listed = {.next_offset = index + 1, .inode = 1};
    if (status->error == UV_ENOENT)
        return;
    if (!status->error && entry_fill(call, name, status, false, &listed.entry)) {
        listed.inode = listed.entry.attributes.inode;
        listed.type = status->mode >> 12;
    }
    entry_put(call, &listed, name);
}

/* Puts as many names as fit, from `index` on, and returns how many that were. */
static int batch_put(struct call *call, const struct listing *listing, uint64_t index, uint64_t end)
{
    char names[BATCH_MAX * (FUSE_NAME_MAX + 1)];
    struct host_status *statuses = (void *)call->server->scratch;
    size_t size = 0, count = 0;
    for (uint64_t used = call->reply_size; index + count < listing->count && count < BATCH_MAX;) {
        const char *name = listing->names[index + count];
        if ((used += entry_size(name)) > end)
            break;
        memcpy(names + size, name, strlen(name) + 1);
        size += strlen(name) + 1;
        statuses[count++].error = UV_ENOTSUP;
    }
    struct folder_call host = {{.verb = FOLDER_LOOK_UP},
                               .data = names,
                               size,
                               .answer = statuses,
                               count * sizeof *statuses};
    int result =
        count && call->node->id != FUSE_ROOT ? node_call(call, call->node, NULL, &host) : 0;
    if (result < 0)
        return result;
    for (size_t i = 0; i < count; i++)
        name_put(call, listing->names[index + i], index + i, &statuses[i]);
    return (int)count;
}

static void dot_put(struct call *call, const char *name, uint64_t index)
{
    const struct node *node = call->node;
    const struct node *meant = index && node->parent && !node_is_share(node) ? node->parent : node;
    struct fuse_listed_entry listed = {
        .next_offset = index + 1, .inode = meant->file.inode ?: 1, .type = HOST_TYPE_FOLDER >> 12};
    entry_put(call, &listed, name);
}

int fs_readdirplus(struct call *call)
{
    const struct fuse_transfer *read = call->arguments;
    struct handle *handle = numbering_find(&call->server->handles, read->handle);
    if (!handle || handle->node != call->node)
        return UV_EBADF;
    struct listing *listing = &handle->listing;
    int count = !read->offset || !listing->count ? listing_fill(call, listing) : 0;
    if (count)
        return count;
    uint64_t start = call->reply_size, index = read->offset;
    uint64_t end = min_u64(start + read->size, call->reply->size);
    for (; index < DOT_ENTRIES && call->reply_size + entry_size(".") <= end; index++)
        dot_put(call, listing->names[index], index);
    uint64_t after_dots = call->reply_size;
    while (index >= DOT_ENTRIES && (count = batch_put(call, listing, index, end)) > 0)
        index += (uint64_t)count;
    /* The entries so far hold references, so they must reach the guest. */
    return count < 0 && call->reply_size == after_dots ? count : 0;
}
