/* The host and its images. */
#include <string.h>

#include "api/handlers.h"
#include "api/http/server.h"
#include "common/text.h"
#include "daemon/images/image.h"
#include "daemon/shutdown.h"
#include "daemon/snapshots/commit.h"
#include "daemon/trial/host_report.h"
#include "daemon/trial/selftest.h"

const struct field image_upload_query[] = {
    {"format", FIELD_CHOICE, .choices = FORMAT_CHOICES},
    {0},
};

const struct field image_export_query[] = {
    {"format", FIELD_CHOICE, .choices = "archive, raw, qcow2", .fallback = "\"archive\""},
    {0},
};

bool handle_host(struct request *request, struct error *error)
{
    (void)error;
    const struct server *server = request->server;
    json_t *host = host_report_describe(request->service);
    json_object_set_new(host, "caller",
                        json_pack("{so ss}", "name", text_from(request->principal.name), "role",
                                  role_name(request->principal.role)));
    if (*server->url)
        json_object_set_new(host, "listen",
                            json_pack("{ss ss}", "url", server->url, "pin", server->pin.text));
    return reply_json(request, 200, host);
}

bool handle_host_save(struct request *request, struct error *error)
{
    return vms_save_all(request->service, error) && reply_empty(request);
}

bool handle_host_selftest(struct request *request, struct error *error)
{
    (void)error;
    return reply_json(request, 200, selftest_run(request->service));
}

bool handle_host_bundle(struct request *request, struct error *error)
{
    (void)error;
    return reply_json(request, 200, host_report_bundle(request->service));
}

static bool may_use(const struct request *request, json_t *image)
{
    return request->principal.role == ROLE_ADMIN ||
           image_is_open_to(image, request->principal.name);
}

bool image_check_access(const struct request *request, const char *name, struct error *error)
{
    if (request->principal.role == ROLE_ADMIN)
        return true;
    json_t *image = image_describe(request->service, name, error);
    if (!image)
        return false;
    bool ok = may_use(request, image) ||
              error_set(error, ERR_FORBIDDEN,
                        "the image %s was pulled with another user's credentials; `berth image "
                        "pull %s` with your own opens it to you",
                        name, text_member(json_object_get(image, "source"), "reference", ""));
    json_decref(image);
    return ok;
}

bool handle_image_list(struct request *request, struct error *error)
{
    json_t *images = images_describe(request->service, error);
    for (size_t i = 0; i < json_array_size(images); i++)
        if (!may_use(request, json_array_get(images, i)))
            json_object_del(json_array_get(images, i), "container");
    return images && reply_json(request, 200, json_pack("{so}", "images", images));
}

/* The order in Accept decides: a generated client may list both types but read only the first. */
static bool wants_progress(struct request *request)
{
    const char *accepted = request_header(request, "Accept");
    const char *lines = strstr(accepted, TYPE_JSON_LINES), *document = strstr(accepted, TYPE_JSON);
    return lines && (!document || lines < document);
}

void progress_begin(struct request *request)
{
    if (wants_progress(request))
        reply_begin(request, TYPE_JSON_LINES);
}

bool progress_end(struct request *request, unsigned status, json_t *result)
{
    if (result && wants_progress(request))
        return reply_line(request, json_pack("{so}", "result", result));
    return reply_json(request, status, result);
}

bool handle_image_create(struct request *request, struct error *error)
{
    const char *reference = text_member(request->body, "reference", NULL);
    if (reference && !registry_check_access(request, reference, error))
        return false;
    progress_begin(request);
    return progress_end(request, 201,
                        image_create(request->service, request->body, request->principal.name,
                                     image_commit, &request->caller, error));
}

bool handle_image_upload(struct request *request, struct error *error)
{
    return reply_json(request, 201,
                      image_upload(request->service, request->names[0],
                                   text_member(request->query, "format", NULL), &request->caller,
                                   error));
}

bool handle_image_show(struct request *request, struct error *error)
{
    return image_check_access(request, request->names[0], error) &&
           reply_json(request, 200, image_describe(request->service, request->names[0], error));
}

bool handle_image_remove(struct request *request, struct error *error)
{
    return image_remove(request->service, request->names[0], error) && reply_empty(request);
}

bool handle_image_export(struct request *request, struct error *error)
{
    if (!image_check_access(request, request->names[0], error))
        return false;
    if (!request_reserve(request, EXPORT_MEMORY, error))
        return false;
    reply_begin(request, TYPE_BYTES);
    return image_export(request->service, request->names[0],
                        text_member(request->query, "format", ""), &request->caller, error);
}
