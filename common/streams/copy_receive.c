#include "common/streams/copy_receive.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/streams/copy_ids.h"
#include "common/streams/copy_path.h"

enum { OWNER_ALL = 0700, SET_GROUP_ID = 02000, SET_ID = 06000, ALL_MODES = 07777 };

/* Limits the paths kept for hard links: a few bytes from the sender can add a very long one. */
enum { FIRST_NAMES_SIZE_MAX = 1 << 30 };

struct receiver {
    struct copy_reader *reader;
    struct error *error;
    bool allows_set_id;

    struct copy_split destination;
    struct tree_node *root; /* the folder that the top entry goes into */
    bool is_named;          /* the user gave the top entry's whole path */
    bool is_root_new;
    size_t root_length; /* of its part in `path` */
    unsigned depth;

    struct copy_ids made;
    char **first_names; /* below the root, by the entries' numbers; NULL for those left out */
    size_t first_names_size;
    uint32_t last_number;

    unsigned long long left_out_count;
    struct error first_left_out;
    struct copy_path path;
};

/* A failed stream or write stops a copy. Another fault of one file leaves that file out. */
enum outcome { MADE, LEFT_OUT, BROKEN };

/* An entry and its place. It outlives its record. */
struct target {
    enum copy_record_type type;
    struct tree_attributes attributes;
    struct tree_node *folder; /* NULL in a folder that was left out */
    const char *name;
    bool exists;
    struct tree_status old;
};

static enum outcome entry_receive(struct receiver *receiver, struct tree_node *folder,
                                  const char *name, const struct copy_entry *entry);

static enum outcome refuse(struct receiver *receiver, const char *cause)
{
    copy_fail(receiver->path.text, cause, receiver->error);
    return LEFT_OUT;
}

static enum outcome outcome_of(struct receiver *receiver, int result)
{
    if (copy_check(result, receiver->path.text, receiver->error))
        return MADE;
    return result == -ENOSPC || result == -ENOMEM ? BROKEN : LEFT_OUT;
}

static enum outcome malformed(struct receiver *receiver, const char *fault)
{
    copy_malformed(fault, receiver->error);
    return BROKEN;
}

static enum outcome sender_left_out(struct receiver *receiver)
{
    const struct copy_reader *reader = receiver->reader;
    error_set(receiver->error, ERR_COPY_FAILED, "%.*s", (int)reader->size, reader->payload);
    return LEFT_OUT;
}

/* Reads a file's records to their end. Without a draft they are dropped. */
static enum outcome contents_receive(struct receiver *receiver, struct tree_draft *draft)
{
    struct copy_reader *reader = receiver->reader;
    for (int result = 0; copy_check(result, receiver->path.text, receiver->error);) {
        uint64_t hole;
        if (!copy_read(reader, receiver->error))
            return BROKEN;
        switch (reader->type) {
        case COPY_END: return MADE;
        case COPY_LEFT_OUT: return sender_left_out(receiver);
        case COPY_DATA:
            result = draft ? tree_draft_write(draft, reader->payload, reader->size) : 0;
            break;
        case COPY_HOLE:
            if (!copy_parse_hole(reader, &hole, receiver->error))
                return BROKEN;
            result = draft ? tree_draft_skip(draft, hole) : 0;
            break;
        default: return malformed(receiver, "a file has no end");
        }
    }
    return BROKEN;
}

static enum outcome members_receive(struct receiver *receiver, struct tree_node *folder)
{
    struct copy_reader *reader = receiver->reader;
    while (copy_read(reader, receiver->error)) {
        struct copy_entry entry;
        enum outcome outcome;
        if (reader->type == COPY_END)
            return MADE;
        if (reader->type == COPY_LEFT_OUT)
            outcome = sender_left_out(receiver);
        else if (!copy_parse_entry(reader, &entry, receiver->error))
            outcome = BROKEN;
        else if (!strcmp(entry.name, "."))
            outcome = malformed(receiver, "a folder holds itself");
        else
            outcome = entry_receive(receiver, folder, entry.name, &entry);
        if (outcome == BROKEN)
            break;
        if (outcome == LEFT_OUT && folder && !receiver->left_out_count++)
            receiver->first_left_out = *receiver->error;
    }
    return BROKEN;
}

/* Reads past the rest of an entry that is left out, and keeps the error that says why. */
static enum outcome entry_skip(struct receiver *receiver, const struct target *target)
{
    if (receiver->depth == 1)
        return LEFT_OUT; /* nothing comes after the top entry */
    struct error *cause = receiver->error, *own = malloc(sizeof *own);
    if (!own)
        return outcome_of(receiver, -ENOMEM);
    receiver->error = own;
    enum outcome outcome = LEFT_OUT;
    if (target->type == COPY_FILE)
        outcome = contents_receive(receiver, NULL);
    else if (target->type == COPY_FOLDER)
        outcome = members_receive(receiver, NULL);
    if (outcome == BROKEN)
        *cause = *own;
    receiver->error = cause;
    free(own);
    return outcome == BROKEN ? BROKEN : LEFT_OUT;
}

