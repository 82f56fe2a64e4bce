/* Images from the web, by URL or by a name in share/berth/images.json. */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/text.h"
#include "daemon/images/checksum.h"
#include "daemon/images/download.h"
#include "daemon/images/image.h"
#include "daemon/images/pull.h"
#include "daemon/service/shared_store.h"
#include "host/lock.h"

enum { CHECKSUM_LIST_LIMIT = 1 << 20 };

struct pull {
    const struct pull_request *request;
    const char *url;
    struct download_options options;
    struct checksum checksum; /* empty if there is none */
    struct path part, version;
};

bool text_is_url(const char *text)
{
    return strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0;
}

/* A name without a version, such as "ubuntu", means the first entry of that name. */
static json_t *catalogue_find(struct service *service, const char *name, struct error *error)
{
    struct path path = service_data_path(service, "images.json");
    json_error_t fault;
    json_t *catalogue = json_load_file(path.text, 0, &fault);
    if (!catalogue) {
        error_set(error, ERR_UNKNOWN_IMAGE, "cannot read the list of built-in names, %s: %s",
                  path.text, fault.text);
        return NULL;
    }
    json_t *found = NULL;
    char names[512] = "";
    size_t length = strlen(name);
    for (size_t i = 0; !found && i < json_array_size(catalogue); i++) {
        const char *known = text_member(json_array_get(catalogue, i), "name", "");
        if (strncasecmp(known, name, length) == 0 && (!known[length] || known[length] == '-'))
            found = json_incref(json_array_get(catalogue, i));
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", known);
    }
    json_decref(catalogue);
    if (!found)
        error_set(error, ERR_UNKNOWN_IMAGE,
                  "give an http or https URL, a container image with its tag, or one of %s", names);
    return found;
}

static bool checksum_get(struct pull *pull, const char *given, struct error *error)
{
    if (!text_is_url(given))
        return checksum_parse(given, &pull->checksum) ||
               error_set(error, ERR_INVALID_FIELD,
                         "checksum must be sha256:HEX, sha512:HEX or the URL of a list of them");
    struct download_options options = pull->options;
    options.limit = CHECKSUM_LIST_LIMIT;
    size_t size;
    char *list = download_bytes(given, &options, &size, error);
    if (!list)
        return error_prefix(error, "the list of checksums");
    const char *end = pull->url + strcspn(pull->url, "?#"), *leaf = end;
    while (leaf > pull->url && leaf[-1] != '/')
        leaf--;
    char *name = curl_easy_unescape(NULL, leaf, (int)(end - leaf), NULL);
    bool ok = (name && *name && checksum_find(list, name, &pull->checksum)) ||
              error_set(error, ERR_CHECKSUM_MISSING, "the list of checksums has none for %.*s",
                        (int)(end - leaf), leaf);
    curl_free(name);
    free(list);
    return ok;
}

static bool part_use(struct pull *pull, uv_file file, struct error *error)
{
    if (*pull->checksum.text && !checksum_verify(file, &pull->checksum, error))
        return false;
    return pull->request->use(pull->request->context, pull->part.text, error) ||
           image_error_rename(error, pull->part.text, "the file");
}

static void part_remove(const char *path)
{
    struct error error;
    if (!file_remove(path, &error))
        error_log(&error, "cannot remove a download");
}

/* A download that broke off stays in the state folder, for the next pull of that URL. */
static bool part_fetch(struct pull *pull, struct error *error)
{
    struct path folder = store_path(pull->request->service, DOWNLOADS_FOLDER);
    char name[32];
    unsigned long long hash = XXH3_64bits(pull->url, strlen(pull->url));
    snprintf(name, sizeof name, "%016llx.part", hash);
    pull->part = path_join(folder.text, name);
    snprintf(name, sizeof name, "%016llx.version", hash);
    pull->version = path_join(folder.text, name);
    uv_file file = folder_create(folder.text, error)
                       ? file_open(pull->part.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error)
                       : -1;
    if (file < 0)
        return false;
    if (!host_file_lock(file, true)) {
        file_close(file);
        return error_set(error, ERR_IMAGE_BUSY, "it is being pulled already");
    }
    bool is_whole = download_file(pull->url, file, pull->version.text, &pull->options, error);
    bool ok = is_whole && part_use(pull, file, error);
    if (is_whole || file_read(file, name, 1, 0) <= 0) {
        part_remove(pull->version.text);
        part_remove(pull->part.text);
    } else {
        error_append(error, "; pull again to resume");
    }
    file_close(file);
    return ok;
}

bool pull_file(const struct pull_request *request, const char *url, const char *checksum,
               struct error *error)
{
    struct download_reply reply = {0};
    struct pull pull = {request, url,
                        .options = {text_member(request->options, "proxy", NULL),
                                    text_member(request->options, "no_proxy", NULL),
                                    .caller = request->caller, .reply = &reply}};
    bool ok = (!checksum || checksum_get(&pull, checksum, error)) && part_fetch(&pull, error);
    if (request->status)
        *request->status = reply.status;
    return ok;
}

static bool download_take(void *draft, const char *path, struct error *error)
{
    return image_take_file(draft, path, IMAGE_DOWNLOAD, error);
}

bool image_pull(struct image_draft *draft, struct error *error)
{
    const char *reference = text_member(draft->request, "url", "");
    json_t *entry =
        text_is_url(reference) ? NULL : catalogue_find(draft->service, reference, error);
    const char *url = text_member(entry, "url", reference);
    const char *checksum =
        text_member(draft->request, "checksum", text_member(entry, "checksum", NULL));
    struct pull_request request = {draft->service, draft->caller, draft->request,
                                   download_take,  draft,         NULL};
    bool ok = text_is_url(url) && pull_file(&request, url, checksum, error);
    json_decref(entry);
    return ok || error_prefix(error, "cannot pull %.300s", reference);
}
