/* Images made by a recipe, or copied from a user's file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/images/container/container.h"
#include "daemon/service/process.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/chain.h"
#include "host/state_folder.h"

enum { LINE_LIMIT = 400 };

static bool add_name(void *context, const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)error;
    char *names = context;
    size_t used = strlen(names);
    snprintf(names + used, LINE_LIMIT - used, "%s%s", used ? ", " : "", name);
    return true;
}

/* Passes each line on as progress and keeps the last. Returns false if the caller has gone. */
static bool output_relay(uv_file output, struct caller *caller, char last[static LINE_LIMIT])
{
    char chunk[4096], line[LINE_LIMIT];
    size_t used = 0;
    for (int64_t count; (count = file_read(output, chunk, sizeof chunk, -1)) > 0;) {
        for (int64_t i = 0; i < count; i++) {
            if (chunk[i] != '\n' && chunk[i] != '\r') {
                if (used < LINE_LIMIT - 1)
                    line[used++] = chunk[i];
            } else if (used) {
                snprintf(last, LINE_LIMIT, "%.*s", (int)used, line);
                used = 0;
                if (!caller->progress(caller, json_pack("{so}", "message", text_from(last))))
                    return false;
            }
        }
    }
    return true;
}

static bool recipe_run(struct image_draft *draft, const char *recipe, struct error *error)
{
    struct path recipes = service_data_path(draft->service, "recipes");
    struct path script = path_join(recipes.text, recipe);
    if (!file_exists(recipes.text))
        return error_set(error, ERR_RECIPE_NOT_FOUND,
                         "recipes run only on Linux; get a base image with `berth image pull "
                         "debian` or `berth image import`");
    if (!file_exists(script.text)) {
        char names[LINE_LIMIT] = "";
        return folder_visit(recipes.text, add_name, names, error) &&
               error_set(error, ERR_RECIPE_NOT_FOUND, "there is no recipe named %s; choose from %s",
                         recipe, names);
    }
    if (file_exists(store_path(draft->service, BERTH_MANAGED_NAME).text))
        return error_set(
            error, ERR_RECIPE_UNAVAILABLE,
            "the packaged service may not build images; pull one, such as debian:13, or run "
            "`%s/debian-grub FOLDER` yourself and import FOLDER/disk",
            recipes.text);
    const char *arguments[] = {script.text, draft->folder.text, NULL};
    uv_file output;
    struct process *process = process_start(draft->service, arguments, &output, error);
    if (!process)
        return false;
    char last[LINE_LIMIT] = "it printed nothing";
    if (!output_relay(output, draft->caller, last))
        process_terminate(process);
    file_close(output);
    int status = process_wait(process);
    return status == 0 || error_set(error, ERR_RECIPE_FAILED,
                                    "the recipe %s ended with status %d: %s", recipe, status, last);
}

bool image_build(struct image_draft *draft, struct error *error)
{
    if (!recipe_run(draft, text_member(draft->request, "recipe", ""), error))
        return false;
    struct path path = path_join(draft->folder.text, "append");
    if (!file_exists(path.text))
        return true;
    size_t size;
    char *append = file_load(path.text, MACHINE_MAX_APPEND, &size, error);
    if (!append)
        return false;
    json_object_set_new(draft->record, "append", text_from_bytes(append, strcspn(append, "\r\n")));
    free(append);
    return file_remove(path.text, error);
}

bool image_flatten(struct image_draft *draft, const struct chain *chain, struct error *error)
{
    draft->caller->progress(draft->caller, json_pack("{ss}", "message", "Copying the disk"));
    struct path disk = path_join(draft->folder.text, IMAGE_DISK);
    struct block_layer target = {file_open(disk.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error),
                                 BLOCK_RAW};
    bool ok = target.file >= 0 && block_chain_convert(chain->layers, chain->count, target, error);
    file_close(target.file);
    json_object_set_new(draft->record, "format", json_string(block_format_name(target.format)));
    return ok;
}

bool image_error_rename(struct error *error, const char *path, const char *name)
{
    struct error cause = *error;
    size_t length = strlen(path);
    if (strncmp(cause.message, path, length) == 0)
        error_set(error, cause.code, "%s%s", name, cause.message + length);
    return false;
}

/* A fixed VHD starts with whatever its guest wrote, which may be a tar archive. */
static bool has_disk_format(const char *path)
{
    struct error no_disk;
    struct chain chain = {0};
    bool has_format = chain_open(&chain, &(struct chain_source){.path = path}, &no_disk) &&
                      chain.layers[0].format != BLOCK_RAW;
    chain_close(&chain);
    return has_format;
}

image_unpacker *image_choose_unpacker(const struct image_draft *draft, const char *path)
{
    if (json_object_get(draft->request, "format"))
        return NULL;
    if (image_is_export(path))
        return image_take_export;
    return container_is_archive(path) && !has_disk_format(path) ? container_import : NULL;
}

bool image_import(struct image_draft *draft, struct error *error)
{
    struct chain_source source = {.path = text_member(draft->request, "file", ""),
                                  .format = text_member(draft->request, "format", NULL),
                                  .allow_backing =
                                      text_member(draft->request, "allow_backing", NULL)};
    image_unpacker *unpack = image_choose_unpacker(draft, source.path);
    if (unpack)
        return unpack(draft, source.path, error) || error_prefix(error, "%s", source.path);
    struct chain chain = {0};
    bool ok = chain_open(&chain, &source, error) && chain_lock(&chain, false, error);
    if (ok && !image_flatten(draft, &chain, error))
        ok = error_prefix(error, "%s", source.path);
    chain_close(&chain);
    return ok;
}