static enum outcome file_receive(struct receiver *receiver, const struct target *target,
                                 unsigned flags)
{
    struct tree_draft *draft;
    const struct tree_status *old = target->exists ? &target->old : NULL;
    int result = tree_draft_open(target->folder, target->name, old, flags, &draft);
    enum outcome outcome = outcome_of(receiver, result);
    if (outcome != MADE)
        return outcome == LEFT_OUT ? entry_skip(receiver, target) : outcome;
    outcome = contents_receive(receiver, draft);
    if (outcome == MADE) {
        result = tree_draft_commit(draft, flags & TREE_DRAFT_CONTENTS ? NULL : &target->attributes);
        outcome = outcome_of(receiver, result);
    }
    tree_draft_close(draft);
    return outcome;
}

/* Opens a folder for writing, even one whose mode forbids that. `mode` is what it had. */
static int folder_enter(struct tree_node *parent, const char *name, struct tree_node **folder,
                        uint32_t *mode)
{
    struct tree_status status;
    *folder = NULL;
    int result = tree_stat_at(parent, name, false, &status);
    if (result < 0)
        return result;
    if (status.kind != TREE_FOLDER)
        return -ENOTDIR;
    *mode = status.attributes.mode;
    /* If this fails, so does the first step that needs it. */
    if ((*mode & OWNER_ALL) != OWNER_ALL)
        tree_set_mode_at(parent, name, *mode | OWNER_ALL);
    return tree_open(parent, name, TREE_FOLDER, false, folder);
}

static void folder_leave(struct tree_node *folder, uint32_t mode)
{
    if (folder && (mode & OWNER_ALL) != OWNER_ALL)
        tree_set_mode(folder, mode);
    tree_close(folder);
}

static enum outcome folder_receive(struct receiver *receiver, struct target *target)
{
    struct tree_node *folder = NULL;
    uint32_t mode = 0;
    int result = target->exists ? 0 : tree_make_folder(target->folder, target->name);
    if (result == 0 || result == -EEXIST) /* another copy may be making the same folder */
        result = folder_enter(target->folder, target->name, &folder, &mode);
    enum outcome outcome = outcome_of(receiver, result);
    if (outcome != MADE)
        return outcome == LEFT_OUT ? entry_skip(receiver, target) : outcome;
    outcome = members_receive(receiver, folder);
    if (outcome != MADE) {
        folder_leave(folder, mode);
        return outcome;
    }
    if (!receiver->allows_set_id) /* keep the bit that a group's shared folder already has */
        target->attributes.mode |= mode & SET_GROUP_ID;
    result = tree_set_attributes(folder, &target->attributes);
    tree_close(folder);
    return outcome_of(receiver, result);
}

/* Links to `path`, which is below `from`. */
static int hard_link_make(struct tree_node *from, char *path, const struct target *target)
{
    struct tree_node *folder = NULL;
    uint32_t mode = 0;
    int result = 0;
    for (char *slash; result == 0 && (slash = strchr(path, '/')); path = slash + 1) {
        struct tree_node *parent = folder;
        uint32_t parent_mode = mode;
        *slash = '\0';
        result = folder_enter(parent ? parent : from, path, &folder, &mode);
        *slash = '/';
        folder_leave(parent, parent_mode);
    }
    if (result == 0)
        result = tree_make_hard_link(folder ? folder : from, path, target->folder, target->name);
    folder_leave(folder, mode);
    return result;
}

static enum outcome target_make(struct receiver *receiver, struct target *target,
                                const struct copy_entry *entry)
{
    bool is_named = receiver->is_named && receiver->depth == 1;
    struct tree_node *folder = target->folder;
    int result;
    switch (target->type) {
    case COPY_FILE: return file_receive(receiver, target, is_named ? TREE_DRAFT_NAMED : 0);
    case COPY_FOLDER: return folder_receive(receiver, target);
    case COPY_SYMLINK:
        result =
            tree_make_symlink(folder, target->name, entry->target,
                              entry->attributes.mode & COPY_MODE_TO_FOLDER, &target->attributes);
        break;
    case COPY_HARD_LINK:
        if (!receiver->first_names[entry->number - 1])
            return refuse(receiver, "it is a hard link to a file that was left out");
        result = hard_link_make(receiver->root, receiver->first_names[entry->number - 1], target);
        break;
    default:
        result = tree_make_special(folder, target->name, (enum tree_kind)(target->type - COPY_FILE),
                                   &target->attributes);
    }
    return outcome_of(receiver, result);
}

