/* Folders. An indexed one can be read as a plain list, as its index looks like unused entries. */
#include <stdio.h>

#include "devices/block/fs/ext_format.h"

enum { FOLDER_BLOCKS_MAX = 4096, PATH_LENGTH_MAX = 512, TAIL_SIZE = 12, TAIL_TYPE = 0xde };
enum { TYPE_REGULAR = 1, TYPE_SYMLINK = 7, INLINE_PARENT_SIZE = 4 };

/* A pass over a folder's entries. */
struct scan {
    const struct ext *ext;
    struct ext_inode folder;
    bool (*visit)(struct scan *scan, uint8_t *entry, struct error *error);
    bool is_done, is_changed; /* set by `visit`; a changed entry ends the scan and is written */

    const char *name;
    uint32_t found;
    const struct ext_inode *added;
    ext_name_visitor *visit_name;
    void *context;
};

static bool entries_scan(struct scan *scan, uint8_t *entries, size_t size, struct error *error)
{
    for (size_t at = 0, step; at + ENTRY_NAME <= size && !scan->is_done; at += step) {
        uint8_t *entry = entries + at;
        step = load_le16(entry + ENTRY_SIZE);
        if (step < (size_t)ENTRY_NAME + entry[ENTRY_NAME_LENGTH] || step % 4 || step > size - at)
            return block_damaged(error, "folder %u has a malformed entry", scan->folder.number);
        if (!scan->visit(scan, entry, error))
            return false;
        scan->is_done |= scan->is_changed;
    }
    return true;
}

static bool block_scan(struct scan *scan, uint64_t block, struct error *error)
{
    const struct ext *ext = scan->ext;
    uint8_t data[EXT_BLOCK_MAX];
    if (!ext_block_read(ext, block, data, error))
        return false;
    if (!entries_scan(scan, data, ext->block_size, error))
        return false;
    if (!scan->is_changed)
        return true;
    uint8_t *tail = data + ext->block_size - TAIL_SIZE;
    if (ext_has_checksums(ext))
        store_le32(tail + ENTRY_NAME, fs_crc32c(ext_inode_seed(ext, &scan->folder), data,
                                                ext->block_size - TAIL_SIZE));
    return ext_block_write(ext, block, data, error);
}

static bool run_scan(void *context, struct ext_run run, struct error *error)
{
    struct scan *scan = context;
    for (uint64_t i = 0; run.kind == RUN_DATA && i < run.count && !scan->is_done; i++)
        if (!block_scan(scan, run.block + i, error))
            return false;
    return true;
}

static bool folder_scan(struct scan *scan, struct error *error)
{
    struct ext_inode *folder = &scan->folder;
    if (ext_inode_type(folder) != EXT_FOLDER || ext_inode_has(folder, FLAG_ENCRYPTED))
        return true;
    if (!ext_inode_has(folder, FLAG_INLINE))
        return ext_runs_visit(scan->ext, folder, FOLDER_BLOCKS_MAX, run_scan, scan, error);
    size_t rest, rest_size = ext_inline_rest(scan->ext, folder, &rest);
    if (!entries_scan(scan, folder->bytes + INODE_MAP + INLINE_PARENT_SIZE,
                      INODE_MAP_SIZE - INLINE_PARENT_SIZE, error))
        return false;
    if (!entries_scan(scan, folder->bytes + rest, rest_size, error))
        return false;
    return !scan->is_changed || ext_inode_write(scan->ext, folder, error);
}

static bool is_named(const uint8_t *entry, const char *name)
{
    size_t length = strcspn(name, "/");
    return load_le32(entry) && entry[ENTRY_NAME_LENGTH] == length &&
           memcmp(entry + ENTRY_NAME, name, length) == 0;
}

static bool entry_match(struct scan *scan, uint8_t *entry, struct error *error)
{
    (void)error;
    scan->is_done = is_named(entry, scan->name);
    scan->found = scan->is_done ? load_le32(entry) : 0;
    return true;
}

