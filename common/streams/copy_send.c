#include "common/streams/copy_send.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/streams/copy_ids.h"
#include "common/streams/copy_path.h"

struct sender {
    struct copy_writer *writer;
    struct error *error;
    unsigned depth;
    struct copy_ids linked;
    uint32_t last_number;
    struct copy_split source;
    const char *new_name; /* for the top entry, until that has been sent; or NULL */
    char target[TREE_TARGET_LIMIT];
    struct copy_path path;
};

/* Only a broken stream stops a copy. A fault of one file leaves that file out. */
enum outcome { SENT, LEFT_OUT, BROKEN };

/* A name in an open folder, and what it was when last looked at. */
struct source {
    struct tree_node *folder;
    const char *name;
    bool follow;
    struct tree_status status;
};

static enum outcome entry_send(struct sender *sender, struct source *source);

static enum outcome refuse(struct sender *sender, const char *cause)
{
    copy_fail(sender->path.text, cause, sender->error);
    return LEFT_OUT;
}

static enum outcome outcome_of(struct sender *sender, int64_t result)
{
    return copy_check(result, sender->path.text, sender->error) ? SENT : LEFT_OUT;
}

static enum outcome end_send(struct sender *sender)
{
    return copy_write(sender->writer, COPY_END, "", 0, sender->error) ? SENT : BROKEN;
}

static bool header_send(struct sender *sender, const struct source *source, enum tree_kind kind)
{
    struct copy_entry entry = {.attributes = source->status.attributes,
                               .number = source->status.has_other_names ? ++sender->last_number : 0,
                               .name = sender->new_name ? sender->new_name : source->name,
                               .target = kind == TREE_SYMLINK ? sender->target : NULL};
    sender->new_name = NULL;
    return copy_write_entry(sender->writer, COPY_FILE + kind, &entry, sender->error);
}

/* Sends up to `limit` bytes, or fewer at the end of the file, and adds them to `offset`. */
static enum outcome data_send(struct sender *sender, struct tree_node *file, uint64_t limit,
                              bool is_stream, uint64_t *offset)
{
    while (limit) {
        uint8_t *place = copy_write_begin(sender->writer, sender->error);
        if (!place)
            return BROKEN;
        int64_t count = tree_read(file, place, limit < COPY_PAYLOAD_MAX ? limit : COPY_PAYLOAD_MAX);
        if (count <= 0)
            return outcome_of(sender, count);
        copy_write_end(sender->writer, COPY_DATA, (size_t)count);
        if (is_stream && !copy_flush(sender->writer, sender->error))
            return BROKEN;
        *offset += (uint64_t)count;
        limit -= (uint64_t)count;
    }
    return SENT;
}

/* Sends the first `size` bytes with their holes. `offset` stops short if the file does. */
static enum outcome extents_send(struct sender *sender, struct tree_node *file, uint64_t size,
                                 uint64_t *offset)
{
    enum outcome outcome = SENT;
    for (uint64_t end = 0; outcome == SENT && *offset == end && end < size;) {
        int64_t start = tree_seek_data(file, *offset, size, &end);
        if (start < 0)
            return outcome_of(sender, start);
        uint64_t hole = (uint64_t)start - *offset;
        if (hole && !copy_write_hole(sender->writer, hole, sender->error))
            return BROKEN;
        *offset = (uint64_t)start;
        outcome = data_send(sender, file, end - *offset, false, offset);
    }
    return outcome;
}

static bool is_same_time(struct tree_time a, struct tree_time b)
{
    return a.seconds == b.seconds && a.nanoseconds == b.nanoseconds;
}

static enum outcome contents_send(struct sender *sender, struct tree_node *file,
                                  const struct tree_status *before)
{
    uint64_t offset = 0;
    if (before->kind != TREE_FILE)
        return data_send(sender, file, UINT64_MAX, true, &offset);
    /* Skip the search for holes in small, dense files: in a large tree the system calls add up. */
    bool is_plain =
        before->size && before->size <= COPY_PAYLOAD_MAX && before->stored_size >= before->size;
    enum outcome outcome = is_plain ? data_send(sender, file, before->size, false, &offset)
                                    : extents_send(sender, file, before->size, &offset);
    if (outcome != SENT)
        return outcome;
    struct tree_status after;
    int result = tree_stat(file, &after);
    if (result < 0)
        return outcome_of(sender, result);
    /* A file that grows, such as a log, is copied as it was. Chasing its end might never stop. */
    if (after.size > before->size && offset == before->size)
        return SENT;
    if (after.size != before->size ||
        !is_same_time(after.attributes.modified, before->attributes.modified))
        return refuse(sender, "it changed while it was read");
    /* Files in /proc, /sys and the like report wrong sizes, so only reading finds their end. */
    if (is_plain || offset < before->size)
        return SENT;
    return data_send(sender, file, UINT64_MAX, false, &offset);
}

static enum outcome file_send(struct sender *sender, struct source *source, bool has_header)
{
    enum tree_kind kind = source->status.kind;
    struct tree_node *file;
    int result = tree_open(source->folder, source->name, kind, source->follow, &file);
    if (result == 0)
        result = tree_stat(file, &source->status);
    enum outcome outcome = outcome_of(sender, result);
    if (outcome == SENT && source->status.kind != kind)
        outcome = refuse(sender, "it changed while it was read");
    if (outcome == SENT && has_header && !header_send(sender, source, TREE_FILE))
        outcome = BROKEN;
    if (outcome == SENT)
        outcome = contents_send(sender, file, &source->status);
    tree_close(file);
    return outcome == SENT ? end_send(sender) : outcome;
}