/* Checks whether a file already has the target's name, and whether it may be replaced. */
static enum outcome target_check(struct receiver *receiver, struct target *target)
{
    if (!target->folder)
        return LEFT_OUT;
    int result = tree_stat_at(target->folder, target->name, false, &target->old);
    target->exists = result == 0;
    if (!target->exists)
        return result == -ENOENT ? MADE : outcome_of(receiver, result);
    if (copy_ids_find(&receiver->made, target->old.id))
        return refuse(receiver, "the file system takes its name for that of another copied file");
    if (target->old.kind == TREE_FOLDER && target->type != COPY_FOLDER)
        return refuse(receiver, "a folder is in its way");
    if (target->old.kind != TREE_FOLDER && target->type == COPY_FOLDER)
        return refuse(receiver, "a file or link is in the folder's way");
    bool is_system_file = target->old.kind == TREE_DEVICE ||
                          (target->old.kind == TREE_SYMLINK && receiver->depth == 1 &&
                           tree_is_system_link(target->folder, target->name));
    if (is_system_file &&
        !(target->type == COPY_FILE && receiver->is_named && receiver->depth == 1))
        return refuse(receiver, "a device is in its way");
    return MADE;
}

/* Notes a new file, so that no later one replaces it where names differ only in case. */
static enum outcome target_note(struct receiver *receiver, const struct target *target,
                                uint32_t number)
{
    struct tree_status status;
    if (tree_stat_at(target->folder, target->name, false, &status) == 0 &&
        !copy_ids_add(&receiver->made, status.id, 1))
        return outcome_of(receiver, -ENOMEM);
    if (!number)
        return MADE;
    const char *below = receiver->path.text + receiver->root_length;
    receiver->first_names_size += strlen(below);
    if (receiver->first_names_size > FIRST_NAMES_SIZE_MAX)
        return outcome_of(receiver, -ENOMEM);
    receiver->first_names[number - 1] = strdup(below + (*below == '/'));
    return outcome_of(receiver, receiver->first_names[number - 1] ? 0 : -ENOMEM);
}

static enum outcome entry_check(struct receiver *receiver, const struct copy_entry *entry)
{
    uint8_t type = receiver->reader->type;
    uint32_t last = receiver->last_number;
    if (type < COPY_FILE || type > COPY_HARD_LINK)
        return malformed(receiver, "a record is out of place");
    if (receiver->depth > COPY_DEPTH_MAX)
        return malformed(receiver, "folders are nested too deeply");
    if (type == COPY_HARD_LINK)
        return entry->number && entry->number <= last
                   ? MADE
                   : malformed(receiver, "a hard link is to no file of this copy");
    if (!entry->number)
        return MADE;
    if (entry->number != last + 1 || type == COPY_FOLDER)
        return malformed(receiver, "an entry has the wrong number");
    if (!(last & (last - 1))) { /* grow whenever the count reaches a power of two */
        char **larger = realloc(receiver->first_names, (2 * (size_t)last + 1) * sizeof *larger);
        if (!larger)
            return outcome_of(receiver, -ENOMEM);
        receiver->first_names = larger;
    }
    receiver->first_names[receiver->last_number++] = NULL;
    return MADE;
}

static struct tree_attributes attributes_of(const struct receiver *receiver,
                                            const struct copy_entry *entry)
{
    struct tree_attributes attributes = entry->attributes;
    attributes.mode &= receiver->allows_set_id ? ALL_MODES : ALL_MODES & ~SET_ID;
    return attributes;
}

static enum outcome entry_receive(struct receiver *receiver, struct tree_node *folder,
                                  const char *name, const struct copy_entry *entry)
{
    if (entry_check(receiver, entry) != MADE)
        return BROKEN;
    size_t length = copy_path_add(&receiver->path, name);
    struct target target = {.type = receiver->reader->type,
                            .attributes = attributes_of(receiver, entry),
                            .folder = folder,
                            .name = receiver->path.text + receiver->path.length - strlen(name)};
    uint32_t number = target.type == COPY_HARD_LINK ? 0 : entry->number;
    receiver->depth++;
    enum outcome outcome = target_check(receiver, &target);
    if (outcome == LEFT_OUT)
        outcome = entry_skip(receiver, &target);
    else if (outcome == MADE)
        outcome = target_make(receiver, &target, entry);
    if (outcome == MADE)
        outcome = target_note(receiver, &target, number);
    receiver->depth--;
    copy_path_cut(&receiver->path, length);
    return outcome;
}

