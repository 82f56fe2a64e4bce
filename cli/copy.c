/* Copies files and trees to and from a guest, as a tar stream through the guest's own tar. */
#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "cli/command.h"
#include "common/streams/agent_client.h"

/* Says "into" or "as" with its first letter, once it is in the folder to unpack in. */
static const char unpack_script[] =
    "case $1 in */) mkdir -p -- \"$1\";; esac\n"
    "if [ -d \"$1\" ]; then cd -- \"$1\" && printf i; else cd -- \"$2\" && printf a; fi &&\n"
    "exec tar -xpof -";
static const char pack_script[] = "cd -- \"$1\" && exec tar -cf - \"$2\"";

struct copy {
    struct agent_client agent;
    struct error complaint, *error;
    bool has_failed; /* with the cause in `error` already */
    struct archive *reader, *writer;
    struct path old_root, new_root; /* what the entries' names begin with */
};

struct split_path {
    struct path folder, leaf;
};

/* The leaf is "." for a folder's contents, and for what has no name of its own. */
static struct split_path path_split(const char *text)
{
    struct split_path split = {path_of(text), path_of(".")};
    char *folder = split.folder.text;
    for (size_t end = strlen(folder); end > 1 && folder[end - 1] == '/';)
        folder[--end] = 0;
    const char *leaf = path_leaf(folder);
    if (*leaf && strcmp(leaf, "..") != 0) {
        split.leaf = path_of(leaf);
        folder[leaf - folder] = 0;
    }
    if (!*folder)
        split.folder = path_of(".");
    return split;
}

static bool copy_fail(struct copy *copy, struct archive *archive, const char *name)
{
    const char *cause = archive_error_string(archive);
    int number = archive_errno(archive);
    if (!copy->has_failed)
        error_set(copy->error, ERR_COPY_FAILED, "cannot copy %s: %s%s%s", name,
                  cause ? cause : "it is damaged", number > 0 ? ": " : "",
                  number > 0 ? strerror(number) : "");
    return false;
}

/* Fails for a name that is not below the old root, which only a hostile guest would send. */
static bool name_move(struct copy *copy, const char *name, struct path *moved)
{
    size_t length = strlen(copy->old_root.text);
    if (name && !strncmp(name, copy->old_root.text, length) &&
        (!name[length] || name[length] == '/')) {
        const char *rest = name + length + strspn(name + length, "/");
        *moved = *rest ? path_join(copy->new_root.text, rest) : copy->new_root;
        if (*moved->text)
            return true;
    }
    return error_set(copy->error, ERR_COPY_FAILED, "refused %s: it is too long, or not part of %s",
                     name ? name : "a nameless file", copy->old_root.text);
}

static bool entry_copy(struct copy *copy, struct archive_entry *entry)
{
    struct path name, target;
    const char *linked = archive_entry_hardlink(entry);
    if (!name_move(copy, archive_entry_pathname(entry), &name) ||
        (linked && !name_move(copy, linked, &target)))
        return false;
    unsigned type = archive_entry_filetype(entry);
    if (!linked && type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK) {
        fputs("berth: left out the special file ", stderr);
        print_text(stderr, name.text);
        fputc('\n', stderr);
        return true;
    }
    archive_entry_copy_pathname(entry, name.text);
    if (linked)
        archive_entry_copy_hardlink(entry, target.text);
    if (archive_write_header(copy->writer, entry) < ARCHIVE_OK)
        return copy_fail(copy, copy->writer, name.text);
    char chunk[65536];
    for (la_ssize_t size; (size = archive_read_data(copy->reader, chunk, sizeof chunk));) {
        if (size < 0)
            return copy_fail(copy, copy->reader, name.text);
        if (archive_write_data(copy->writer, chunk, (size_t)size) < 0)
            return copy_fail(copy, copy->writer, name.text);
    }
    return archive_write_finish_entry(copy->writer) == ARCHIVE_OK ||
           copy_fail(copy, copy->writer, name.text);
}

static bool entries_copy(struct copy *copy, bool from_disk)
{
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(copy->reader, &entry)) != ARCHIVE_EOF;) {
        if (status < ARCHIVE_WARN)
            return copy_fail(copy, copy->reader, copy->old_root.text);
        if (from_disk)
            archive_read_disk_descend(copy->reader);
        if (!entry_copy(copy, entry))
            return false;
    }
    return archive_write_close(copy->writer) == ARCHIVE_OK ||
           copy_fail(copy, copy->writer, copy->new_root.text);
}

static bool script_start(struct copy *copy, const char *script, const char *first,
                         const char *second)
{
    const char *arguments[] = {"sh", "-c", script, "guest", first, second, NULL};
    return agent_start(&copy->agent, &(struct agent_request){.arguments = arguments}, copy->error);
}

static la_ssize_t guest_read(struct archive *archive __attribute__((unused)), void *context,
                             const void **data)
{
    struct copy *copy = context;
    *data = copy->agent.payload;
    while (!copy->agent.has_ended) {
        if ((copy->has_failed = !agent_step(&copy->agent, copy->error)))
            return -1;
        if (copy->agent.type == AGENT_STDOUT && copy->agent.size)
            return copy->agent.size;
    }
    return 0;
}