static enum outcome symlink_send(struct sender *sender, struct source *source)
{
    int result = tree_read_link(source->folder, source->name, sender->target);
    if (result < 0)
        return outcome_of(sender, result);
    struct tree_status target;
    if (tree_stat_at(source->folder, source->name, true, &target) == 0 &&
        target.kind == TREE_FOLDER)
        source->status.attributes.mode |= COPY_MODE_TO_FOLDER;
    return header_send(sender, source, TREE_SYMLINK) ? SENT : BROKEN;
}

static bool member_send(struct sender *sender, struct tree_node *folder, const char *name)
{
    struct source source = {.folder = folder, .name = name};
    size_t length = copy_path_add(&sender->path, name);
    enum outcome outcome = outcome_of(sender, tree_stat_at(folder, name, false, &source.status));
    if (outcome == SENT)
        outcome = entry_send(sender, &source);
    copy_path_cut(&sender->path, length);
    if (outcome != LEFT_OUT)
        return outcome == SENT;
    const char *cause = sender->error->message;
    return copy_write(sender->writer, COPY_LEFT_OUT, cause, strlen(cause), sender->error);
}

static int names_compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool members_send(struct sender *sender, struct tree_node *folder, struct tree_names *names)
{
    if (names->count)
        qsort(names->names, names->count, sizeof *names->names, names_compare);
    bool ok = true;
    sender->depth++;
    for (size_t i = 0; ok && i < names->count; i++)
        ok = member_send(sender, folder, names->names[i]);
    sender->depth--;
    return ok;
}

static enum outcome folder_send(struct sender *sender, const struct source *source)
{
    if (sender->depth == COPY_DEPTH_MAX)
        return refuse(sender, "its folders are nested too deeply");
    struct tree_node *folder;
    struct tree_names names = {0};
    int result = tree_open(source->folder, source->name, TREE_FOLDER, source->follow, &folder);
    if (result == 0)
        result = tree_list(folder, &names);
    enum outcome outcome = outcome_of(sender, result);
    if (outcome == SENT && !header_send(sender, source, TREE_FOLDER))
        outcome = BROKEN;
    if (outcome == SENT && !members_send(sender, folder, &names))
        outcome = BROKEN;
    tree_names_free(&names);
    tree_close(folder);
    return outcome == SENT ? end_send(sender) : outcome;
}

static enum outcome first_name_send(struct sender *sender, struct source *source)
{
    switch (source->status.kind) {
    case TREE_FILE: return file_send(sender, source, true);
    case TREE_FOLDER: return folder_send(sender, source);
    case TREE_SYMLINK: return symlink_send(sender, source);
    case TREE_DEVICE: return refuse(sender, "it is a device");
    default: return header_send(sender, source, source->status.kind) ? SENT : BROKEN;
    }
}

static enum outcome entry_send(struct sender *sender, struct source *source)
{
    const struct tree_status *status = &source->status;
    uint32_t number = status->has_other_names ? copy_ids_find(&sender->linked, status->id) : 0;
    if (number) {
        struct copy_entry entry = {status->attributes, number, source->name, NULL};
        return copy_write_entry(sender->writer, COPY_HARD_LINK, &entry, sender->error) ? SENT
                                                                                       : BROKEN;
    }
    enum outcome outcome = first_name_send(sender, source);
    if (outcome != SENT || !status->has_other_names ||
        copy_ids_add(&sender->linked, status->id, sender->last_number))
        return outcome;
    error_set(sender->error, ERR_OUT_OF_MEMORY, "out of memory");
    return BROKEN;
}

static int source_find(struct copy_split *split, const char *path, struct source *source)
{
    int result = copy_split(path, split);
    if (result == 0)
        result = tree_open_path(split->folder, false, &source->folder);
    if (result < 0)
        return result;
    source->name = split->name;
    source->follow |= split->ends_in_slash || tree_is_system_link(source->folder, source->name);
    result = tree_stat_at(source->folder, source->name, source->follow, &source->status);
    if (result == 0 && split->ends_in_slash && source->status.kind != TREE_FOLDER)
        return -ENOTDIR;
    return result;
}

static enum outcome root_send(struct sender *sender, struct source *source)
{
    /* This is a pipe, such as /dev/stdin or the shell's <(command), and no FIFO to be copied. */
    if (source->status.kind == TREE_FIFO && tree_is_system_link(source->folder, source->name))
        return file_send(sender, source, true);
    return entry_send(sender, source);
}

static bool path_send(struct copy_writer *writer, const char *path, const char *name, bool follow,
                      bool is_contents, struct error *error)
{
    struct sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    sender->writer = writer;
    sender->error = error;
    sender->new_name = name;
    copy_path_add(&sender->path, path);
    struct source source = {.follow = follow};
    enum outcome outcome = outcome_of(sender, source_find(&sender->source, path, &source));
    if (outcome == SENT && !is_contents)
        outcome = root_send(sender, &source);
    else if (outcome == SENT && source.status.kind == TREE_FOLDER)
        outcome = outcome_of(sender, -EISDIR);
    else if (outcome == SENT)
        outcome = file_send(sender, &source, false);
    tree_close(source.folder);
    copy_ids_free(&sender->linked);
    free(sender);
    return outcome == SENT && copy_flush(writer, error);
}

bool copy_send(struct copy_writer *writer, const char *path, bool follow, struct error *error)
{
    return path_send(writer, path, NULL, follow, false, error);
}

bool copy_send_as(struct copy_writer *writer, const char *path, const char *name,
                  struct error *error)
{
    return path_send(writer, path, name, true, false, error);
}

bool copy_send_contents(struct copy_writer *writer, const char *path, struct error *error)
{
    return path_send(writer, path, NULL, true, true, error);
}