/* Opens the folder that holds `path`, which the top entry is to become. */
static int root_open_parent(struct receiver *receiver, const char *path)
{
    struct copy_split *split = &receiver->destination;
    int result = copy_split(path, split);
    if (result < 0)
        return result;
    receiver->is_named = true;
    if (strchr(path, '/'))
        copy_path_add(&receiver->path, split->folder);
    return tree_open_path(split->folder, false, &receiver->root);
}

static bool root_open(struct receiver *receiver, const char *path)
{
    int result = tree_open_path(path, false, &receiver->root);
    bool wants_folder = *path && path[strlen(path) - 1] == '/';
    receiver->is_root_new = result == -ENOENT && wants_folder;
    if (receiver->is_root_new)
        result = tree_open_path(path, true, &receiver->root);
    if (result == 0)
        copy_path_add(&receiver->path, path);
    else if (!wants_folder)
        result = root_open_parent(receiver, path);
    receiver->root_length = receiver->path.length;
    return copy_check(result, path, receiver->error);
}

/* A folder that was there before keeps its own mode: copying into /tmp must not change /tmp. */
static enum outcome root_fill(struct receiver *receiver, const struct copy_entry *entry)
{
    struct target target = {.type = COPY_FOLDER,
                            .attributes = attributes_of(receiver, entry),
                            .folder = receiver->root,
                            .name = ".",
                            .exists = true};
    receiver->depth = 1;
    return receiver->is_root_new ? folder_receive(receiver, &target)
                                 : members_receive(receiver, receiver->root);
}

static bool root_receive(struct receiver *receiver, const struct copy_destination *destination)
{
    struct copy_entry entry;
    if (!copy_read(receiver->reader, receiver->error))
        return false;
    if (!copy_parse_entry(receiver->reader, &entry, receiver->error))
        return false;
    const char *name = destination->name ? destination->name : entry.name;
    if (!strcmp(name, ".") && receiver->reader->type != COPY_FOLDER)
        return copy_malformed("a folder was expected", receiver->error);
    if (!root_open(receiver, destination->path))
        return false;
    if (receiver->is_named)
        name = receiver->destination.name;
    if (!strcmp(name, ".") && receiver->is_named)
        return copy_check(-ENOTDIR, destination->path, receiver->error);
    if (!strcmp(name, "."))
        return root_fill(receiver, &entry) == MADE;
    return entry_receive(receiver, receiver->root, name, &entry) == MADE;
}

static bool left_out_report(const struct receiver *receiver)
{
    unsigned long long count = receiver->left_out_count;
    const char *first = receiver->first_left_out.message;
    if (count == 1)
        error_set(receiver->error, ERR_COPY_FAILED, "left out %s; the rest was copied", first);
    else if (count)
        error_set(receiver->error, ERR_COPY_FAILED,
                  "left out %llu files, the first being %s; the rest was copied", count, first);
    return !count;
}

static struct receiver *receiver_create(struct copy_reader *reader, struct error *error)
{
    struct receiver *receiver = calloc(1, sizeof *receiver);
    if (!receiver) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    receiver->reader = reader;
    receiver->error = error;
    return receiver;
}

static void receiver_free(struct receiver *receiver)
{
    tree_close(receiver->root);
    copy_ids_free(&receiver->made);
    for (uint32_t i = 0; i < receiver->last_number; i++)
        free(receiver->first_names[i]);
    free(receiver->first_names);
    free(receiver);
}

bool copy_receive(struct copy_reader *reader, const struct copy_destination *destination,
                  struct error *error)
{
    struct receiver *receiver = receiver_create(reader, error);
    if (!receiver)
        return false;
    receiver->allows_set_id = destination->allows_set_id;
    bool ok = root_receive(receiver, destination) && left_out_report(receiver);
    receiver_free(receiver);
    return ok;
}

static bool contents_replace(struct receiver *receiver, const char *path)
{
    if (!copy_check(root_open_parent(receiver, path), path, receiver->error))
        return false;
    if (receiver->destination.ends_in_slash)
        return copy_check(-EISDIR, path, receiver->error);
    struct target target = {
        .type = COPY_FILE, .folder = receiver->root, .name = receiver->destination.name};
    copy_path_add(&receiver->path, target.name);
    receiver->depth = 1;
    return target_check(receiver, &target) == MADE &&
           file_receive(receiver, &target, TREE_DRAFT_NAMED | TREE_DRAFT_CONTENTS) == MADE;
}

bool copy_receive_contents(struct copy_reader *reader, const char *path, struct error *error)
{
    struct receiver *receiver = receiver_create(reader, error);
    if (!receiver)
        return false;
    bool ok = contents_replace(receiver, path);
    receiver_free(receiver);
    return ok;
}
