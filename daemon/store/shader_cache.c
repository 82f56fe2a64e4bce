/* The files are copied and not linked, because drivers change them in place. They are written by a
 * worker and so untrusted: no link is followed, and their number, depth and size are limited. */
#include "daemon/store/shader_cache.h"

#include "host/files.h"
#include "host/tree.h"
#include "vmm/worker/worker.h"

enum { MAX_DEPTH = 8, MAX_ENTRIES = 20000, MAX_BYTES = 512 << 20, CHUNK = 64 << 10 };

struct allowance {
    unsigned entries;
    uint64_t bytes;
};

static bool contents_copy(struct tree_node *from, uint64_t size, const char *path,
                          struct error *error)
{
    char chunk[CHUNK];
    uv_file file = file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_EXCL, error);
    bool ok = file >= 0;
    for (int64_t count; ok && size; size -= count) {
        count = tree_read(from, chunk, size < CHUNK ? size : CHUNK);
        if (count <= 0)
            break;
        ok = file_check(file_write(file, chunk, count), "write", path, error);
    }
    file_close(file);
    return ok;
}

/* What cannot be read has most likely gone since it was listed. */
static bool entry_copy(struct tree_node *folder, const char *name, const char *to_folder,
                       unsigned depth, struct allowance *left, struct error *error)
{
    struct tree_status status;
    struct tree_node *node;
    if (!left->entries || depth > MAX_DEPTH || tree_stat_at(folder, name, false, &status) < 0)
        return true;
    left->entries--;
    bool fits =
        status.kind == TREE_FOLDER || (status.kind == TREE_FILE && status.size <= left->bytes);
    if (!fits || tree_open(folder, name, status.kind, false, &node) < 0)
        return true;
    struct path path = path_join(to_folder, name);
    struct tree_names names = {0};
    bool ok;
    if (status.kind == TREE_FILE) {
        left->bytes -= status.size;
        ok = contents_copy(node, status.size, path.text, error);
    } else {
        tree_list(node, &names);
        ok = folder_create(path.text, error);
    }
    for (size_t i = 0; ok && i < names.count; i++)
        ok = entry_copy(node, names.names[i], path.text, depth + 1, left, error);
    tree_names_free(&names);
    tree_close(node);
    return ok;
}

void shader_cache_copy(const char *from_folder, const char *to_folder)
{
    struct allowance left = {MAX_ENTRIES, MAX_BYTES};
    struct tree_node *folder;
    struct error error;
    if (tree_open_path(from_folder, false, &folder) < 0)
        return;
    if (!entry_copy(folder, WORKER_SHADER_CACHE, to_folder, 0, &left, &error))
        error_log(&error, "a fork will compile its shaders again");
    tree_close(folder);
}
