/* Finding a file that the host has moved: first near its old place, then ever further up. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/fs/call.h"
#include "host/files.h"

/* Searches are rate-limited, because other requests wait meanwhile, and a file that is gone costs a
 * search of the whole share. They may take SEARCH_BURST at once, and a tenth of the time after
 * that. Each gets at least SEARCH_LEAST, enough to look nearby. */
#define SEARCH_BURST (5 * FS_SECOND)
#define SEARCH_LEAST (20 * FS_MS)
enum { SEARCH_COST_FACTOR = 10 };

enum { FOUND = 1 };

struct queued {
    struct queued *next;
    char path[];
};

struct search {
    uv_file folder;
    struct host_file_id wanted;
    uint64_t deadline;
    struct queued *first, **end;
    const char *listed; /* the folder that is being read */
    char start[FOLDER_PATH_MAX], searched[FOLDER_PATH_MAX], path[FOLDER_PATH_MAX];
};

static void queue_add(struct search *search, const char *path)
{
    struct queued *queued = malloc(sizeof *queued + strlen(path) + 1);
    if (!queued)
        return;
    queued->next = NULL;
    memcpy(queued->path, path, strlen(path) + 1);
    *search->end = queued;
    search->end = &queued->next;
}

static int entry_examine(void *context, const struct host_entry *entry)
{
    struct search *search = context;
    bool is_top = strcmp(search->listed, ".") == 0;
    bool may_be_folder = !entry->type || entry->type == HOST_TYPE_FOLDER;
    if ((!may_be_folder && entry->inode != search->wanted.inode) ||
        snprintf(search->path, sizeof search->path, "%s%s%s", is_top ? "" : search->listed,
                 is_top ? "" : "/", entry->name) >= FOLDER_PATH_MAX)
        return 0;
    struct host_status status;
    struct folder_call host = {
        {FOLDER_STATUS, .id = search->wanted}, search->path, .answer = &status, sizeof status};
    if (entry->inode == search->wanted.inode && host_folder_call(search->folder, &host) >= 0)
        return FOUND;
    if (may_be_folder && strcmp(search->path, search->searched) != 0)
        queue_add(search, search->path);
    return 0;
}

/* A mount point is listed with the number of the folder that it covers, so its own is checked. */
static bool folder_examine(struct search *search, const char *path)
{
    struct host_status status;
    struct folder_call host = {
        {FOLDER_OPEN, .flags = FOLDER_READ}, path, .answer = &status, sizeof status};
    if (host_folder_call(search->folder, &host) < 0)
        return false;
    search->listed = path;
    snprintf(search->path, sizeof search->path, "%s", path);
    bool is_found = host_file_id_equal(status.id, search->wanted) ||
                    host_file_list(host.opened, entry_examine, search) == FOUND;
    file_close(host.opened);
    return is_found;
}

/* On success the file's path is in search->path. */
static bool tree_examine(struct search *search)
{
    bool is_found = false;
    search->end = &search->first;
    queue_add(search, search->start);
    while (search->first) {
        struct queued *queued = search->first;
        is_found =
            is_found || (uv_hrtime() < search->deadline && folder_examine(search, queued->path));
        search->first = queued->next;
        free(queued);
    }
    return is_found;
}

static bool trees_examine(struct search *search)
{
    do {
        char *slash = strrchr(search->start, '/');
        if (slash)
            *slash = '\0';
        else
            snprintf(search->start, sizeof search->start, ".");
        if (tree_examine(search))
            return true;
        snprintf(search->searched, sizeof search->searched, "%s", search->start);
    } while (strcmp(search->start, ".") != 0);
    return false;
}

static struct node *child_note(struct fs_server *server, struct node *parent, const char *name)
{
    struct nodes *nodes = &server->nodes;
    struct host_status status;
    struct folder_call host = {
        {.verb = FOLDER_LOOK_UP}, .data = name, strlen(name) + 1, .answer = &status, sizeof status};
    if (node_call_in_place(server, parent, NULL, &host) < 0 || status.error)
        return NULL;
    struct node *child = nodes_find_or_add(nodes, parent->share, status.id);
    if (child && !node_is_share(child) && !node_is_at(child, parent, name)) {
        server->unchecked_until = max_u64(server->unchecked_until, child->cache.name_until);
        nodes_move(nodes, child, parent, name);
    }
    return child;
}

/* Notes the place of each file on the path, and returns whether the last is `wanted`, which
 * the caller holds. */
static bool path_note(struct fs_server *server, struct share *share, char *path,
                      const struct node *wanted)
{
    struct node *node = share_node(server, share);
    if (node)
        node->references++;
    for (char *name = path, *rest; node && name; name = rest) {
        rest = strchr(name, '/');
        if (rest)
            *rest++ = '\0';
        struct node *parent = node;
        node = child_note(server, parent, name);
        if (node)
            node->references++;
        parent->references--;
        nodes_collect(&server->nodes, parent);
    }
    bool is_wanted = node == wanted;
    if (node)
        node->references--;
    nodes_collect(&server->nodes, node);
    return is_wanted;
}

bool node_search(struct fs_server *server, struct node *node)
{
    struct share *share = share_find(server, node->share);
    if (!share || share_refresh(server, share, &(struct host_status){0}) != 0)
        return false;
    struct search *search = calloc(1, sizeof *search);
    if (!search)
        return false;
    uint64_t start = uv_hrtime();
    server->searches_paid_at = max_u64(server->searches_paid_at, start);
    uint64_t debt = (server->searches_paid_at - start) / SEARCH_COST_FACTOR;
    search->deadline = start + max_u64(SEARCH_BURST - min_u64(debt, SEARCH_BURST), SEARCH_LEAST);
    search->folder = share->given.folder;
    search->wanted = node->file;
    snprintf(search->start, sizeof search->start, "%s", node_path(node, server->paths[0]) ?: ".");
    bool is_found = trees_examine(search) && path_note(server, share, search->path, node);
    free(search);
    server->searches_paid_at += (uv_hrtime() - start) * SEARCH_COST_FACTOR;
    return is_found;
}