bool ext_find(const struct ext *ext, const char *path, struct ext_inode *inode, struct error *error)
{
    if (!ext_inode_read(ext, ROOT_INODE, inode, error))
        return false;
    while (*path) {
        struct scan scan = {ext, *inode, entry_match, .name = path};
        if (!folder_scan(&scan, error))
            return false;
        if (!scan.found) {
            *inode = (struct ext_inode){0};
            return true;
        }
        if (!ext_inode_read(ext, scan.found, inode, error))
            return false;
        path += strcspn(path, "/");
        path += *path == '/';
    }
    return true;
}

static bool entry_list(struct scan *scan, uint8_t *entry, struct error *error)
{
    char name[EXT_NAME_MAX + 1] = "";
    memcpy(name, entry + ENTRY_NAME, entry[ENTRY_NAME_LENGTH]);
    return !load_le32(entry) || scan->visit_name(scan->context, name, error);
}

bool ext_list(const struct ext *ext, const char *path, ext_name_visitor *visit, void *context,
              struct error *error)
{
    struct scan scan = {ext, .visit = entry_list, .visit_name = visit, .context = context};
    return ext_find(ext, path, &scan.folder, error) && folder_scan(&scan, error);
}

/* Scans the folder that holds `path`, for the last name in it. */
static bool parent_scan(struct scan *scan, const char *path, struct error *error)
{
    const char *slash = strrchr(path, '/');
    char parent[PATH_LENGTH_MAX];
    snprintf(parent, sizeof parent, "%.*s", slash ? (int)(slash - path) : 0, path);
    scan->name = slash ? slash + 1 : path;
    return ext_find(scan->ext, parent, &scan->folder, error) && folder_scan(scan, error);
}

static bool entry_clear(struct scan *scan, uint8_t *entry, struct error *error)
{
    (void)error;
    scan->is_changed = is_named(entry, scan->name);
    if (scan->is_changed) {
        store_le32(entry, 0);
        memset(entry + ENTRY_NAME_LENGTH, 0, (size_t)2 + entry[ENTRY_NAME_LENGTH]);
    }
    return true;
}

bool ext_entry_remove(const struct ext *ext, const char *path, struct error *error)
{
    return parent_scan(&(struct scan){ext, .visit = entry_clear}, path, error);
}

/* Puts the new entry in the slack after an existing one. Indexed folders are skipped, as there the
 * name's hash decides which block must hold it. */
static bool entry_split(struct scan *scan, uint8_t *entry, struct error *error)
{
    (void)error;
    size_t length = strlen(scan->name), size = load_le16(entry + ENTRY_SIZE);
    size_t used = load_le32(entry) ? align_up((size_t)ENTRY_NAME + entry[ENTRY_NAME_LENGTH], 4) : 0;
    bool is_tail = !used && entry[ENTRY_TYPE] == TAIL_TYPE;
    if (is_tail || size - used < ENTRY_NAME + length || ext_inode_has(&scan->folder, FLAG_INDEXED))
        return true;
    scan->is_done = true;
    if (!scan->added)
        return true;
    store_le16(entry + ENTRY_SIZE, (uint16_t)used);
    entry += used;
    store_le32(entry, scan->added->number);
    store_le16(entry + ENTRY_SIZE, (uint16_t)(size - used));
    entry[ENTRY_NAME_LENGTH] = (uint8_t)length;
    uint8_t type = ext_inode_type(scan->added) == EXT_SYMLINK ? TYPE_SYMLINK : TYPE_REGULAR;
    entry[ENTRY_TYPE] = scan->ext->incompat & INCOMPAT_FILE_TYPE ? type : 0;
    memcpy(entry + ENTRY_NAME, scan->name, length);
    scan->is_changed = true;
    return true;
}

bool ext_entry_add(const struct ext *ext, const char *path, const struct ext_inode *inode,
                   bool *has_room, struct error *error)
{
    struct scan scan = {ext, .visit = entry_split, .added = inode};
    bool ok = parent_scan(&scan, path, error);
    *has_room = scan.is_done;
    return ok;
}
