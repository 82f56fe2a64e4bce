/* An archive passes through this process, so it is the user's and the service may be remote. */
#include <string.h>

#include "cli/artifacts.h"
#include "cli/command.h"
#include "cli/transfer.h"
#include "common/archive_magic.h"
#include "common/members.h"
#include "common/text.h"
#include "host/disk.h"

static bool file_complete(const struct transfer *archive, struct error *error)
{
    int result = host_disk_resize(archive->file, (uint64_t)archive->done);
    return file_check(result < 0 ? result : file_sync(archive->file), "write to", archive->name,
                      error);
}

/* A file is written beside its place, so that a failure leaves an earlier export whole. */
static bool export_receive(struct invocation *invocation, struct call call, struct error *error)
{
    const char *target = invocation->operands[1];
    struct transfer archive = {target, "Exported", .file = 1};
    uv_stat_t status;
    bool is_output = strcmp(target, "-") == 0;
    bool is_stream =
        is_output || (file_stat(target, &status, error) && (status.st_mode & S_IFMT) != S_IFREG);
    char draft[PATH_LIMIT + 32];
    snprintf(draft, sizeof draft, "%s.%d.part", target, (int)uv_os_getpid());
    if (is_output && uv_guess_handle(1) == UV_TTY)
        return error_set(error, ERR_USAGE, "an archive is no text; give a file, or redirect it");
    if (!is_output)
        archive.file =
            is_stream ? file_open(target, UV_FS_O_WRONLY, error)
                      : file_open(draft, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    call.receive = transfer_write;
    call.context = &archive;
    archive.has_holes = !is_stream;
    bool ok = archive.file >= 0 && client_call(invocation->client, &call, error);
    if (ok && !is_stream)
        ok = file_complete(&archive, error);
    transfer_end(&archive);
    if (!is_output)
        file_close(archive.file);
    ok = ok && (is_stream || file_rename(draft, target, error));
    if (!ok && !is_stream)
        file_remove(draft, &(struct error){0});
    return ok;
}

static bool ends_in(const char *path, const char *ending)
{
    return strcasecmp(strrchr(path_leaf(path), '.') ?: "", ending) == 0;
}

bool run_export(struct invocation *invocation, struct error *error)
{
    if (artifact_reference(invocation->operands[1]))
        return run_vm_push(invocation, error);
    json_t *query =
        json_pack("{ss*}", "format", ends_in(invocation->operands[1], ".ova") ? "ova" : NULL);
    struct call call = {"GET", client_path("vms", invocation->operands[0], "export"),
                        .query = query};
    bool ok = export_receive(invocation, call, error);
    json_decref(query);
    return ok;
}

bool run_image_export(struct invocation *invocation, struct error *error)
{
    if (artifact_reference(invocation->operands[1]))
        return run_image_push(invocation, error);
    const char *target = invocation->operands[1];
    bool is_raw = ends_in(target, ".raw") || ends_in(target, ".img");
    const char *format = is_raw ? "raw" : ends_in(target, ".qcow2") ? "qcow2" : "archive";
    struct path name = image_name_of(invocation->operands[0]);
    json_t *image = image_get(invocation->client, name.text, error);
    if (!image)
        return false;
    if (member_is_on(image, "has_kernel") && strcmp(format, "archive") != 0)
        print_warning("the disk alone lacks the image's kernel; any other ending keeps that");
    json_decref(image);
    json_object_set_new(invocation->options, "format", json_string(format));
    struct call call = {"GET", client_path("images", name.text, "export"),
                        .query = invocation->options};
    return export_receive(invocation, call, error);
}

static json_t *import_upload(struct invocation *invocation, const char *source, struct error *error)
{
    if (json_object_get(invocation->options, "allow_backing") ||
        json_object_get(invocation->options, "checksum")) {
        error_set(error, ERR_USAGE,
                  "--checksum is for a URL, and --allow-backing for another program's "
                  "VM on the service's host");
        return NULL;
    }
    bool is_input = strcmp(source, "-") == 0;
    struct transfer archive = {source, "Imported",
                               .file = is_input ? 0 : file_open(source, UV_FS_O_RDONLY, error)};
    if (archive.file < 0)
        return NULL;
    struct call call = {"POST", path_of("/v1/import"), invocation->options, .send = transfer_read,
                        .context = &archive};
    json_t *vm = client_call(invocation->client, &call, error);
    transfer_end(&archive);
    if (!is_input)
        file_close(archive.file);
    return vm;
}

/* Consumes `source`. */
static json_t *appliance_import(struct invocation *invocation, const char *field, json_t *source,
                                struct error *error)
{
    if (json_object_set_new(invocation->options, field, source))
        return NULL;
    struct call call = {"POST", path_of("/v1/appliances"), .body = invocation->options};
    return client_call_with_progress(invocation->client, &call, error);
}

/* A local service reads another program's files itself, which spares a copy. */
static bool is_read_in_place(const struct client *client, const char *source)
{
    struct error unreadable; /* the upload then says why */
    uv_stat_t status;
    char magic[sizeof ARCHIVE_MAGIC] = "";
    if (client_is_remote(client) || !strcmp(source, "-") ||
        !file_stat(source, &status, &unreadable) || (status.st_mode & S_IFMT) != S_IFREG)
        return false;
    uv_file file = file_open(source, UV_FS_O_RDONLY, &unreadable);
    bool is_read = file >= 0 && file_read(file, magic, sizeof magic, 0) >= 0;
    file_close(file);
    return is_read && memcmp(magic, ARCHIVE_MAGIC, sizeof magic) != 0;
}

static json_t *import_call(struct invocation *invocation, const char *source, struct error *error)
{
    bool is_https = !strncasecmp(source, "https://", 8);
    if (is_https || !strncasecmp(source, "http://", 7)) {
        proxy_pass(invocation->client, invocation->options, is_https);
        return appliance_import(invocation, "url", parse_text(source, error), error);
    }
    if (is_read_in_place(invocation->client, source))
        return appliance_import(invocation, "file", parse_path(source, error), error);
    return import_upload(invocation, source, error);
}

bool run_import(struct invocation *invocation, struct error *error)
{
    const char *source = invocation->operands[0], *name = invocation->operands[1];
    if (artifact_reference(source))
        return run_vm_pull(invocation, error);
    if (name)
        json_object_set_new(invocation->options, "name", text_from(name));
    json_t *vm = import_call(invocation, source, error);
    print_warnings(vm);
    if (vm && !name && !invocation->wants_json)
        puts(text_member(vm, "name", ""));
    return invocation_finish(invocation, vm);
}