static la_ssize_t guest_write(struct archive *archive __attribute__((unused)), void *context,
                              const void *data, size_t size)
{
    struct copy *copy = context;
    copy->has_failed = copy->has_failed || !agent_write(&copy->agent, data, size, copy->error);
    return copy->has_failed || copy->agent.exit_code ? -1 : (la_ssize_t)size;
}

static bool copy_to_guest(struct copy *copy, const char *source, const char *destination)
{
    struct split_path from = path_split(source), to = path_split(destination);
    uv_stat_t status;
    const void *answer;
    if (!file_stat(source, &status, copy->error) ||
        !file_check(uv_chdir(from.folder.text), "enter", from.folder.text, copy->error) ||
        !script_start(copy, unpack_script, destination, to.folder.text) ||
        guest_read(NULL, copy, &answer) <= 0)
        return false;
    copy->old_root = from.leaf;
    copy->new_root = *(const char *)answer == 'i' ? from.leaf : to.leaf;
    copy->reader = archive_read_disk_new();
    copy->writer = archive_write_new();
    archive_read_disk_set_symlink_hybrid(copy->reader);
    archive_read_disk_set_behavior(copy->reader, ARCHIVE_READDISK_NO_XATTR |
                                                     ARCHIVE_READDISK_NO_ACL |
                                                     ARCHIVE_READDISK_NO_FFLAGS);
    archive_write_set_format_gnutar(copy->writer);
    archive_write_set_bytes_per_block(copy->writer, 65536);
    archive_write_set_bytes_in_last_block(copy->writer, 512);
    if (archive_write_open(copy->writer, copy, NULL, guest_write, NULL) != ARCHIVE_OK ||
        archive_read_disk_open(copy->reader, from.leaf.text) != ARCHIVE_OK)
        return copy_fail(copy, copy->reader, source);
    return entries_copy(copy, true);
}

/* Names are relative to the destination's folder, so that every link that the extraction meets,
 * and refuses to follow, is inside the copy. */
static bool copy_from_guest(struct copy *copy, const char *source, const char *destination)
{
    struct split_path from = path_split(source), to = path_split(destination);
    if (!*path_leaf(destination) && !folder_create(destination, copy->error))
        return false;
    bool is_into = uv_chdir(destination) == 0;
    if (!is_into && !file_check(uv_chdir(to.folder.text), "enter", to.folder.text, copy->error))
        return false;
    copy->old_root = path_join(".", from.leaf.text); /* which cannot pass for an option */
    copy->new_root = is_into ? from.leaf : to.leaf;
    copy->reader = archive_read_new();
    copy->writer = archive_write_disk_new();
    archive_read_support_format_tar(copy->reader);
    archive_write_disk_set_options(
        copy->writer, ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SECURE_SYMLINKS |
                          ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS);
    if (!script_start(copy, pack_script, from.folder.text, copy->old_root.text))
        return false;
    if (archive_read_open(copy->reader, copy, NULL, guest_read, NULL) != ARCHIVE_OK)
        return copy_fail(copy, copy->reader, source);
    return entries_copy(copy, false);
}

/* For NAME:PATH, stores the name and returns the path; otherwise NULL. */
static const char *guest_path(const char *operand, struct path *name)
{
    size_t length = strcspn(operand, ":/");
    if (!length || length >= PATH_LIMIT || operand[length] != ':' || path_is_absolute(operand))
        return NULL;
    *name = path_of(operand);
    name->text[length] = 0;
    return operand[length + 1] ? operand + length + 1 : ".";
}

bool run_copy(struct invocation *invocation, struct error *error)
{
    struct path name;
    const char *source = invocation->operands[0], *destination = invocation->operands[1];
    const char *from_guest = guest_path(source, &name), *to_guest = guest_path(destination, &name);
    if (!from_guest == !to_guest)
        return error_set(error, ERR_USAGE,
                         "exactly one side must be NAME:PATH; write ./a:b for a local a:b");
    *error = (struct error){0};
    struct copy copy = {.agent = {.stream = exec_open(invocation, name.text, error),
                                  .output = agent_keep_complaint,
                                  .context = &copy.complaint},
                        .error = error};
    bool ok = copy.agent.stream >= 0 &&
              (to_guest ? copy_to_guest(&copy, source, to_guest)
                        : copy_from_guest(&copy, from_guest, destination)) &&
              agent_finish(&copy.agent, error);
    copy.has_failed = true; /* freeing must not send the end of an unfinished archive */
    archive_read_free(copy.reader);
    archive_write_free(copy.writer);
    file_close(copy.agent.stream);
    if (!ok && (error->code == ERR_EXEC_FAILED || error->code == ERR_AGENT_LOST)) {
        exec_explain(error);
        return error_prefix(error, "cannot copy %s", source);
    }
    if (copy.agent.exit_code && *copy.complaint.message)
        return error_set(error, ERR_COPY_FAILED, "cannot copy %s: %s", source,
                         copy.complaint.message);
    return ok && (!copy.agent.exit_code ||
                  error_set(error, ERR_COPY_FAILED, "tar failed in the guest, with exit code %u",
                            copy.agent.exit_code));
}
